"""The least of a router, in memory. The SDK's real client is on one side of it, and its real agent on the other."""

import asyncio
import secrets
from dataclasses import dataclass, field, replace
from typing import Any
from unittest.mock import Mock

from agentreach.agent.agent import Agent
from agentreach.agent.deliveries import Deliveries
from agentreach.agent.handlers import Handler
from agentreach.agent.runs import Run
from agentreach.client.async_client import Client
from agentreach.client.routers import Routers
from agentreach.errors import ReachError
from agentreach.testing.fake_tasks import FakeTasks
from agentreach.transport.framing import FRAMING
from agentreach.transport.framing.outbox import Batch
from agentreach.transport.framing.serving import ServingLink
from agentreach.transport.framing.streams import Stream
from agentreach.transport.tls import Tls
from agentreach.transport.tokens import Token
from agentreach.v1.agent_pb2 import AgentDesc, Capability
from agentreach.v1.envelope_pb2 import Envelope
from agentreach.v1.reach_pb2 import CatalogEntry, CatalogResponse
from agentreach.wire import payloads, sessions

# A router's defaults.
_MAX_HOPS = 16
_DEADLINE_MS = 45_000
_POLL_SECONDS = 0.001


@dataclass(frozen=True, slots=True)
class FakeCall:
    capability: str
    payload: Any
    idempotency_key: str | None
    session_id: str | None


@dataclass(frozen=True, slots=True)
class _Offer:
    agent: AgentDesc
    capability: Capability
    answer: Handler | ReachError


@dataclass
class Mesh:
    """What all of one Fake's clients share."""

    agents: list[Agent]
    replies: dict[str, Any]
    calls: list[FakeCall]
    tasks: FakeTasks = field(default_factory=FakeTasks)
    # For each keyed write, its payload and where it ran.
    writes: dict[str, tuple[bytes, Deliveries]] = field(default_factory=dict)
    _canned: dict[str, tuple[Any, _Offer]] = field(default_factory=dict)

    def offers(self) -> list[_Offer]:
        served = [
            _Offer(agent._description, each, agent._handlers[each.id])
            for agent in self.agents
            for each in agent._description.capabilities
        ]
        described = {each.capability.id: each.capability for each in served}
        for id, reply in self.replies.items():
            if id not in self._canned or self._canned[id][0] is not reply:
                self._canned[id] = reply, _canned(id, reply)
        canned = [self._canned[id][1] for id in self.replies]
        canned = [replace(each, capability=described.get(each.capability.id, each.capability)) for each in canned]
        return canned + [each for each in served if each.capability.id not in self.replies]

    def find(self, capability: str, agent: str) -> _Offer:
        if not (capability or agent):
            raise ReachError("INVALID", "a Fake needs a capability or an agent: test other targets with a Stack")
        offers = self.offers()
        for each in offers:
            is_canned = each.capability.id in self.replies
            fits_agent = agent in ("", each.agent.name) or (is_canned and capability)
            if capability in ("", each.capability.id) and fits_agent:
                return each
        known = ", ".join(each.capability.id for each in offers) or "nothing"
        advice = "pass its agent to Fake, or give it one of `replies`"
        raise ReachError("UNMATCHED", f"this Fake has {known}, and no {capability or agent!r}: {advice}")


def _canned(id: str, reply: Any) -> _Offer:
    """A handler is described as an agent's would be, so that it makes the same tool."""
    is_error = isinstance(reply, BaseException) or (isinstance(reply, type) and issubclass(reply, BaseException))

    async def answer(_: bytes) -> Any:
        if is_error:
            raise reply
        return reply

    handler = reply if callable(reply) and not is_error else answer
    agent = Agent(id)
    try:
        # A mock has no signature to read, so it gets the payload alone.
        agent.capability(id)((lambda payload: reply(payload)) if isinstance(reply, Mock) else handler)
    except TypeError as error:
        raise ReachError("INVALID", f"the reply for {id!r} is no handler: {error}") from None
    [capability] = agent._description.capabilities
    return _Offer(agent._description, capability, reply if type(reply) is ReachError else agent._handlers[id])


class FakeRouters(Routers):
    def __init__(self, mesh: Mesh) -> None:
        super().__init__(["the Fake"], Token(""), Tls())
        self._mesh = mesh
        self.task_watch = mesh.tasks  # type: ignore[assignment]

    async def rpc(self, stub: Any, method: str, request: Any, timeout: float) -> Any:
        if method == "Catalog":
            offers = sorted(self._mesh.offers(), key=lambda each: each.capability.id)
            return CatalogResponse(entries=map(_entry, offers))
        if method in ("GetTask", "CancelTask"):
            return self._mesh.tasks.ask(request.id, cancel=method == "CancelTask")
        raise ReachError("INVALID", f"a Fake cannot answer {method}: test this with a Stack")

    async def _open_stream(self, address: str, token: str) -> Stream:
        inward, outward = asyncio.Queue[bytes | None](), asyncio.Queue[bytes | None]()
        link = _Link(self._mesh, self, inward, outward)
        serving = asyncio.create_task(link.serve())

        async def close() -> None:
            await link.deliveries.drain(0)
            serving.cancel()
            await asyncio.wait([serving])

        return Stream(outward.get, inward.put, dict([FRAMING]), close=close)


def _entry(offer: _Offer) -> CatalogEntry:
    entry = CatalogEntry(capability=offer.capability, agents=[AgentDesc(name=offer.agent.name)])
    entry.capability.description = offer.capability.description or offer.agent.description
    entry.capability.idempotent = _is_idempotent(offer)
    return entry


def _is_idempotent(offer: _Offer) -> bool:
    return offer.capability.idempotent if offer.capability.HasField("idempotent") else offer.agent.idempotent


class _Link(ServingLink):
    def __init__(
        self, mesh: Mesh, routers: Routers, inward: asyncio.Queue[bytes | None], outward: asyncio.Queue[bytes | None]
    ) -> None:
        super().__init__(Stream(inward.get, self._write, dict([FRAMING])))
        self._mesh, self._routers, self._outward = mesh, routers, outward
        self._handlers: dict[str, Handler] = {}
        self._open: dict[int, tuple[_Offer, Envelope, asyncio.TimerHandle]] = {}
        client = Client()
        self.deliveries = Deliveries(self._handlers, lambda: client)

    def _opened(self, call_id: int, envelope: Envelope, payload: bytes) -> None:
        header, meta = envelope.header, envelope.meta
        if meta.HasField("task"):
            meta.ClearField("task")
            self.end(call_id, b"").task_id = self._mesh.tasks.start(self._routers, envelope, payload)
            return None
        try:
            if meta.call_path:
                value = payloads.decode(payload, envelope.content_type)
                key, session = meta.idempotency_key or None, meta.session_id or None
                self._mesh.calls.append(FakeCall(header.target_capability, value, key, session))
            offer = self._mesh.find(header.target_capability, header.target_agent)
            if len(meta.call_path) >= _MAX_HOPS:
                raise ReachError("LOOP", f"more than {_MAX_HOPS} hops: {' → '.join(meta.call_path)}")
        except ReachError as error:
            return self.refuse(call_id, error)
        if isinstance(offer.answer, ReachError):
            return self.refuse(call_id, offer.answer)
        _stamp(envelope, offer)
        timer = self._loop.call_later(meta.timeout_ms / 1000, self._time_out, call_id)
        self._open[call_id] = offer, envelope, timer
        self._handlers[offer.capability.id] = offer.answer
        return self._deliver(call_id, envelope, payload)

    def _deliver(self, call_id: int, envelope: Envelope, payload: bytes) -> None:
        """A key holds for all clients, though each has a link of its own, perhaps on another thread's loop."""
        deliveries = self.deliveries
        if run_id := envelope.meta.run_id:
            sent, first = self._mesh.writes.setdefault(run_id, (payload, deliveries))
            if (earlier := first.keyed_run(run_id)) is None:
                self._mesh.writes[run_id] = payload, deliveries
            elif sent != payload:
                return self.refuse(call_id, ReachError("KEY_CONFLICT", "this key was used with another payload"))
            elif isinstance(earlier, Run) and first is not deliveries:
                self._loop.call_later(_POLL_SECONDS, self._deliver, call_id, envelope, payload)
                return None
            else:
                deliveries = first
        return deliveries.accept(self, call_id, envelope, payload)

    def _time_out(self, call_id: int) -> None:
        if call_id in self.calls:
            code = "TIMEOUT" if _is_idempotent(self._open[call_id][0]) else "OUTCOME_UNKNOWN"
            self.refuse(call_id, ReachError(code, "the deadline passed"))

    async def _write(self, message: bytes) -> None:
        """Adds what only a router knows to each final result."""
        batch = Batch.FromString(message)
        for frame in batch.frames:
            if frame.HasField("end") and frame.id in self._open:
                offer, envelope, timer = self._open.pop(frame.id)
                timer.cancel()
                end, meta = frame.end, envelope.meta
                end.agent, end.version, end.instance_id = offer.agent.name, offer.agent.version, offer.agent.name
                end.attempts, end.trace_id = 1, meta.traceparent[3:35]
                if end.HasField("error"):
                    end.error.trace_id = end.trace_id
                if end.error.code == "INPUT_REQUIRED":
                    end.error.session_id = meta.session_id or sessions.opened_by(end.instance_id, meta.idempotency_key)
            elif frame.progress.wait:
                frame.ClearField("progress")  # An agent tells this to its router alone.
        await self._outward.put(batch.SerializeToString())


def _stamp(envelope: Envelope, offer: _Offer) -> None:
    header, meta = envelope.header, envelope.meta
    header.source_agent, header.tenant = meta.call_path[-1] if meta.call_path else "test", "default"
    header.target_capability, header.target_instance = offer.capability.id, offer.agent.name
    meta.call_path.append(offer.agent.name)
    meta.traceparent = f"00-{meta.traceparent[3:35] or secrets.token_hex(16)}-{secrets.token_hex(8)}-00"
    meta.timeout_ms = meta.timeout_ms or _DEADLINE_MS
    if meta.idempotency_key and not _is_idempotent(offer):
        meta.once, meta.run_id = True, f"{header.source_agent}/{offer.capability.id}/{meta.idempotency_key}"
    meta.idempotency_key = meta.idempotency_key or secrets.token_hex(16)
