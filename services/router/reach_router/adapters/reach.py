"""Delivers to an SDK agent, over one Agent.Deliver stream that all calls to the instance share."""

import asyncio
import math
from time import monotonic

from yarl import URL

from agentreach.errors import ReachError
from agentreach.transport import dial, tls
from agentreach.transport.framing import DELIVER, INSTANCE_KEY, streams
from agentreach.transport.framing.calling import CallingLink
from agentreach.transport.framing.streams import Stream
from agentreach.v1.envelope_pb2 import Envelope, Meta
from agentreach.v1.frame_pb2 import RAN_NO, RAN_UNKNOWN, Data, End, Progress
from agentreach.v1.store_pb2 import InstanceRecord
from reach_common.dial import CONNECT_SECONDS, cause
from reach_common.net import guard
from reach_router.adapters.attachments import Attachments
from reach_router.adapters.base import Adapter, Attempt, Delivery
from reach_router.failures import Failure, Fault

# The codes that an agent may hand to its caller. Any other would pass for the router's own word.
_FINAL_CODES = {"REJECTED", "INVALID", "TOO_LARGE", "LOOP", "KEY_CONFLICT", "OUTCOME_UNKNOWN", "INPUT_REQUIRED"}
# Long enough for an agent's only router to restart, on a busy host too.
_REATTACH_SECONDS = 15.0
# Asks for the answer of a run that never was. A rejoin starts nothing, and only the agent's event loop can answer it.
_PING = Envelope(meta=Meta(once=True, rejoin=True, idempotency_key="ping")).SerializeToString()


class ReachAdapter(Adapter):
    can_rejoin = True
    _relayed = False

    def __init__(self, record: InstanceRecord) -> None:
        super().__init__(record)
        self._link: CallingLink | None = None
        self._retired = False

    def deliver(self, attempt: Attempt) -> Delivery:
        link = self._link
        if link is None or not link.usable:
            link = self._dial()
        return _Delivery(link, attempt, self._relayed)

    async def probe(self) -> bool:
        link = self._link
        return await (link if link is not None and link.usable else self._dial()).connected()

    async def ping(self) -> bool:
        if not await self.probe():
            return False
        ping = _Ping()
        delivery = self.deliver(ping)
        try:
            return await ping.answered
        finally:
            delivery.cancel()

    def retire(self) -> None:
        self._retired = True
        if self._link is not None:
            self._link.retire()

    def _dial(self) -> CallingLink:
        link = self._link = self._connect()
        if self._retired:
            link.retire()
        return link

    def _connect(self) -> CallingLink:
        return CallingLink(self._open_stream, f"the agent at {self.record.instance.agent.endpoint}")

    async def _open_stream(self) -> Stream:
        agent, own = self.record.instance.agent, tls.default()
        if agent.tls_name and not own.ca:
            raise dial.NotConnected("the agent", "its port speaks TLS, and this router has no TLS CA")
        if own.ca and not (agent.tls_name or own.plaintext):
            raise dial.NotConnected("the agent", "its port has no TLS, and this router was not told --plaintext")
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                via = await guard.resolve(URL(f"//{agent.endpoint}"))
        except (OSError, ValueError) as error:
            raise dial.NotConnected("the agent", cause(error)) from None
        own = own if agent.tls_name else tls.Tls()
        return await streams.connect(
            agent.endpoint, DELIVER, self._metadata(), "the agent", tls=own, name=agent.tls_name, via=via
        )

    def _metadata(self) -> dial.Metadata:
        return (*dial.bearer(self.record.secret), (INSTANCE_KEY, self.record.instance.instance_id))


class AttachedAdapter(ReachAdapter):
    """Uses the agent's own stream if it is attached here, and else goes through the router that has it."""

    _relayed = True

    def __init__(self, record: InstanceRecord, attachments: Attachments) -> None:
        super().__init__(record)
        self._attachments = attachments
        self._missing_since = math.inf

    def deliver(self, attempt: Attempt) -> Delivery:
        own = self._attachments.find(self.record.secret)
        if own is not None or (self._link is not None and self._link.established and self._link.usable):
            self._missing_since = math.inf
        return super().deliver(attempt) if own is None else _Delivery(own, attempt, relayed=False)

    async def probe(self) -> bool:
        if found := self._attachments.find(self.record.secret) is not None or await super().probe():
            self._missing_since = math.inf
        else:
            self._missing_since = min(self._missing_since, monotonic())
        return found

    def may_return(self, now: float) -> bool:
        if self._link is not None and self._link.established:
            self._missing_since = math.inf
        self._missing_since = min(self._missing_since, now)
        return now - self._missing_since < _REATTACH_SECONDS

    def _connect(self) -> CallingLink:
        others = self._attachments.other_routers()
        return CallingLink(lambda: streams.connect_any(others, DELIVER, self._metadata(), "a router"), "the agent")


class _Ping:
    payload = b""
    idempotent = True

    def __init__(self) -> None:
        self.answered: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

    def head(self) -> bytes:
        return _PING

    def stamp(self, envelope: Envelope) -> None:
        pass

    def on_data(self, payload: bytes, content_type: str) -> None:
        pass

    def on_progress(self, progress: Progress) -> None:
        pass

    def on_success(self, payload: bytes, content_type: str, streamed: bool = False, replayed: bool = False) -> None:
        self._end(True)

    def on_failure(self, failure: Failure) -> None:
        # Any other fault may be the word of a router in between.
        self._end(failure.fault is Fault.FINAL)

    def _end(self, answered: bool) -> None:
        if not self.answered.cancelled():
            self.answered.set_result(answered)


class _Delivery:
    __slots__ = ("_attempt", "_id", "_link", "_relayed")

    def __init__(self, link: CallingLink, attempt: Attempt, relayed: bool) -> None:
        self._link = link
        self._relayed = relayed
        self._attempt = attempt
        self._id, envelope = link.open(self, attempt.head(), attempt.payload)
        attempt.stamp(envelope)

    def credit(self, size: int) -> None:
        self._link.credit(self._id, size)

    def cancel(self) -> bool:
        return self._link.cancel(self._id)

    def on_data(self, data: Data, payload: bytes) -> None:
        self._attempt.on_data(payload, data.content_type)

    def on_progress(self, progress: Progress) -> None:
        self._attempt.on_progress(progress)

    def on_end(self, end: End, payload: bytes) -> None:
        if end.HasField("error"):
            self._attempt.on_failure(self._failure(end, payload))
        else:
            self._attempt.on_success(payload, end.content_type, end.streamed, end.replayed)

    def on_lost(self, error: ReachError, sent: bool) -> None:
        if sent:
            # A relayed link ends at a router, whose death is not the agent's fault.
            failure = Failure(Fault.LOST, "lost its connection during the call", blameless=self._relayed)
            self._attempt.on_failure(failure)
        else:
            why = f" ({error.cause})" if isinstance(error, dial.NotConnected) else ""
            self._attempt.on_failure(Failure(Fault.UNREACHABLE, f"cannot be reached{why}"))

    def _failure(self, end: End, payload: bytes) -> Failure:
        code, message = end.error.code, end.error.message
        if code == "OUTCOME_UNKNOWN" and self._attempt.idempotent and not end.replayed:
            return Failure(Fault.LOST, "was shut down during the call", blameless=True)
        if code in _FINAL_CODES:
            ran = end.ran or RAN_UNKNOWN
            failure = Failure(Fault.FINAL, message, code, ran, 0, 0, payload, end.content_type, end.replayed)
            failure.blameless = code == "OUTCOME_UNKNOWN"
            return failure
        if end.passed_on and not end.error.retryable:
            return Failure(Fault.FINAL, message, "AGENT_ERROR", replayed=end.replayed, indirect=True, denied=True)
        if code == "UNAVAILABLE" and end.ran == RAN_UNKNOWN:
            return Failure(Fault.LOST, "lost its connection to the router that it was attached to")
        if end.ran != RAN_NO:
            return Failure(
                Fault.FAILED, f"failed: {message}", ran=end.ran, replayed=end.replayed, indirect=end.passed_on
            )
        if self._link.usable:
            return Failure(Fault.DECLINED, f"declined the call: {message}")
        return Failure(Fault.UNREACHABLE, "is shutting down")
