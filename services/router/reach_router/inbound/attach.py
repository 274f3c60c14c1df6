"""The server for agents that open no port, and the relay through which other routers reach them."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from agentreach.errors import ReachError
from agentreach.transport import dial
from agentreach.transport.framing import ATTACH, DELIVER, ROUTERS_KEY, SECRET_KEY, serving, streams
from agentreach.transport.framing.calling import CallingLink
from agentreach.transport.framing.serving import ServingLink
from agentreach.transport.framing.streams import Stream
from agentreach.v1.envelope_pb2 import Envelope
from agentreach.v1.frame_pb2 import RAN_NO, RAN_UNKNOWN, Data, End, Progress
from reach_common.identity.principals import Principal
from reach_common.store.cluster_state import ClusterState
from reach_router.adapters.attachments import Attachments
from reach_router.inbound.allowances import Allowances

_MIN_SECRET_CHARACTERS = 16
# An agent that can reach another router has moved by then.
_MOVE_SECONDS = 1.0


class AttachServer:
    def __init__(
        self, attachments: Attachments, cluster: ClusterState, server: grpc.aio.Server, allowances: Allowances
    ) -> None:
        self._allowances = allowances
        self._agents: dict[CallingLink, Principal] = {}
        self._attachments = attachments
        self._cluster = cluster
        self._relays: dict[CallingLink, set[ServingLink]] = {}
        self._draining = False
        self._relaying = True
        dial.serve(server, ATTACH, grpc.stream_stream_rpc_method_handler(self.Attach))
        dial.serve(server, DELIVER, grpc.stream_stream_rpc_method_handler(self.Deliver))

    async def Attach(self, _requests: Any, context: dial.ServerContext) -> None:
        secret = dial.metadata_of(context).get(SECRET_KEY, "")
        try:
            agent = await self._cluster.authenticate(dial.token_of(context))
            if not agent.token.principal.offer:
                raise ReachError("FORBIDDEN", f"the token of {agent.name} may offer nothing")
            if len(secret) < _MIN_SECRET_CHARACTERS:
                raise ReachError("INVALID", f"{SECRET_KEY} must hold the secret that the agent registers")
            if self._draining:
                raise ReachError("UNAVAILABLE", "this router is shutting down")
            with self._allowances.open.of(agent):
                await self._hold(agent, secret, context)
        except ReachError as error:
            await error.abort(context)

    async def _hold(self, agent: Principal, secret: str, context: dial.ServerContext) -> None:
        routers = ",".join(record.address for record in self._cluster.routers.values())

        async def accept() -> Stream:
            # A server cannot half-close, so the stream ends when the link has nothing more to say.
            return dataclasses.replace(await streams.accept(context, ((ROUTERS_KEY, routers),)), done_writing=finish)

        async def finish() -> None:
            link.task.cancel()

        def go_away() -> None:
            for relay in relays:
                relay.go_away()

        link = CallingLink(accept, "the agent")
        relays: set[ServingLink] = self._relays.setdefault(link, set())
        link.on_retired = go_away
        self._agents[link] = agent
        self._attachments.add(secret, link)
        try:
            with agent.watched(link.task.cancel):
                await asyncio.wait([link.task])
        finally:
            self._attachments.remove(link)
            del self._relays[link], self._agents[link]
            await link.close()

    async def Deliver(self, _requests: Any, context: dial.ServerContext) -> None:
        if (link := self._attachments.find(dial.token_of(context))) is None:
            await ReachError("UNAUTHENTICATED", "no agent with this secret is attached here").abort(context)
        if not self._relaying:
            await ReachError("UNAVAILABLE", "this router is shutting down").abort(context)
        # The agent knows the secret too, so these streams count as its own.
        agent, watch = self._agents[link], self._allowances.slow_streams.watch
        memory = self._allowances.memory.of(agent)
        try:
            with self._allowances.open.of(agent):
                await serving.serve(context, lambda stream: watch(_Relay(stream, link), memory), self._relays[link])
        except ReachError as error:
            await error.abort(context)

    async def drain(self, own_calls: Callable[[], Awaitable[None]], seconds: float) -> None:
        """Asks the agents to move. One that has nowhere to go is served for as long as this router has other work."""
        self._draining = True
        links = list(self._attachments.links)
        for link in links:
            link.ask_to_leave()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                if links:
                    await asyncio.wait([link.task for link in links], timeout=_MOVE_SECONDS)
                # New calls wait from the go-away until the restart, so long ones get to end before it.
                earlier = [(relay, set(relay.calls)) for relay in self._all_relays()]
                while any(not ids.isdisjoint(relay.calls) for relay, ids in earlier):
                    await asyncio.sleep(0.01)
                await own_calls()
                self._relaying = False
                await serving.drain(self._all_relays(), seconds)

    def _all_relays(self) -> list[ServingLink]:
        return [relay for relays in self._relays.values() for relay in relays]


class _Relay(ServingLink):
    """Another router's stream to one attached agent."""

    def __init__(self, stream: Stream, agent: CallingLink) -> None:
        super().__init__(stream)
        self.agent = agent
        if not agent.usable:
            self.go_away()

    def _opened(self, call_id: int, envelope: Envelope, payload: bytes) -> None:
        envelope.payload = b""
        self.calls[call_id] = _Relayed(self, call_id, envelope.SerializeToString(), payload)


class _Relayed:
    __slots__ = ("_onward_id", "_relay")

    def __init__(self, relay: _Relay, call_id: int, head: bytes, payload: bytes) -> None:
        self._relay = relay
        self._onward_id, _ = relay.agent.open(_Answers(relay, call_id), head, payload)

    def on_credit(self, size: int) -> None:
        self._relay.agent.credit(self._onward_id, size)

    def on_cancel(self) -> None:
        self._relay.agent.cancel(self._onward_id)

    def on_lost(self) -> None:
        self._relay.agent.cancel(self._onward_id, lost=True)


class _Answers:
    __slots__ = ("_id", "_relay")

    def __init__(self, relay: _Relay, call_id: int) -> None:
        self._relay, self._id = relay, call_id

    def on_data(self, data: Data, payload: bytes) -> None:
        self._relay.data(self._id, payload, data.content_type)

    def on_progress(self, progress: Progress) -> None:
        self._relay.progress(self._id, progress)

    def on_end(self, end: End, payload: bytes) -> None:
        end.payload = b""
        self._relay.end(self._id, payload).MergeFrom(end)

    def on_lost(self, error: ReachError, sent: bool) -> None:
        end = self._relay.end(self._id, b"")
        end.error.code, end.ran = "UNAVAILABLE", RAN_UNKNOWN if sent else RAN_NO
