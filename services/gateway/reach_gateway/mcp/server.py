"""`/mcp`: each capability that the token may call is a tool. There are no sessions, so any replica will do."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from importlib.metadata import version
from typing import Any, cast

import jsonschema_rs
import mcp_types as types
from mcp import MCPError
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic_core import to_json
from starlette.requests import Request
from starlette.types import Message, Receive, Scope, Send

from agentreach import ApprovalPending, CallOptions, InputRequired, Progress, ReachError, Reply
from agentreach.v1.agent_pb2 import Capability
from agentreach.v1.reach_pb2 import CatalogEntry
from agentreach.v1.tasks_pb2 import GetTaskRequest
from agentreach.wire import exact_json, payloads, texts
from agentreach.wire.listings import error_document
from reach_common.wire import capability_json, mcp_results
from reach_gateway.callers import Caller
from reach_gateway.inbound import MAX_BODY_BYTES, RequestInfo
from reach_gateway.mcp import mcp_tools
from reach_gateway.mcp.mcp_tools import ASK
from reach_gateway.mcp.older_clients import OlderClients, OpenRequest
from reach_gateway.mcp.questions import Dialogue

Context = ServerRequestContext[Any, Request]
Result = types.CallToolResult | types.InputRequiredResult

_META_OPTIONS = {
    "traceparent": "traceparent",
    "tracestate": "tracestate",
    "reach/session_id": "session_id",
    "reach/idempotency_key": "idempotency_key",
    "reach/timeout": "timeout",
}
_HAS_MARKS = "has_marked_numbers"
_COLLECT_SECONDS = 10
_MAX_TURNS = 32
_MAX_UNSENT_REPORTS = 256
_ASK_ARGUMENTS = jsonschema_rs.validator_for(ASK.input_schema)


class McpServer:
    def __init__(self) -> None:
        server: Server[Any] = Server(
            "agent-reach", version=version("agent-reach-mesh"), on_list_tools=_list_tools, on_call_tool=_call_tool
        )
        server.add_request_handler("logging/setLevel", types.SetLevelRequestParams, _set_level)
        self._older_clients = OlderClients()
        self._transport = StreamableHTTPSessionManager(server, stateless=True, max_request_body_size=MAX_BODY_BYTES)

    async def run(self) -> None:
        async with self._transport.run():
            await asyncio.Event().wait()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_exact(event: Message) -> None:
            if _HAS_MARKS in scope and event["type"] == "http.response.start":
                event["headers"] = [each for each in event["headers"] if each[0].lower() != b"content-length"]
            elif _HAS_MARKS in scope:
                event["body"] = exact_json.without_marks(event.get("body", b""))
            await send(event)

        await self._older_clients.serve(self._transport.handle_request, scope, receive, send_exact)


async def _set_level(context: Context, params: types.SetLevelRequestParams) -> types.EmptyResult:
    """There is no session to remember it in, and the only messages are agents' reports, at `info`."""
    return types.EmptyResult()


async def _list_tools(context: Context, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
    assert context.request is not None
    caller, headers = RequestInfo.of(context.request).caller, context.request.headers
    # The SDK also lists before each call, to check its headers. That needs one tool, not the whole fleet's.
    is_check = context.protocol_version in MODERN_PROTOCOL_VERSIONS and headers.get("Mcp-Method") == "tools/call"
    try:
        offered = (
            [(await _find(caller, headers["Mcp-Name"])).capability]
            if is_check
            else [each.capability for each in await caller.catalog()]
        )
    except ReachError as error:
        raise MCPError(types.INTERNAL_ERROR, str(error)) from None
    if not is_check:
        context.request.scope[_HAS_MARKS] = True
    return types.ListToolsResult(tools=[*map(mcp_tools.tool_of, offered), ASK])


async def _call_tool(context: Context, params: types.CallToolRequestParams) -> Result:
    info, meta = RequestInfo.of(context.request), cast(dict[str, Any], context.meta or {})
    given = {option: meta[key] for key, option in _META_OPTIONS.items() if key in meta}
    options, arguments = cast(CallOptions, info.options | given), await _arguments(context, params)
    capability: str | None = None
    older = OpenRequest.of(context.request)
    able = older.capabilities if older else meta.get(types.CLIENT_CAPABILITIES_META_KEY) or {}
    try:
        if params.name != ASK.name:
            entry = await _find(info.caller, params.name)
            capability, schema = entry.capability.id, mcp_tools.schema_of(entry.capability)
            payload = arguments.get("payload") if mcp_tools.is_wrapped(schema) else arguments
            is_mcp_tool = {agent.protocol for agent in entry.agents} == {"mcp"} and isinstance(payload, dict)
            dialogue = Dialogue(info.caller, params, able, payload, schema, is_mcp_tool)
        elif problem := next(_ASK_ARGUMENTS.iter_errors(arguments), None):
            raise ReachError("INVALID", f"{problem.message:.200}")
        elif "task_id" in arguments:
            return _success(await _collect(info.caller, arguments["task_id"]))
        else:
            capability, options["description"] = arguments.get("capability"), arguments.get("task")
            options["session_id"] = arguments.get("session_id") or options.get("session_id")
            payload = arguments.get("payload", {"text": options["description"]})
            dialogue = Dialogue(info.caller, params, able, payload, None if "payload" in arguments else {})
        async with _reporting(context) as report:
            options["on_progress"] = report
            return await _converse(dialogue, capability, options, older)
    except ReachError as error:
        if error.code == "UNMATCHED" and params.name != ASK.name:
            raise MCPError(types.INVALID_PARAMS, f"Unknown tool: {error.message}") from None
        _pass_on_missing_capability(context, error)
        return _failure(error, capability)


async def _arguments(context: Context, params: types.CallToolRequestParams) -> dict[str, Any]:
    """MCP's library reads each fraction as a float, so they are read again where that has changed one."""
    assert context.request is not None
    if params.arguments and exact_json.changed_numbers(body := await context.request.body(), as_written=True):
        return cast(dict[str, Any], exact_json.loads(body, as_written=True)["params"]["arguments"])
    return params.arguments or {}


async def _converse(
    dialogue: Dialogue, capability: str | None, options: CallOptions, older: OpenRequest | None
) -> Result:
    """A client of 2026-07-28 gets a question as the result, and calls again. An older one is asked meanwhile."""
    sent = dialogue.params.model_dump(mode="json", by_alias=True, exclude_none=True, include={"input_responses"})
    state, answers = dialogue.params.request_state, sent.get("inputResponses", {})
    for _ in range(_MAX_TURNS):
        payload, turn_options = dialogue.next_call(options, state, answers)
        try:
            reply = await dialogue.caller.client.call(capability, payload, **turn_options)
            return _success(await _joined(reply, dialogue.caller, capability, options.get("description")))
        except InputRequired as question:
            if not (posed := dialogue.pose(question)):
                raise
            requests, state = posed
            if older is None:
                return types.InputRequiredResult.model_validate({"inputRequests": requests, "requestState": state})
            answers = {}
            for key, request in requests.items():
                answers[key] = await older.ask(request)
                if answers[key] is None:
                    raise
    raise ReachError("AGENT_ERROR", f"the agent still had questions after {_MAX_TURNS} turns")


def _pass_on_missing_capability(context: Context, error: ReachError) -> None:
    """A tool of an MCP server needs something of its client. Where this one lacks it too, MCP prescribes an error."""
    declared = cast(dict[str, Any], context.meta or {}).get(types.CLIENT_CAPABILITIES_META_KEY)
    match error.payload:
        case {"code": types.MISSING_REQUIRED_CLIENT_CAPABILITY, "data": {"requiredCapabilities": dict(needed)} as data}:
            if declared is not None and needed.keys() - declared.keys():
                raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, error.message, data)


async def _find(caller: Caller, tool: str) -> CatalogEntry:
    """A name that is not listed is left to the router, which knows aliases and can say what is wrong."""
    entries = await (caller.catalog() if mcp_tools.RENAMED.fullmatch(tool) else caller.recent_catalog(tool))
    listed = (entry for entry in entries if mcp_tools.name_of(entry.capability.id) == tool)
    return next(listed, CatalogEntry(capability=Capability(id=tool)))


async def _collect(caller: Caller, task_id: str) -> Reply:
    task = (await caller.ask_ledger("GetTask", GetTaskRequest(id=task_id, wait_seconds=_COLLECT_SECONDS))).task
    if task.HasField("end"):
        return await _joined(await caller.client.task(task_id), caller, task.capability, task.header.description)
    pending = ApprovalPending("AWAITING_APPROVAL", f"task {task_id} waits for {task.note or 'its run to end'}")
    pending.task = caller.client.task(task_id)
    raise pending


async def _joined(reply: Reply, caller: Caller, capability: str | None, description: str | None) -> Reply:
    """The pieces of a streamed text become that text."""
    if texts.is_in_pieces(reply.payload):
        with contextlib.suppress(ReachError):  # The call has run, so its reply must not be lost to this.
            capability = capability or (await caller.client.route(description=description)).capability
            for entry in await caller.recent_catalog(capability):
                if texts.is_one_text(capability_json.as_value(entry.capability.output_schema_json or "{}")):
                    reply.payload = "".join(reply.payload)
    return reply


@contextlib.asynccontextmanager
async def _reporting(context: Context) -> AsyncIterator[Callable[[Progress], None]]:
    """Passes an agent's reports on in order, before the result. A slow reader misses some."""
    reports: asyncio.Queue[Progress | None] = asyncio.Queue()

    def report(progress: Progress) -> None:
        if reports.qsize() < _MAX_UNSENT_REPORTS:
            reports.put_nowait(progress)

    relay = asyncio.create_task(_relay(context, reports))
    try:
        yield report
        reports.put_nowait(None)
        await relay
    finally:
        relay.cancel()


async def _relay(context: Context, reports: "asyncio.Queue[Progress | None]") -> None:
    done, total = -1.0, None
    while report := await reports.get():
        if "progress_token" in (context.meta or {}):
            if report.fraction is not None:
                total = 100
            # MCP wants each report to be further along than the last.
            least = done + 0.001 if done >= 0 else 0
            done = max(least, 100 * (report.fraction or 0))
            await context.session.report_progress(done, total, report.message or None)
        elif report.message and context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            params = types.LoggingMessageNotificationParams(level="info", data=report.message)
            await context.session.send_notification(types.LoggingMessageNotification(params=params), context.request_id)


def _success(reply: Reply) -> types.CallToolResult:
    value = reply.payload
    if reply.degraded:
        # The model must see that this is not the agent's answer, and models are not shown `_meta`.
        value = {"degraded": True, "reason": reply.reason, "message": reply.message, "payload": value}
    result = mcp_results.to_result(value, reply.content_type)
    result.meta = {f"reach/{name}": getattr(reply, name) for name in ("agent", "version", "trace_id", "replayed")}
    return result


def _failure(error: ReachError, capability: str | None) -> types.CallToolResult:
    if isinstance(error.payload, bytes):
        error.payload = payloads.as_value(error.payload, "text/plain")
    document, lines = error_document(error), [str(error)]
    if isinstance(error, ApprovalPending):
        document["task_id"] = error.task.id
        lines.append(f'Do not send it again. Collect the result with {ASK.name}: {{"task_id": "{error.task.id}"}}')
    elif isinstance(error, InputRequired):
        answer = {"capability": capability} if capability else {"task": "the same as before"}
        answer |= {"session_id": error.session_id, "payload": "the answer"}
        lines.append(f"Answer with {ASK.name}: {to_json(answer).decode()}")
    elif error.code == "LOOP":
        lines.append("Do not try again.")  # A second try at each hop would double the loop at each.
    lines += [exact_json.dumps(document[key]).decode() for key in ("payload", "candidates") if document.get(key)]
    if not mcp_results.survives(error.payload):
        del document["payload"]
    content = types.TextContent(text="\n".join(lines))
    return types.CallToolResult(content=[content], structured_content={"error": document}, is_error=True)
