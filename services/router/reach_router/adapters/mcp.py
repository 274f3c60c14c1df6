"""Delivers to an MCP server over Streamable HTTP: the payload is a tool's arguments, and its result the reply.

A server of 2026-07-28 or later gets one request per call. An older one gets a session for each call, so that
callers share no state and a restart costs nothing.
"""

import asyncio
import contextlib
import re
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any

import mcp_types as types
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import to_json

from agentreach.errors import ReachError
from agentreach.v1.agent_pb2 import Capability
from agentreach.v1.store_pb2 import InstanceRecord
from agentreach.wire import exact_json, payloads
from reach_common.policy.protocols.mcp import Options
from reach_common.wire import capability_json, mcp_results
from reach_router.adapters.base import Attempt, Delivery
from reach_router.adapters.context import Context, UrlAdapter
from reach_router.adapters.httpx_transport import MAX_MESSAGE_BYTES, HttpxExchange, Transport, rejection
from reach_router.adapters.statuses import within_limit
from reach_router.failures import Failed, Failure, Fault

_IDENTITY = types.Implementation(name="agent-reach", version=version("agent-reach-mesh"))
_REFUSALS = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND, types.MISSING_REQUIRED_CLIENT_CAPABILITY)
_MAX_PAGES = 1000
_RESUME_SECONDS = 0.25


class _Input(BaseModel):
    """What a caller can be asked, and its answers to the last question."""

    capabilities: types.ClientCapabilities = types.ClientCapabilities()
    responses: types.InputResponses | None = Field(None, alias="inputResponses")
    state: str | None = Field(None, alias="requestState")


class McpAdapter(UrlAdapter):
    def __init__(self, record: InstanceRecord, context: Context) -> None:
        super().__init__(record, context)
        self.tools = {id: options.tool or id for id, options in self.options(Options).items()}
        self.discovered: tuple[str, types.DiscoverResult] | None = None
        self.own_name = ""
        """What the server calls itself, known after `describe`."""

    def deliver(self, attempt: Attempt) -> Delivery:
        return _ToolCall(attempt, self)

    async def describe(self) -> Sequence[Capability]:
        """Ids are the tools' names as they are. Raises Failed."""
        transport = Transport(self.context)
        transport.bodies = []
        try:
            async with self.client(transport) as client:
                self.own_name = client.server_info.name if client.server_info else ""
                tools = await _tools(client, transport.bodies)
                listed = (each for page in _pages_in(transport.bodies) for each in page["tools"])
                as_sent = {each["name"]: each["inputSchema"] for each in listed}
                return [_capability(tool, as_sent.get(tool.name, tool.input_schema)) for tool in tools]
        except Exception as error:
            cause = _first(error)
            raise cause if isinstance(cause, Failed) else transport.undescribed(cause) from None

    def client(self, transport: Transport, **callbacks: Any) -> Client:
        endpoint = str(self.url)
        mode, discovered = self.discovered or ("auto", None)
        return Client(
            streamable_http_client(endpoint, http_client=transport.client, max_sse_event_size=MAX_MESSAGE_BYTES),
            mode=mode,
            prior_discover=discovered,
            client_info=_IDENTITY,
            validate_tool_results=False,
            cache=None,
            **callbacks,
        )


class _ToolCall(HttpxExchange):
    def __init__(self, attempt: Attempt, adapter: McpAdapter) -> None:
        super().__init__(attempt, adapter.context)
        self._adapter, self._version = adapter, adapter.discovered[0] if adapter.discovered else None

    async def outcome(self) -> tuple[bytes, str] | Failure:
        adapter, arguments, result = self._adapter, self._arguments(), None
        try:
            given = _Input.model_validate(arguments.pop(mcp_results.INPUT, {}))
        except ValidationError as error:
            place = ".".join(map(str, (mcp_results.INPUT, *error.errors()[0]["loc"][:2])))
            raise Failed.invalid(f"{place:.200} is not as MCP defines it") from None
        try:
            async with contextlib.AsyncExitStack() as exits:
                client = await exits.enter_async_context(adapter.client(self.transport, logging_callback=self._on_log))
                if discovered := client.session.discover_result:
                    adapter.discovered = client.protocol_version, discovered
                    # Only now, since an older server would ask in mid-call, where no caller can answer.
                    if declared := _declaring(given.capabilities):
                        able = adapter.client(self.transport, logging_callback=self._on_log, **declared)
                        client = await exits.enter_async_context(able)
                self.transport.armed, self.transport.failure = True, None
                result = await self._call(client, arguments, given)
        except Exception as error:
            if result is None:
                return await self._failure(_first(error))
        if isinstance(result, types.InputRequiredResult):
            return _question(result)
        if result.is_error:
            words = " ".join(block.text for block in result.content if block.type == "text")
            return rejection(words, "isError", mcp_results.to_payload(result))
        return within_limit(mcp_results.to_payload(result))

    async def _call(
        self, client: Client, arguments: dict[str, Any], given: _Input
    ) -> types.CallToolResult | types.InputRequiredResult:
        tool, has_listed = self._adapter.tools[self.envelope.header.target_capability], False
        meta: Any = {"traceparent": self.envelope.meta.traceparent}
        if self.envelope.meta.tracestate:
            meta["tracestate"] = self.envelope.meta.tracestate
        while True:
            try:
                result = await client.session.call_tool(
                    tool,
                    arguments,
                    progress_callback=self._on_progress,
                    input_responses=given.responses,
                    request_state=given.state,
                    meta=meta,
                    allow_input_required=True,
                )
            except MCPError as error:
                if error.code != types.HEADER_MISMATCH or has_listed or not client.session.discover_result:
                    raise
                # It has not run. The listing tells the SDK which arguments the tool also wants as headers.
                await _tools(client)
                has_listed = True
                continue
            if isinstance(result, types.CallToolResult) or result.input_requests:
                return result
            # It asks nothing, and only wants to be called again.
            given.responses, given.state = None, result.request_state
            await asyncio.sleep(_RESUME_SECONDS)

    def _arguments(self) -> dict[str, Any]:
        try:
            arguments = payloads.decode(self.attempt.payload, self.envelope.content_type)
        except ReachError as error:
            raise Failed.invalid(error.message) from None
        if not isinstance(arguments, dict | None):
            raise Failed.invalid("an MCP tool takes a JSON object")
        for number in exact_json.changed_numbers(self.attempt.payload) if arguments else ():
            raise Failed.invalid(f"an MCP tool's arguments cannot carry {number:.40} exactly; write it as a string")
        return arguments or {}

    async def _failure(self, error: Exception) -> Failure:
        http = self.transport
        if http.failure or not http.sent or not isinstance(error, MCPError) or error.code == types.CONNECTION_CLOSED:
            return http.explain(error)
        may_be_stale = http.status == 400 and error.code not in _REFUSALS and self._version
        if may_be_stale and await self._has_changed_version():
            return Failure(Fault.DECLINED, "answered 400")
        body = to_json(error.error, exclude_none=True)
        if error.code in _REFUSALS or http.status >= 400:
            return rejection(error.message, str(error.code), (body, payloads.JSON))
        return Failure(Fault.FAILED, f"answered with the error {error.code}", own_code=str(error.code), detail=body)

    async def _has_changed_version(self) -> bool:
        """A 400 may come from a server that took this one's place, but also from a tool that has run."""
        self._adapter.discovered = None
        with contextlib.suppress(Exception):
            async with self._adapter.client(
                Transport(self._adapter.context, ref=self.envelope.meta.auth_token_ref)
            ) as client:
                return client.protocol_version != self._version
        return False

    async def _on_progress(self, progress: float, total: float | None, message: str | None) -> None:
        self.progress(message or "", progress / total if total and 0 <= progress <= total else None)

    async def _on_log(self, params: types.LoggingMessageNotificationParams) -> None:
        if isinstance(params.data, str) and params.level != "debug":
            self.progress(params.data)


async def _tools(client: Client, bodies: Sequence[bytearray] = ()) -> list[types.Tool]:
    tools, cursor = list[types.Tool](), None
    for _ in range(_MAX_PAGES):
        try:
            page = await client.list_tools(cursor=cursor)
        except ValidationError:
            # The SDK refuses a whole page for one malformed schema.
            page = types.ListToolsResult.model_validate(next(_pages_in(bodies[-1:]), None))
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    raise Failed(Failure(Fault.FAILED, "lists tools without end"))


def _declaring(capabilities: types.ClientCapabilities) -> dict[str, Any]:
    """The SDK declares what it has a callback for. These are not called, since a question comes as a result."""

    async def decline(*_: object) -> types.ErrorData:
        return types.ErrorData(code=types.INVALID_REQUEST, message="ask with an InputRequiredResult")

    options: dict[str, Any] = {"list_roots_callback": decline} if capabilities.roots else {}
    for name in ("sampling", "elicitation"):
        if declared := getattr(capabilities, name):
            options |= {f"{name}_callback": decline, f"{name}_capabilities": declared}
    return options


def _question(result: types.InputRequiredResult) -> Failure:
    requests = (result.input_requests or {}).values()
    prompt = "\n".join(getattr(each.params, "message", f"The tool needs {each.method}") for each in requests)
    asked = result.model_dump(
        mode="json", by_alias=True, exclude_none=True, include={"input_requests", "request_state"}
    )
    payload, content_type = within_limit((to_json({mcp_results.INPUT: asked}), payloads.JSON))
    return Failure(Fault.FINAL, prompt, "INPUT_REQUIRED", payload=payload, content_type=content_type)


def _pages_in(bodies: Sequence[bytearray]) -> Iterator[dict[str, Any]]:
    """The listings of tools, read again from the responses, since the SDK rounds their numbers."""
    for body in map(bytes, bodies):
        events = (b"\n".join(re.findall(rb"(?m)^data:(.*)", event)) for event in re.split(rb"\r?\n\r?\n", body))
        for message in (body, *events):
            with contextlib.suppress(ValueError, LookupError, TypeError):
                if "tools" in (result := capability_json.as_value(message)["result"]):
                    yield result


def _capability(tool: types.Tool, schema: Any) -> Capability:
    hints = tool.annotations or types.ToolAnnotations()
    return Capability(
        id=tool.name,
        description=tool.description or tool.title or "",
        idempotent=bool(hints.read_only_hint or hints.idempotent_hint),
        input_schema_json=exact_json.dumps(schema).decode(),
        options_json=capability_json.as_text({"tool": tool.name}),
    )


def _first(error: Exception) -> Exception:
    """The SDK's task groups wrap whatever passes through them."""
    return _first(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error
