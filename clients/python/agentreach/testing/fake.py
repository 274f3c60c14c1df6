"""Runs handlers in the test's own process, with canned replies for the calls that they make."""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from typing_extensions import Self, Unpack

from agentreach.agent.agent import Agent
from agentreach.client import loops, stand_ins
from agentreach.client.async_client import Client
from agentreach.client.calls import Stream
from agentreach.client.options import CallOptions
from agentreach.testing.fake_router import FakeCall, FakeRouters, Mesh
from agentreach.wire.replies import Reply


class Fake:
    """`async with Fake(agent, replies={"get-price": {"price": 12}}) as fake`, or a plain `with` in a blocking test.

    Meanwhile every client of this process calls it, and every agent that starts joins it. A canned reply is a payload,
    an exception to raise, or a handler. There is no policy, no retry and no matching by meaning: for those, use Stack.
    """

    def __init__(self, *agents: Agent, replies: Mapping[str, Any] | None = None) -> None:
        self.replies = dict(replies or {})
        """By capability. They come before the agents' handlers, and may be changed at any time."""
        self.calls: list[FakeCall] = []
        """The calls that handlers have made, in order."""
        self._mesh = mesh = Mesh(list(agents), self.replies, self.calls)
        self._stand_in = stand_ins.StandIn(connect=lambda: FakeRouters(mesh), serve=self._serve)
        self._client = Client()

    def __enter__(self) -> Self:
        stand_ins.active.append(self._stand_in)
        return self

    def __exit__(self, *_: object) -> None:
        if asyncio._get_running_loop() is not None:
            stand_ins.active.remove(self._stand_in)
            raise RuntimeError("in an async test, use `async with Fake(...)`")
        asyncio.run_coroutine_threadsafe(self._stand_in.end(), loops.background()).result()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        await self._stand_in.end()

    async def call(self, capability: str | None = None, payload: Any = None, **options: Unpack[CallOptions]) -> Reply:
        return await self._entered().call(capability, payload, **options)

    def stream(self, capability: str | None = None, payload: Any = None, **options: Unpack[CallOptions]) -> Stream:
        return self._entered().stream(capability, payload, **options)

    def _entered(self) -> Client:
        if self._stand_in not in stand_ins.active:
            raise RuntimeError("enter it first, as in `async with Fake(agent) as fake:`")
        return self._client

    @contextlib.contextmanager
    def _serve(self, agent: Agent) -> Iterator[None]:
        self._mesh.agents.append(agent)
        try:
            yield
        finally:
            self._mesh.agents.remove(agent)
