"""The asyncio client."""

import asyncio
import os
from typing import TYPE_CHECKING, Any

from typing_extensions import Self, Unpack

from agentreach.client import serving, stand_ins
from agentreach.client.calls import Call, Stream, Submission
from agentreach.client.options import CallOptions, envelope_for
from agentreach.client.routers import Routers
from agentreach.client.tasks import Task
from agentreach.errors import ReachError
from agentreach.transport.context import Addresses, ClientConfig
from agentreach.transport.tls import Tls
from agentreach.transport.tokens import Given
from agentreach.v1.reach_pb2 import RouteRequest, RouteResponse
from agentreach.v1.reach_pb2_grpc import ReachStub
from agentreach.v1.tasks_pb2 import GetSigningSecretRequest
from agentreach.v1.tasks_pb2_grpc import TasksStub
from agentreach.wire.replies import Reply

if TYPE_CHECKING:
    from agentreach.client.catalog import Capability
    from agentreach.client.tools import Tool, ToolOptions

_RPC_SECONDS = 10.0


class Client:
    """Calls agents through the routers. It connects on first use, and belongs to that loop and process.

    Inside a handler, its calls carry on that call's trace, deadline, path and cancellation.
    """

    # False for an agent's own client, which stays with the deployment that the agent joined.
    _joins_tests = True

    def __init__(
        self,
        routers: Addresses | None = None,
        *,
        token: Given | None = None,
        context: str | os.PathLike[str] | None = None,
        tls: Tls | None = None,
    ) -> None:
        self._addresses, self._token, self._context, self._tls = routers, token, context, tls
        self._own: Routers | None = None
        try:
            self._own = self._find(context, tls)
        except ReachError:
            # A module must import where there is no deployment, as for a test. Its first call raises this again.
            if routers is not None or context is not None:
                raise

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Cancels the calls that are still open."""
        for routers in (self._own, *(each.connections.get(each.key_of(self)) for each in stand_ins.active)):
            if routers is not None:
                await routers.close()

    async def call(self, capability: str | None = None, payload: Any = None, **options: Unpack[CallOptions]) -> Reply:
        """Returns the answer or raises ReachError. Bytes travel untouched, other payloads as JSON."""
        return await self._start(capability, payload, options, serving.current()).reply()

    def stream(self, capability: str | None = None, payload: Any = None, **options: Unpack[CallOptions]) -> Stream:
        """The answer chunk by chunk, for `async for`. The call starts with the loop."""
        return Stream(lambda: self._start(capability, payload, options, serving.current()))

    async def submit(
        self,
        capability: str | None = None,
        payload: Any = None,
        *,
        callback: str | None = None,
        **options: Unpack[CallOptions],
    ) -> Task:
        """Returns once the task is on disk. Its result also goes to `callback`, a URL or a capability."""
        return await self._submit(capability, payload, options, callback, serving.current())

    def task(self, id: str) -> Task:
        return Task(self._routers(), id)

    async def signing_secret(self) -> str:
        """The Standard Webhooks secret with which this caller's callbacks are signed."""
        response = await self._routers().rpc(TasksStub, "GetSigningSecret", GetSigningSecretRequest(), _RPC_SECONDS)
        return str(response.secret)

    async def route(self, capability: str | None = None, **options: Unpack[CallOptions]) -> RouteResponse:
        """Where such a call would go, without making it."""
        request = RouteRequest(header=envelope_for(capability, options).header)
        response: RouteResponse = await self._routers().rpc(ReachStub, "Route", request, _RPC_SECONDS)
        return response

    async def capabilities(self, *patterns: str) -> "list[Capability]":
        """What the token may call, with descriptions and schemas: all, or those that fit a pattern such as `crm.*`."""
        from agentreach.client import catalog

        return await catalog.capabilities(self._routers(), patterns)

    async def tools(self, *patterns: str, **options: "Unpack[ToolOptions]") -> "list[Tool]":
        """The same as callables, for a model."""
        from agentreach.client import tools

        return await tools.offer(self, patterns, **options)

    def _start(self, capability: str | None, payload: Any, options: CallOptions, parent: serving.Served | None) -> Call:
        routers = self._routers()
        if routers.loop is not asyncio.get_running_loop():
            routers.bind()
        if parent is None:
            return Call(routers, capability, payload, options)
        call = Call(routers, capability, payload, options, parent._inheritance())
        parent._adopt(call)
        return call

    async def _submit(
        self,
        capability: str | None,
        payload: Any,
        options: CallOptions,
        callback: str | None,
        parent: serving.Served | None,
    ) -> Task:
        routers, inherited = self._routers(), parent._inheritance() if parent else None
        routers.bind()
        async with routers.task_requests:
            submission = Submission(routers, capability, payload, options, callback, inherited)
            task: Task = (await submission.reply()).payload
        return task

    def _routers(self) -> Routers:
        if stand_ins.active and self._joins_tests:
            names_an_address = self._addresses is not None or self._context is not None
            if test := stand_ins.in_force(names_an_address):
                if (key := test.key_of(self)) not in test.connections:
                    test.connections[key] = test.connect() if test.connect else self._find(test.context, test.tls)
                return test.connections[key]
        if self._own is None:
            self._own = self._find(self._context, self._tls)
        return self._own

    def _find(self, context: str | os.PathLike[str] | None, tls: Tls | None) -> Routers:
        found = ClientConfig(context)
        return Routers(found.addresses("routers", self._addresses), found.token_source(self._token), found.tls(tls))
