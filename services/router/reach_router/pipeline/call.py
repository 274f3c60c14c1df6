"""What all stages know of a call, its link to its caller, and the one place where it ends."""

import asyncio
import functools
import logging
from collections.abc import Callable
from dataclasses import dataclass
from random import getrandbits
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from agentreach.errors import ReachError
from agentreach.transport.framing import CHUNK_OVERHEAD, EXTENDED_DEADLINE_SECONDS
from agentreach.v1.envelope_pb2 import Envelope, Meta
from agentreach.v1.frame_pb2 import (
    RAN_NO,
    RAN_UNKNOWN,
    STATE_COMPLETED,
    STATE_FAILED,
    STATE_PENDING,
    End,
    Progress,
    Ran,
    State,
)
from agentreach.v1.ledger_pb2 import Question
from agentreach.wire import exact_json, hops
from agentreach.wire.payloads import JSON
from reach_common.identity.principals import Principal
from reach_common.wire.events import SPAN_STEM
from reach_router import failures
from reach_router.failures import Failure
from reach_router.limits.limiter import Limiter
from reach_router.pipeline.result import Result
from reach_router.request import BLANK, Request
from reach_router.router import Router
from reach_router.routing.route import Endpoint
from reach_router.routing.target import Target
from reach_router.telemetry.history import PastAttempt

log = logging.getLogger(__name__)

DEFAULT_DEADLINE_SECONDS = 45.0
_SPAN_SUFFIXES = [f"{attempt:02x}" for attempt in range(256)]


class Sink(Protocol):
    """Where a call's answer goes: any chunks and progress, then one end unless the caller has left."""

    def data(self, call_id: int, payload: bytes, content_type: str, idempotent: bool = False) -> None: ...

    def progress(self, call_id: int, progress: Progress) -> None: ...

    def end(self, call_id: int, payload: bytes) -> End:
        """The frame returned is filled in at once."""


class Step(Protocol):
    """The admission or the attempts that have the call now."""

    def on_timeout(self) -> None: ...

    def on_credit(self, size: int) -> None: ...

    def recheck(self) -> None:
        """Policy or the instances have changed. It matters only if the call waits."""

    def stop(self) -> None:
        """Cancels what is under way, and gives back what it holds."""


class Relay(Protocol):
    """A stage's place between the agent's chunks and the caller. It passes them on with `write_chunk` and `grant`."""

    def on_chunk(self, payload: bytes, content_type: str) -> None: ...

    def on_credit(self, size: int) -> None: ...


class Driver(Protocol):
    router: Router
    calls: "dict[Call, None]"
    record: "Callable[[Call, Result, float], None]"

    def start(self, call: "Call", head: bytes) -> None: ...

    def route(self, call: "Call", now: float) -> None: ...


@dataclass(slots=True)
class Assignment:
    """What a call must know when it is one try at a task."""

    id: str
    # Replaces an idempotency key, which makes it safe to hand a write out twice.
    key: str
    expires_at: float
    # Of the payload as the caller sent it.
    fingerprint: bytes
    payload_is_final: bool
    # The ledger has said that no earlier try has run.
    key_was_free: bool = False
    # Set by the call if a person must decide first.
    approval_request: Question | None = None


class Call:
    __slots__ = (
        "_call_id", "_since", "_sink", "approved", "attempts", "awaits_approval", "caller", "coroutine", "deadline",
        "degradable", "detached", "driver", "ended", "endpoint", "id", "idempotent", "key", "longest_idle", "past",
        "payload", "prepaid", "ran", "relay", "request", "router", "sampled", "sent", "sent_at", "spent", "started",
        "state", "step", "streaming", "target", "task", "tick", "trace_id", "waiting_for",
    )  # fmt: skip

    def __init__(self, driver: Driver, caller: Principal, sink: Sink, call_id: int, payload: bytes) -> None:
        self.driver = driver
        self.router = router = driver.router
        self._sink: Sink | None = sink
        self._call_id = call_id
        self.caller = caller
        self.request = BLANK
        self.task: Assignment | None = None
        # As the caller sent it, and as it will be delivered.
        self.sent = self.payload = payload
        self.id = self.trace_id = self.key = getrandbits(128).to_bytes(16).hex()
        self.started = self._since = now = router.clock()
        self.deadline = now + DEFAULT_DEADLINE_SECONDS
        self.tick = 0

        # Where it is going, and who has it now.
        self.target: Target | None = None
        self.endpoint: Endpoint | None = None
        self.step: Step | None = None
        self.relay: Relay | None = None
        self.coroutine: asyncio.Task[None] | None = None
        self.waiting_for = ""
        self.awaits_approval = False
        # Its work goes on if its caller's side ends.
        self.detached = False

        # What it keeps if it starts again: its approvals, and the rate limits that it has passed.
        self.approved: tuple[str, ...] = ()
        self.prepaid: tuple[Limiter, ...] = ()

        # What decides how a failure is told.
        self.ran: Ran.ValueType = RAN_NO
        self.ended = self.idempotent = self.streaming = False
        self.degradable = True

        # For its event.
        self.state: State.ValueType = STATE_PENDING
        self.spent = [0.0, 0.0, 0.0, 0.0, 0.0]
        self.attempts = 0
        self.past: tuple[PastAttempt, ...] = ()
        self.sent_at = self.longest_idle = 0.0

    def begin(self, request: Request) -> None:
        self.driver.calls[self] = None
        self.request = request
        # A submission's timeout is its task's.
        if request.timeout and not request.submits:
            self.deadline = self.started + request.timeout
        if request.trace_id:
            self.trace_id = request.trace_id
        spans = self.router.spans
        self.sampled = request.sampled if spans is None else spans.samples(request, self.trace_id, self.started)
        if request.rejoin:
            self.ran = RAN_UNKNOWN
        if request.report_states:
            self.enter(STATE_PENDING, self.started)

    @property
    def routed(self) -> Target:
        assert self.target is not None
        return self.target

    @property
    def payload_is_final(self) -> bool:
        """A person has seen it, so nothing may change it any more."""
        return bool(self.approved) or (self.task is not None and self.task.payload_is_final)

    def traceparent(self, attempt: int) -> str:
        """Attempt 0 is the call itself."""
        span_id = self.id[:SPAN_STEM] + _SPAN_SUFFIXES[attempt if attempt < 255 else 255]
        return f"00-{self.trace_id}-{span_id}-{'01' if self.sampled else '00'}"

    def hop_context(self) -> Meta:
        """For a call that the router makes on behalf of this one."""
        meta = hops.inherited(Envelope.FromString(self.request.head).meta, self.caller.name)
        meta.traceparent = self.traceparent(0)
        return meta

    def enter(self, state: State.ValueType, now: float) -> None:
        if (seconds := now - self._since) and not self.ended:
            self.spent[self.state - STATE_PENDING] += seconds
            self.router.call_metrics.state_seconds[self.state] += seconds
            self._since = now
        self.state = state
        if self.request.report_states and self._sink is not None:
            self._sink.progress(self._call_id, Progress(state=state))

    def extend_deadline(self) -> None:
        """A sign of life lengthens the default deadline, but not one that the caller set."""
        if self.request.extends and self.deadline < self.started + EXTENDED_DEADLINE_SECONDS:
            self.deadline = self.started + EXTENDED_DEADLINE_SECONDS

    # Towards the caller

    def send_chunk(self, payload: bytes, content_type: str) -> None:
        is_first, self.streaming = not self.streaming, True
        if self._sink is None:
            self.grant(len(payload) + CHUNK_OVERHEAD)
        elif self.relay is not None:
            self.relay.on_chunk(payload, content_type)
        else:
            self._sink.data(self._call_id, payload, content_type, is_first and self.idempotent)

    def write_chunk(self, payload: bytes, content_type: str) -> None:
        """For a relay."""
        if self._sink is not None:
            self._sink.data(self._call_id, payload, content_type, self.idempotent)

    def send_progress(self, progress: Progress) -> None:
        if self._sink is not None:
            self._sink.progress(self._call_id, progress)

    # From the caller, and from its timer

    def on_credit(self, size: int) -> None:
        if self.relay is not None:
            self.relay.on_credit(size)
        elif self.step is not None:
            self.step.on_credit(size)

    def grant(self, size: int) -> None:
        """Lets the agent send more."""
        if self.step is not None:
            self.step.on_credit(size)

    def on_cancel(self) -> None:
        self._sink = None
        if not self.ended:
            self.abort(ReachError("CANCELLED", "the caller left"))

    on_lost = on_cancel

    def on_timeout(self) -> None:
        if self.step is not None:
            self.step.on_timeout()
        elif self.router.clock() < self.deadline:
            self.router.timers.set(self, self.deadline)  # It has been extended.
        else:
            self.abort(self.timeout())

    def timeout(self) -> ReachError:
        where = f", while it waited for {self.waiting_for}" if self.waiting_for else ""
        return ReachError("TIMEOUT", f"the call's deadline of {self.deadline - self.started:.3g} s passed{where}")

    # The final result

    def restart(self) -> None:
        """Its policy has changed, so it goes through all stages again."""
        self.detached = False
        if self.ended:
            return self.abort(ReachError("CANCELLED", "the caller left"))
        self._stop()
        self.relay = None
        if not self.payload_is_final:
            self.payload = self.sent
        if not self.attempts:
            self.endpoint = None
        return self.driver.route(self, self.router.clock())

    def abort(self, error: ReachError) -> None:
        """Ends the call now, wherever it is. If it is detached, only its caller's side ends."""
        if not self.detached:
            self._stop()
            self.finish(self.failure(error))
        elif not self.ended:
            self.ran = RAN_UNKNOWN if self.ran == RAN_NO else self.ran
            self._answer(self.failure(error))
            # Nobody will read the chunks that are out.
            self.grant(2**62)

    def crash(self) -> None:
        """For an exception that is being handled, which must harm no other call."""
        log.exception("a call failed in the router", extra={"trace_id": self.trace_id})
        self.detached = False
        self.abort(ReachError("UNAVAILABLE", "the router failed to handle this call; its log has the cause"))

    def failure(self, error: ReachError, answer: Failure | None = None) -> Result:
        """The result that tells the caller of an error, or the fallback. `answer` is the agent's own last word."""
        error = failures.for_caller(error, answer, idempotent=self.idempotent, ran=self.ran)
        error.trace_id = self.trace_id
        end = End(ran=self.ran, attempts=self.attempts)
        may_degrade = self.degradable and error.retryable and not self.streaming
        if may_degrade and self.target is not None and (fallback := self.target.rules.fallback):
            end.degraded.reason, end.degraded.message = error.code, fallback.message or error.message
            return Result(end.SerializeToString(), exact_json.dumps(fallback.payload), JSON, error.code, degraded=True)
        end.error.CopyFrom(error.to_proto())
        if self.endpoint is not None:
            instance = self.endpoint.instance
            end.agent, end.version, end.instance_id = instance.name, instance.version, instance.id
        if answer is None:
            return Result(end.SerializeToString(), code=error.code)
        end.replayed = answer.replayed and self.attempts == 1
        return Result(end.SerializeToString(), answer.payload, answer.content_type, error.code)

    def finish(self, result: Result) -> None:
        """Every call's work ends here, and gives back what it holds."""
        if not self.ended:
            self._answer(result)
        self.driver.calls.pop(self, None)
        if self.tick:
            self.router.timers.clear(self)
        if self.step is not None or self.coroutine is not None:
            self._stop()
        if self.prepaid:
            prepaid, self.prepaid = self.prepaid, ()
            for limit in prepaid:
                limit.refund()

    def _answer(self, result: Result) -> None:
        now = self.router.clock()
        self.enter(STATE_COMPLETED if result.code in {"OK", "SUBMITTED"} else STATE_FAILED, now)
        self.ended = True
        sink, self._sink = self._sink, None
        if sink is not None:
            end = sink.end(self._call_id, result.payload)
            end.MergeFromString(result.head)
            end.content_type, end.trace_id = result.content_type, self.trace_id
        self.driver.record(self, result, now)

    def _stop(self) -> None:
        step, coroutine, self.step, self.coroutine = self.step, self.coroutine, None, None
        self.waiting_for, self.awaits_approval = "", False
        if coroutine is not None:
            coroutine.cancel()
        if step is not None:
            step.stop()


class _OfCall(Protocol):
    @property
    def call(self) -> Call: ...


P = ParamSpec("P")
S = TypeVar("S", bound=_OfCall)


def isolated(method: Callable[Concatenate[S, P], None]) -> Callable[Concatenate[S, P], None]:
    """For a method that is called back by something that other calls share: its exception ends this call alone."""

    @functools.wraps(method)
    def guarded(self: S, /, *args: P.args, **kwargs: P.kwargs) -> None:
        try:
            method(self, *args, **kwargs)
        except Exception:
            self.call.crash()

    return guarded
