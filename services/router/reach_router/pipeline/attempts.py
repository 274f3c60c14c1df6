"""Sends a call to its instance, keeps its timeouts, and carries out what recovery.py decides. It runs on callbacks."""

import asyncio
import logging
import random
from collections.abc import Callable

from agentreach.errors import InputRequired, ReachError
from agentreach.transport.framing import CHUNK_OVERHEAD, WINDOW
from agentreach.v1.envelope_pb2 import Envelope
from agentreach.v1.frame_pb2 import (
    RAN_NO,
    RAN_UNKNOWN,
    RAN_YES,
    STATE_PROCESSING,
    STATE_RETRYING,
    WAIT_APPROVAL,
    WAIT_NESTED_CALL,
    WAIT_NOTHING,
    WAIT_THREAD,
    End,
    Progress,
    Ran,
    Wait,
)
from agentreach.wire import sessions
from reach_common.policy.schema import DEFAULT_IDLE_SECONDS
from reach_router.adapters.base import Delivery, Refusal
from reach_router.failures import Failure, Fault
from reach_router.limits import retries
from reach_router.pipeline import outcomes, recovery
from reach_router.pipeline.admission import Admission
from reach_router.pipeline.call import DEFAULT_DEADLINE_SECONDS, Call, isolated
from reach_router.pipeline.recovery import Action, Situation
from reach_router.pipeline.reply_transform import ReplyTransform
from reach_router.pipeline.result import Result
from reach_router.routing import picker
from reach_router.routing.route import Endpoint
from reach_router.telemetry import history
from reach_router.telemetry.history import PastAttempt

log = logging.getLogger(__name__)

_LINGER_SECONDS = 60.0
_STALL_SECONDS = 0.25
_FOREVER = float("inf")


class Attempts:
    """To an adapter it is the attempt. `done` hears the result once, unless the call is stopped."""

    __slots__ = (
        "_admission", "_delivery", "_done", "_endpoint", "_heard_at", "_idle", "_last_error", "_lingering", "_overdue",
        "_retries", "_unread", "_wait", "call", "chunks", "idempotent", "payload", "ran", "rejoining", "run_id",
    )  # fmt: skip

    _endpoint: Endpoint

    def __init__(self, call: Call, admission: Admission, done: Callable[[Result], None]) -> None:
        self.call, self._admission, self._done = call, admission, done
        call.step = self
        self.payload, self.idempotent = call.payload, call.idempotent
        self._delivery: Delivery | None = None
        self._last_error: ReachError | None = None
        self._retries = self._unread = 0
        self._wait: Wait.ValueType = WAIT_NOTHING
        # Overdue: the agent has been silent for a whole idle timeout, and the call waits on.
        self._overdue = self._lingering = self.rejoining = False
        self.ran: Ran.ValueType = RAN_NO
        # For a keyed write: what its agent remembers the run by, and who else hears its chunks.
        self.run_id = ""
        self.chunks: Callable[[bytes, str], None] | None = None

    @classmethod
    def awaited(cls, call: Call, admission: Admission) -> "tuple[Attempts, asyncio.Future[Result]]":
        """For a coroutine. They are not started yet."""
        result: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        return cls(call, admission, lambda value: None if result.done() else result.set_result(value)), result

    def start(self, now: float) -> None:
        self.call.target.route.budget.calls += 1  # type: ignore[union-attr]
        self._admission.enter(self._send, now)

    def rejoin(self, endpoint: Endpoint) -> None:
        """In place of `start`: asks one instance for the answer of a run that another router started."""
        self._admission.pin(endpoint)
        self._ask_only()
        self._send(self.call.router.clock())

    def _ask_only(self) -> None:
        self.rejoining, self.payload = True, b""
        self._note(RAN_UNKNOWN)

    def _send(self, now: float, refusal: ReachError | None = None) -> None:
        if refusal is not None:
            return self._fail(self._last_error or refusal)
        call = self.call
        request, target, endpoint = call.request, call.target, call.endpoint
        assert target is not None and endpoint is not None
        self._endpoint, instance = endpoint, endpoint.instance
        self._idle = idle = target.rules.timeout or request.tier or endpoint.timeout or request.default_idle_timeout
        if idle > DEFAULT_DEADLINE_SECONDS and not (request.timeout or self._retries):
            call.deadline = max(call.deadline, now + idle)
        if now >= call.deadline:
            return self._fail(call.timeout())
        if now == call.started and call.request.is_plain:
            call.state = STATE_PROCESSING  # It has spent no time, and nobody listens.
        else:
            call.enter(STATE_PROCESSING, now)
        call.attempts += 1
        call.sent_at = self._heard_at = now
        due = now + idle
        call.router.timers.set(call, due if due < call.deadline else call.deadline)
        try:
            if target.rules.map_reply or instance.overrides.errors:
                self._delivery = ReplyTransform(instance, target.rules.map_reply, self)
            else:
                self._delivery = instance.adapter.deliver(self)
        except Exception as error:
            log.exception("an adapter failed")
            cause = f"could not be called: its adapter raised {type(error).__name__}"
            self._delivery = Refusal(self, Failure(Fault.FAILED, cause, ran=RAN_UNKNOWN))
        return None

    # What the adapter sees

    def head(self) -> bytes:
        call = self.call
        return call.request.head + call.target.head + self._endpoint.head  # type: ignore[union-attr]

    def stamp(self, envelope: Envelope) -> None:
        call, meta = self.call, envelope.meta
        meta.timeout_ms = int((call.deadline - call.sent_at) * 1000) or 1
        meta.traceparent = call.traceparent(len(call.past) + 1)
        meta.idempotency_key = call.key
        if not call.request.msg_id:
            envelope.header.msg_id = call.id
        if self.run_id:
            meta.run_id = self.run_id
        if self.ran != RAN_NO:
            # If it is not asking for an answer, policy has allowed this write another run.
            meta.rejoin = meta.once = self.rejoining

    @isolated
    def on_data(self, payload: bytes, content_type: str) -> None:
        call = self.call
        if self._unread >= WINDOW:
            return self._fail(ReachError("AGENT_ERROR", f"{self._endpoint.instance.name} sent chunks without credit"))
        self._unread += len(payload) + CHUNK_OVERHEAD
        self._hear()
        if self.ran != RAN_YES:
            self._note(RAN_YES)
        if self._admission.probing:
            self._admission.end_probe(True)
        if self.chunks is not None:
            self.chunks(payload, content_type)
        return call.send_chunk(payload, content_type)

    @isolated
    def on_progress(self, progress: Progress) -> None:
        earlier = self._wait
        if wait := progress.wait:
            self._wait = wait
            if earlier == WAIT_THREAD:
                self._heard_at = self.call.router.clock()
                self._set_timer(self._heard_at)
            if WAIT_APPROVAL not in (earlier, wait):
                return
            progress.wait = WAIT_APPROVAL if wait == WAIT_APPROVAL else WAIT_NOTHING
        self._hear()
        if wait:
            self._set_timer(self._heard_at)
        progress.ClearField("state")
        self.call.send_progress(progress)

    def on_success(self, payload: bytes, content_type: str, streamed: bool = False, replayed: bool = False) -> None:
        call = self.call
        try:
            self._succeeded()
            head = self._endpoint.end_head
            if streamed or replayed or call.attempts > 1:
                # To its caller, a write that rejoined its own run is no replay.
                replayed = replayed and call.attempts == 1
                head += End(streamed=streamed, attempts=call.attempts, replayed=replayed).SerializeToString()
            self._conclude(Result(head, payload, content_type))
        except Exception:
            call.crash()

    @isolated
    def on_failure(self, failure: Failure) -> None:
        self._delivery, call = None, self.call
        if failure.code != "INPUT_REQUIRED":
            return self._recover(failure, call.router.clock())
        # A question is a turn well served. It travels as an error only so that nobody takes it for the answer.
        self._succeeded()
        question = InputRequired(failure.message)
        question.session_id = call.request.session or sessions.opened_by(self._endpoint.instance.id, call.key)
        return self._fail(question, failure)

    def _succeeded(self) -> None:
        call, admission = self.call, self._admission
        now = call.router.clock()
        self._delivery = None
        self.ran = call.ran = RAN_YES
        admission.used = True
        if now - self._heard_at > call.longest_idle:
            call.longest_idle = now - self._heard_at
        outcomes.record_success(call.target.route, self._endpoint, now - call.sent_at)  # type: ignore[union-attr]
        if admission.probing:
            admission.end_probe(True)

    def _hear(self) -> None:
        # The timer stays where it is, and is moved on when it rings.
        self._end_idle_period(self.call.router.clock())
        self._overdue = False
        self.call.extend_deadline()

    def _end_idle_period(self, now: float) -> None:
        if now - self._heard_at > self.call.longest_idle:
            self.call.longest_idle = now - self._heard_at
        self._heard_at = now

    def _note(self, ran: Ran.ValueType) -> None:
        self.ran = self.call.ran = ran
        self._admission.used = self._admission.has_run = True

    # What the call sees

    @isolated
    def on_credit(self, size: int) -> None:
        size = min(size, self._unread)
        if self._delivery is not None and size:
            if self._unread >= WINDOW:
                self._heard_at = self.call.router.clock()
            self._unread -= size
            self._delivery.credit(size)

    def recheck(self) -> None:
        self._admission.recheck()

    @isolated
    def on_timeout(self) -> None:
        call = self.call
        now = call.router.clock()
        if self._lingering:
            self._fail(call.timeout())
        elif self._delivery is not None and self._idle_until(now) + _STALL_SECONDS < now < call.deadline:
            # This process stood still, and what the agent sent meanwhile is yet to be read.
            self._heard_at = now - self._idle + _STALL_SECONDS
            self._set_timer(now)
        elif self._delivery is not None and self._idle_until(now) <= min(now, call.deadline):
            self._on_idle(now)
        elif now >= call.deadline:
            self._on_deadline(now)
        elif self._delivery is not None:
            self._set_timer(now)
        elif self.rejoining:
            self._send(now)
        else:
            self._admission.enter(self._send, now)

    def stop(self) -> None:
        if self._delivery is not None:
            self._cancel()
        self._admission.stop()

    def _cancel(self) -> bool:
        """Whether the agent may have got the attempt."""
        delivery, self._delivery = self._delivery, None
        try:
            reached = delivery is not None and delivery.cancel()
        except Exception:
            log.exception("an adapter failed")
            reached = True
        if reached and self.ran == RAN_NO:
            self._note(RAN_UNKNOWN)
        return reached

    def _fail(self, error: ReachError, answer: Failure | None = None) -> None:
        self._cancel()
        self.call.ran = self.call.ran if self.ran == RAN_NO else self.ran
        self._conclude(self.call.failure(error, answer))

    def _conclude(self, result: Result) -> None:
        call = self.call
        call.step = None
        call.router.timers.clear(call)
        self._admission.stop()
        self._done(result)

    # Time

    def _idle_until(self, now: float) -> float:
        # Giving up on a write that has not started would leave it in doubt. Its agent hands it back in time.
        if self._wait == WAIT_APPROVAL or (self._wait == WAIT_THREAD and not self.idempotent):
            return _FOREVER
        # Time spent waiting for the reader does not count towards the agent's idle timeout.
        return (now if self._unread >= WINDOW else self._heard_at) + self._idle

    def _set_timer(self, now: float) -> None:
        if not self._lingering:
            self.call.router.timers.set(self.call, min(self._idle_until(now), self.call.deadline))

    def _idle_failure(self, seconds: float) -> Failure:
        """It is the agent's own fault only past its usual idle timeout, and if it waits for nothing else."""
        usual = self.call.routed.rules.timeout or self._endpoint.timeout or DEFAULT_IDLE_SECONDS
        advice = f"report with ctx.progress while it works, or {self._longer_idle_timeout()}"
        failure = Failure(Fault.SILENT, f"was silent for {seconds:g} s, its idle timeout: {advice}")
        failure.blameless = seconds < usual or self._wait == WAIT_APPROVAL or self._unread >= WINDOW
        failure.indirect = self._wait == WAIT_NESTED_CALL
        return failure

    def _longer_idle_timeout(self) -> str:
        if self.call.routed.rules.timeout:
            return "raise the capability's `timeout` in policy"
        if self.call.request.tier:
            return "give the call a slower timeout_policy"
        return "raise the agent's timeout_seconds" if self._endpoint.timeout else "give the call a `timeout`"

    def _on_idle(self, now: float) -> None:
        failure = self._idle_failure(self._idle)
        self._end_idle_period(now)
        match recovery.after_idle_timeout(failure, self._situation(failure, now)):
            case Action.KEEP_WAITING:
                self._retries, self._overdue = self._retries + 1, True
                self.call.attempts += 1
                self._set_timer(now)
            case Action.LINGER:
                self._record(failure, True, now)
                self._linger(failure.to_error(self._endpoint.instance.name), now)
            case _:
                self._recover(failure if self._cancel() else Failure(Fault.UNREACHABLE, "cannot be reached"), now)

    def _on_deadline(self, now: float) -> None:
        if self._delivery is not None:
            self._record(self._idle_failure(self._idle if self._overdue else now - self._heard_at), True, now)
            if self.call.detached:
                return self._linger(self.call.timeout(), now)
        return self._fail(self.call.timeout())

    def _linger(self, error: ReachError, now: float) -> None:
        self._lingering = True
        self.call.router.timers.set(self.call, now + _LINGER_SECONDS)
        self.call.abort(error)

    # Recovery

    def _situation(self, failure: Failure, now: float) -> Situation:
        call, instance = self.call, self._endpoint.instance
        policy = call.routed.policy
        is_absent = failure.fault is Fault.UNREACHABLE and not instance.gone
        has_alternative = picker.has_other(call.routed.subset, (*self._admission.tried, instance), now)
        # An outage is one instance's own, while a quota may be shared.
        moves_on = has_alternative and not call.request.session and failure.fault is not Fault.THROTTLED
        backoff = retries.pause(policy.retry.backoff_ms, self._retries, random.random)
        return Situation(
            idempotent=self.idempotent,
            retry_on=policy.retry_on,
            has_retries=self._retries < policy.retry.max_retries and now < call.deadline and not self._lingering,
            seconds_left=call.deadline - now,
            pause=backoff if moves_on else max(failure.retry_after, backoff),
            streaming=call.streaming,
            detached=call.detached,
            is_task=call.task is not None,
            rejoining=self.rejoining,
            can_rejoin=instance.adapter.can_rejoin,
            may_return=is_absent and instance.adapter.may_return(now),
            sticky=bool(call.request.session),
            has_alternative=has_alternative,
        )

    def _recover(self, failure: Failure, now: float) -> None:
        call, admission, instance = self.call, self._admission, self._endpoint.instance
        self._end_idle_period(now)
        failure.blameless |= self._wait == WAIT_THREAD and failure.ran == RAN_NO
        self._wait, self._overdue = WAIT_NOTHING, False
        admission.used |= failure.fault is not Fault.UNREACHABLE and failure.code != "INVALID"
        if failure.ran != RAN_NO:
            self._note(failure.ran)
        situation = self._situation(failure, now)
        action = recovery.after_failure(failure, situation)
        if action is Action.TIME_OUT and not self._lingering:
            return self._fail(call.timeout())
        call.past += (PastAttempt(instance, call.sent_at, now, history.words_for(failure)),)
        error = self._last_error = failure.to_error(instance.name)
        if action is Action.AWAIT_RETURN:
            call.attempts -= 1
            return self._pause(recovery.RETURN_SECONDS, now)
        admission.tried += (instance,)
        self._record(failure, situation.has_alternative, now)
        if action is Action.MOVE and not self._lingering:
            self._retries += failure.ran != RAN_NO
            call.enter(STATE_RETRYING, now)
            admission.leave_instance()
            return admission.enter(self._send, now)
        if action is Action.REJOIN:
            self._ask_only()
        elif action is Action.RETRY and self._spend_budget(now):
            admission.leave_instance()
        else:
            return self._fail(error, failure)
        self._retries += 1
        return self._pause(situation.pause, now)

    def _pause(self, seconds: float, now: float) -> None:
        self.call.enter(STATE_RETRYING, now)
        self.call.router.timers.set(self.call, now + seconds)

    def _spend_budget(self, now: float) -> bool:
        router = self.call.router
        if self.call.routed.route.budget.spend(router.governor.uplink.count_routers(), now):
            return True
        router.call_metrics.retries_denied += 1
        return False

    def _record(self, failure: Failure, has_alternative: bool, now: float) -> None:
        call = self.call
        at_fault = outcomes.record_failure(
            call.routed, self._endpoint, failure, has_alternative, now - call.sent_at, now
        )
        self._admission.end_probe(False if at_fault else None)
