"""One call as its caller sees it: the request, its safe resending, and the reply."""

import asyncio
import math
import secrets
from collections import deque
from collections.abc import AsyncIterator, Callable
from functools import lru_cache
from time import monotonic
from typing import Any, Protocol

from agentreach import tracing
from agentreach.client.options import CallOptions, envelope_for, make_task
from agentreach.client.routers import Routers
from agentreach.client.tasks import Task
from agentreach.errors import ApprovalPending, InputRequired, ReachError
from agentreach.transport.framing import CHUNK_OVERHEAD, WINDOW
from agentreach.transport.framing.calling import CallingLink
from agentreach.v1 import frame_pb2
from agentreach.v1.envelope_pb2 import Envelope, Meta
from agentreach.v1.frame_pb2 import RAN_NO, Data, End
from agentreach.wire import payloads
from agentreach.wire.replies import Progress, Reply, decode_reply, outcome_of

# How long a call looks for a router that will take it.
_MAX_WAIT_SECONDS = 3.0
_PAUSE_SECONDS = 0.1
# The router knows better why a deadline passed, so its answer gets this head start.
_DEADLINE_GRACE_SECONDS = 0.25
_ABANDONED = ReachError("CANCELLED", "the caller stopped waiting")


@lru_cache(maxsize=1024)
def _plain_head(capability: str | None, content_type: str) -> bytes:
    return envelope_for(capability, {"content_type": content_type}).SerializeToString()


class Watcher(Protocol):
    def on_wait(self, call: "Call", progress: frame_pb2.Progress) -> None: ...

    def on_finish(self, call: "Call") -> None: ...


class Call:
    """Listens to the router. `waiter` completes whenever there is news, and `take` or `reply` has it."""

    __slots__ = (
        "_deadline", "_give_up_at", "_head", "_id", "_idempotent", "_link", "_on_progress", "_payload", "_rejoin",
        "_routers", "_unreported", "chunks", "outcome", "tick", "waiter", "watcher",
    )  # fmt: skip

    def __init__(
        self,
        routers: Routers,
        capability: str | None,
        payload: Any,
        options: CallOptions,
        inherited: Meta | None = None,
    ) -> None:
        self._routers = routers
        self._payload, content_type = payloads.encode(payload)
        self._deadline = self._give_up_at = 0.0
        self._idempotent = self._rejoin = False
        self._unreported = self.tick = 0
        self._link: CallingLink | None = None
        self._on_progress: Callable[[Progress], None] | None = None
        self.chunks: deque[tuple[bytes, str]] | None = None
        self.outcome: Reply | BaseException | None = None
        self.waiter: asyncio.Future[None] | None = None
        self.watcher: Watcher | None = None
        own_span = tracing.current_traceparent() if tracing.is_in_use() else ""
        if options or own_span or inherited is not None:
            self._head = self._full_head(capability, content_type, options, inherited, own_span)
        else:
            self._head = _plain_head(capability, content_type)
        self._send()

    def _full_head(
        self, capability: str | None, content_type: str, options: CallOptions, inherited: Meta | None, own_span: str
    ) -> bytes:
        envelope = envelope_for(capability, options)
        envelope.content_type = envelope.content_type or content_type
        own, meta = Meta(), envelope.meta
        if inherited is not None:
            own.CopyFrom(inherited)
            own.timeout_ms, own.timeout_extends = 0, False
        # In a call that is not sampled, the handler's spans belong to traces of their own.
        if own_span and (not own.traceparent or own_span[:35] == own.traceparent[:35]):
            own.traceparent, own.tracestate = own_span, tracing.current_tracestate()
        if meta.traceparent:
            own.traceparent = own.tracestate = ""
        # A handler that passes the path on by hand must not double it.
        del (own if len(meta.call_path) >= len(own.call_path) else meta).call_path[:]
        meta.MergeFrom(own)
        self._adjust(envelope, inherited)
        self._on_progress = options.get("on_progress")
        return envelope.SerializeToString()

    def _adjust(self, envelope: Envelope, inherited: Meta | None) -> None:
        meta = envelope.meta
        if inherited is not None and (
            not meta.timeout_ms or (inherited.timeout_ms < meta.timeout_ms and not inherited.timeout_extends)
        ):
            meta.timeout_ms, meta.timeout_extends = inherited.timeout_ms, inherited.timeout_extends
        if meta.timeout_ms and not meta.timeout_extends:
            self._deadline = monotonic() + meta.timeout_ms / 1000

    def _send(self) -> None:
        if self._routers.closed:
            return self._finish(ReachError("CANCELLED", "the client is closed"))
        self._link = link = self._routers.pick()
        self._id, envelope = link.open(self, self._head, self._payload)
        if self._rejoin:
            envelope.meta.rejoin = True
        if self._deadline:
            envelope.meta.timeout_ms = max(1, math.ceil((self._deadline - monotonic()) * 1000))
            self._routers.timers.set(self, self._deadline + _DEADLINE_GRACE_SECONDS)
        return None

    def on_data(self, data: Data, payload: bytes) -> None:
        if self.chunks is None:
            self.chunks, self._idempotent = deque(), data.idempotent
        self.chunks.append((payload, data.content_type))
        self._notify()

    def on_progress(self, progress: frame_pb2.Progress) -> None:
        if progress.wait:
            # A router has held it, so if that one hands it back, the search for another starts afresh.
            self._give_up_at = 0.0
            if self.watcher is not None:
                self.watcher.on_wait(self, progress)
        if self._on_progress is not None:
            try:
                self._on_progress(Progress.from_proto(progress))
            except Exception as error:
                self.abort(error)

    def on_end(self, end: End, payload: bytes) -> None:
        outcome = outcome_of(end, payload)
        if isinstance(outcome, Reply):
            if end.streamed:
                self.chunks = self.chunks or deque()
        elif isinstance(outcome, ApprovalPending):
            outcome.task = Task(self._routers, end.task_id)
        elif outcome.code == "UNAVAILABLE" and end.ran == RAN_NO and self._link and not self._link.usable:
            return self.on_lost(outcome, sent=False)
        return self._finish(outcome)

    def on_lost(self, error: ReachError, sent: bool) -> None:
        self._link = None
        if sent:
            if self._idempotent:
                return self._finish(ReachError("UNAVAILABLE", f"the reply broke off: {error.message}"))
            if self.chunks is not None or self._rejoin:
                return self._finish(_unknown(error.message))
            # Only a router knows whether this is a write. Told of the first try, it starts no second run.
            self._rejoin, self._give_up_at = True, 0.0
        elif error.code != "UNAVAILABLE":
            return self._give_up(error)
        now = monotonic()
        if not self._give_up_at:
            self._give_up_at = min(now + _MAX_WAIT_SECONDS, self._deadline or math.inf)
            return self._send()
        if now + _PAUSE_SECONDS > self._give_up_at:
            return self._give_up(error)
        return self._routers.timers.set(self, now + _PAUSE_SECONDS)

    def _give_up(self, error: ReachError) -> None:
        self._finish(
            _unknown(error.message)
            if self._rejoin
            else ReachError(error.code, error.message, retryable=error.retryable)
        )

    def on_timeout(self) -> None:
        if self._link is None:
            self._send()
        elif self._link.established or self._rejoin:
            self.abort(_unknown("the deadline passed with no word from the router"))
        else:
            self.abort(ReachError("TIMEOUT", "no router answered in time", retryable=True))

    def abort(self, error: BaseException) -> None:
        """Cancels the call, unless it has ended."""
        if self.outcome is None:
            if self._link is not None:
                self._link.cancel(self._id)
            self._finish(error)

    def _finish(self, outcome: Reply | BaseException) -> None:
        self.outcome = outcome
        self._link = None
        if self.tick:
            self._routers.timers.clear(self)
        if self.watcher is not None:
            self.watcher.on_finish(self)
        self._notify()

    def _notify(self) -> None:
        waiter, self.waiter = self.waiter, None
        if waiter is not None and not waiter.done():
            waiter.set_result(None)

    def take(self) -> tuple[Any, int]:
        """The oldest chunk and its cost. Reading it is what lets the agent send more."""
        assert self.chunks
        payload, content_type = self.chunks.popleft()
        cost = len(payload) + CHUNK_OVERHEAD
        self._unreported += cost
        if self._unreported >= WINDOW // 2 and self._link is not None:
            self._link.credit(self._id, self._unreported)
            self._unreported = 0
        return decode_reply(payload, content_type), cost

    async def reply(self) -> Reply:
        """Waits for the whole answer. The chunks of a streamed one are gathered into a list."""
        loop = asyncio.get_running_loop()
        gathered, size = [], 0
        try:
            while self.outcome is None or self.chunks:
                if self.chunks:
                    chunk, cost = self.take()
                    gathered.append(chunk)
                    if (size := size + cost) > payloads.MAX_PAYLOAD:
                        raise payloads.too_large("the streamed reply, gathered into one,")
                else:
                    self.waiter = loop.create_future()
                    await self.waiter
        except BaseException:
            self.abort(_ABANDONED)
            raise
        if not isinstance(self.outcome, Reply):
            if isinstance(self.outcome, InputRequired):
                self.outcome.chunks = gathered
            raise self.outcome
        if self.chunks is not None:
            self.outcome.payload = gathered
        return self.outcome


class Stream:
    """The chunks of one reply; a reply that is not streamed is one chunk. Leaving the loop cancels the call.

    A stream that breaks raises after its last chunk. `reply` is set once it has completed.
    """

    def __init__(self, start: Callable[[], Call]) -> None:
        self._start: Callable[[], Call] | None = start
        self.reply: Reply | None = None

    async def __aiter__(self) -> AsyncIterator[Any]:
        start, self._start = self._start, None
        if start is None:
            raise RuntimeError("a stream can be read only once")
        call, loop = start(), asyncio.get_running_loop()
        try:
            while call.outcome is None or call.chunks:
                if call.chunks:
                    yield call.take()[0]
                else:
                    call.waiter = loop.create_future()
                    await call.waiter
        finally:
            call.abort(_ABANDONED)
        if not isinstance(call.outcome, Reply):
            raise call.outcome
        self.reply = call.outcome
        if call.chunks is None:
            yield self.reply.payload


class Submission(Call):
    """Its reply's payload is the Task. It is safe to send again, since its request id makes one task of all."""

    __slots__ = ("_callback",)

    def __init__(
        self,
        routers: Routers,
        capability: str | None,
        payload: Any,
        options: CallOptions,
        callback: str | None,
        inherited: Meta | None = None,
    ) -> None:
        self._callback = callback
        super().__init__(routers, capability, payload, options, inherited or Meta())

    def _adjust(self, envelope: Envelope, inherited: Meta | None) -> None:
        # The timeout is the task's: it neither bounds the submission nor is cut to a handler's deadline.
        make_task(envelope, self._callback)
        envelope.meta.task.request_id = secrets.token_hex(16)

    def on_end(self, end: End, payload: bytes) -> None:
        super().on_end(end, payload)
        if isinstance(self.outcome, Reply):
            self.outcome.payload = Task(self._routers, end.task_id)


def _unknown(cause: str) -> ReachError:
    return ReachError("OUTCOME_UNKNOWN", f"the call was sent, but its final result was lost: {cause}")
