"""The asyncio client."""

import asyncio
import os
from typing import Any, Self, Unpack

from agentreach.client import forks
from agentreach.client.calls import Call, Stream, Submission
from agentreach.client.options import CallOptions, envelope_for
from agentreach.client.routers import Routers
from agentreach.client.tasks import Task
from agentreach.transport.context import Addresses, ClientConfig
from agentreach.transport.timers import TimerWheel
from agentreach.transport.tls import Tls
from agentreach.transport.tokens import Given
from agentreach.v1.envelope_pb2 import Meta
from agentreach.v1.reach_pb2 import RouteRequest, RouteResponse
from agentreach.v1.reach_pb2_grpc import ReachStub
from agentreach.v1.tasks_pb2 import GetSigningSecretRequest
from agentreach.v1.tasks_pb2_grpc import TasksStub
from agentreach.wire.replies import Reply

_RPC_SECONDS = 10.0


class Client:
    """Calls agents through the routers. It connects on first use, and belongs to that loop and process."""

    def __init__(
        self,
        routers: Addresses | None = None,
        *,
        token: Given | None = None,
        context: str | os.PathLike[str] | None = None,
        tls: Tls | None = None,
    ) -> None:
        found = ClientConfig(context)
        self._routers = Routers(found.addresses("routers", routers), found.token_source(token), found.tls(tls))
        self._timers = TimerWheel()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._generation = forks.generation

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Cancels the calls that are still open."""
        await self._routers.close()

    async def call(self, capability: str | None = None, payload: Any = None, **options: Unpack[CallOptions]) -> Reply:
        """Returns the answer or raises ReachError. Bytes travel untouched, other payloads as JSON."""
        return await self._start(capability, payload, options).reply()

    def stream(self, capability: str | None = None, payload: Any = None, **options: Unpack[CallOptions]) -> Stream:
        """The answer chunk by chunk, for `async for`. The call starts with the loop."""
        return Stream(lambda: self._start(capability, payload, options))

    async def submit(
        self,
        capability: str | None = None,
        payload: Any = None,
        *,
        callback: str | None = None,
        **options: Unpack[CallOptions],
    ) -> Task:
        """Returns once the task is on disk. Its result also goes to `callback`, a URL or a capability."""
        return await self._submit(capability, payload, options, callback)

    def task(self, id: str) -> Task:
        return Task(self._routers, id)

    async def signing_secret(self) -> str:
        """The Standard Webhooks secret with which this caller's callbacks are signed."""
        response = await self._routers.rpc(TasksStub, "GetSigningSecret", GetSigningSecretRequest(), _RPC_SECONDS)
        return str(response.secret)

    async def route(self, capability: str | None = None, **options: Unpack[CallOptions]) -> RouteResponse:
        """Where such a call would go, without making it."""
        request = RouteRequest(header=envelope_for(capability, options).header)
        response: RouteResponse = await self._routers.rpc(ReachStub, "Route", request, _RPC_SECONDS)
        return response

    def _start(self, capability: str | None, payload: Any, options: CallOptions, inherited: Meta | None = None) -> Call:
        self._bind()
        return Call(self._routers, self._timers, capability, payload, options, inherited)

    async def _submit(
        self,
        capability: str | None,
        payload: Any,
        options: CallOptions,
        callback: str | None,
        inherited: Meta | None = None,
    ) -> Task:
        self._bind()
        async with self._routers.task_requests:
            submission = Submission(self._routers, self._timers, capability, payload, options, callback, inherited)
            task: Task = (await submission.reply()).payload
        return task

    def _bind(self) -> None:
        if self._loop is asyncio.get_running_loop() and self._generation == forks.generation:
            return
        if self._loop is not None:
            forks.check(self._generation)
            raise RuntimeError("this Client was first used in another event loop; make one per loop")
        self._loop, self._generation = asyncio.get_running_loop(), forks.generation
