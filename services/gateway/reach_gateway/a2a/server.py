"""`/a2a/{agent}`: any agent as an A2A 1.0 and 0.3 agent, over JSON-RPC."""

import contextlib
from collections.abc import AsyncGenerator, Iterator, Sequence
from typing import Any, NoReturn
from urllib.parse import quote

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.routes.common import DefaultServerCallContextBuilder
from a2a.utils import errors
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from agentreach import ReachError
from agentreach.v1.reach_pb2 import CatalogEntry
from agentreach.wire import payloads
from reach_gateway.a2a import a2a_views as views
from reach_gateway.a2a.a2a_tasks import AgentTasks
from reach_gateway.inbound import RequestInfo, refusal

_PATH = "/a2a/{agent}"
_MODES = (payloads.JSON, "text/plain")


def routes(public_url: str | None) -> list[Route]:
    async def card(request: Request) -> JSONResponse:
        agent = request.path_params["agent"]
        try:
            if not (entries := await RequestInfo.of(request).caller.catalog(agent=agent)):
                raise ReachError("NOT_FOUND", f"no agent named {agent!r:.130} offers anything that this token may call")
        except ReachError as error:
            return refusal(error)
        # `inbound` has checked the Host header.
        base = public_url or f"{request.url.scheme}://{request.headers['Host']}"
        document = agent_card_to_dict(_card_of(entries, f"{base.rstrip('/')}/a2a/{quote(agent)}"))
        return JSONResponse(document, headers={"Cache-Control": "private, no-cache"})

    (rpc,) = create_jsonrpc_routes(_Handler(), _PATH, _ContextBuilder(), enable_v0_3_compat=True)
    return [
        rpc,
        Route(f"{_PATH}/", rpc.endpoint, methods=["POST"]),
        Route(f"{_PATH}/.well-known/agent-card.json", card),
    ]


def _card_of(entries: Sequence[CatalogEntry], url: str) -> types.AgentCard:
    """From what the token may call of the agent, never from its endpoint. `url` is the gateway's own for it."""
    agent = entries[0].agents[-1]
    bearer = types.SecurityScheme(http_auth_security_scheme=types.HTTPAuthSecurityScheme(scheme="bearer"))
    return types.AgentCard(
        name=agent.name,
        description=agent.description or agent.name,
        version=agent.version or "unversioned",
        supported_interfaces=[
            types.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=version)
            for version in ("1.0", "0.3")
        ],
        capabilities=types.AgentCapabilities(streaming=True, push_notifications=False),
        security_schemes={"bearer": bearer},
        security_requirements=[types.SecurityRequirement(schemes={"bearer": types.StringList()})],
        default_input_modes=_MODES,
        default_output_modes=_MODES,
        skills=[
            types.AgentSkill(
                id=each.id,
                name=each.id,
                description=each.description or each.id,
                tags=each.labels or [each.id],
                examples=each.examples,
            )
            for each in (entry.capability for entry in entries)
        ],
    )


class _ContextBuilder(DefaultServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        context = super().build(request)
        context.state["tasks"] = AgentTasks(RequestInfo.of(request), request.path_params["agent"])
        return context


@contextlib.contextmanager
def _tasks(context: ServerCallContext) -> Iterator[AgentTasks]:
    """The request's tasks. A ReachError inside leaves as an A2A error."""
    try:
        yield context.state["tasks"]
    except ReachError as error:
        kind: type[errors.A2AError] = errors.InvalidParamsError if error.http_status < 429 else errors.InternalError
        if error.code == "NOT_FOUND":
            kind = errors.TaskNotFoundError
        raise kind(str(error), {"code": error.code, "retryable": str(error.retryable).lower()}) from None


class _Handler(RequestHandler):
    async def on_message_send(self, params: types.SendMessageRequest, context: ServerCallContext) -> types.Task:
        with _tasks(context) as tasks:
            task_id, turn = await tasks.send(params)
            return views.task_of(
                task_id, turn if params.configuration.return_immediately else await tasks.settled(turn)
            )

    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _tasks(context) as tasks:
            task_id, turn = await tasks.send(params)
            async for event in tasks.follow(task_id, turn, past_approval=False):
                yield event

    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _tasks(context) as tasks:
            turn = (await tasks.turns(params.id))[-1]
            if turn.HasField("end") and not views.asks(turn):
                raise errors.UnsupportedOperationError("the task has already ended")
            async for event in tasks.follow(params.id, turn, past_approval=True):
                yield event

    async def on_get_task(self, params: types.GetTaskRequest, context: ServerCallContext) -> types.Task:
        with _tasks(context) as tasks:
            return views.task_of(params.id, (await tasks.turns(params.id))[-1])

    async def on_cancel_task(self, params: types.CancelTaskRequest, context: ServerCallContext) -> types.Task:
        with _tasks(context) as tasks:
            return views.task_of(params.id, await tasks.cancel(params.id))

    async def _unsupported(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError

    async def _no_push(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_list_tasks = on_get_extended_agent_card = _unsupported
    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push
