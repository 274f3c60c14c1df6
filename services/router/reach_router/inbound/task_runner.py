"""Runs the tasks that the ledger hands out, each as an ordinary call, and reports back."""

import asyncio
import math
import time

from agentreach.errors import ReachError
from agentreach.transport.framing import CHUNK_OVERHEAD
from agentreach.v1 import ledger_pb2 as wire
from agentreach.v1.envelope_pb2 import Envelope
from agentreach.v1.frame_pb2 import RAN_NO, RAN_UNKNOWN, RAN_YES, STATE_COMPLETED, STATE_PENDING, End, Progress
from agentreach.v1.tasks_pb2 import Event, StateChange
from agentreach.wire import payloads
from reach_common.policy.schema import TIERS
from reach_router.ledger.link import operation
from reach_router.pipeline import storing
from reach_router.pipeline.call import Assignment, Call
from reach_router.pipeline.driver import Pipeline
from reach_router.request import Request, name_in

_TICK_SECONDS = 0.05
_MAX_PROGRESS_BYTES = 1024 * 1024
# Nothing was wrong with the task itself, so others like it would meet the same.
_OBSTACLES = {"UNMATCHED", "AMBIGUOUS", "NO_INSTANCE", "BREAKER_OPEN", "RATE_LIMITED", "OVERLOADED"}


class TaskRunner:
    def __init__(self, pipeline: Pipeline, capacity: int) -> None:
        self._pipeline = pipeline
        self.capacity = capacity
        self.runs: set[_TaskRun] = set()
        self._busy = asyncio.Event()
        pipeline.router.ledger.worker = self

    def on_work(self, work: wire.Work) -> None:
        run = _TaskRun(self._pipeline, work, self.runs)
        self._busy.set()
        if self.capacity:
            run.start()
        else:
            run.hand_back("the router was shutting down")

    def on_cancelled(self, task_id: str) -> None:
        for run in [each for each in self.runs if each.task_id == task_id]:
            run.stop(cancelled=True)

    def on_new_stream(self) -> None:
        for run in list(self.runs):
            run.report(always=True)

    async def run(self) -> None:
        """Reports changes of state, but only of tasks that last long enough for anyone to look."""
        while await self._busy.wait():
            await asyncio.sleep(_TICK_SECONDS)
            for run in list(self.runs):
                run.report()
            if not self.runs:
                self._busy.clear()

    def stop_taking(self) -> None:
        self.capacity = 0
        self._pipeline.router.ledger.ping()
        for run in list(self.runs):
            if run.is_waiting:
                run.hand_back("the router was shutting down")

    def give_up(self) -> None:
        """The drain is over. Another router takes each task, as after a crash, so none may be reported as failed."""
        for run in list(self.runs):
            if run.is_repeatable:
                run.hand_back("its router was shut down")
            else:
                run.stop(cancelled=False)


class _TaskRun:
    """Receives the answer of one try at one task."""

    def __init__(self, pipeline: Pipeline, work: wire.Work, runs: set["_TaskRun"]) -> None:
        self._pipeline, self._router, self._runs = pipeline, pipeline.router, runs
        self._record = record = wire.TaskRecord.FromString(work.record.SerializeToString())
        self._payload = work.payload
        self.task_id = record.task.id
        self._assignment = Assignment(
            self.task_id,
            f"task\n{self.task_id}\n{record.round}",
            record.task.expires_at,
            record.fingerprint,
            record.payload_is_final,
        )
        self._call: Call | None = None
        self._events: list[Event] = []
        self._last_event, self._chunk_bytes, self._progress_bytes = record.events, 0, record.event_bytes
        self._unreported_bytes = 0
        self._states: list[StateChange] = []
        self._reporting = False
        self._end: End | None = None
        runs.add(self)

    @property
    def is_waiting(self) -> bool:
        return self._end is None and self._call is not None and not self._call.attempts

    @property
    def is_repeatable(self) -> bool:
        return self._call is not None and self._call.idempotent

    def start(self, *, caught_up: bool = False) -> None:
        record, cluster = self._record, self._router.cluster
        if self not in self._runs:
            return None
        if (caller := cluster.principals.get(record.token_digest)) is None:
            if caught_up:
                error = ReachError("UNAUTHENTICATED", "the token that submitted the task has been revoked")
                return self._close(End(error=error.to_proto(), ran=RAN_NO))
            # Being out of touch with etcd must not pass for a revocation.
            if not cluster.etcd_cache.connected:
                return self.hand_back("the router does not know the task's token yet")
            catching_up = asyncio.ensure_future(cluster.etcd_cache.catch_up())
            return catching_up.add_done_callback(lambda _: self.start(caught_up=True))
        self._call = call = Call(self._pipeline, caller, self, 0, self._payload)
        call.task, call.approved = self._assignment, tuple(record.approved)
        call.begin(self._request())
        return self._pipeline.route(call, call.started)

    def _request(self) -> Request:
        record = self._record
        envelope = Envelope.FromString(record.head)
        header, meta = envelope.header, envelope.meta
        named, has_timeout = name_in(header), meta.timeout_ms and not meta.timeout_extends
        meta.timeout_ms = max(1, math.ceil((record.task.expires_at - time.time()) * 1000))
        meta.timeout_extends, meta.report_states = False, True
        if record.HasField("pin"):
            header.target_capability, header.target_agent = record.pin.capability, record.pin.agent
        request = Request(envelope)
        request.mode, request.named, request.is_plain = "keyed", named, False
        if not has_timeout:
            request.default_idle_timeout = TIERS["background"]
        if record.HasField("pin"):
            # If its capability is away, it must not fall through to another that looks alike.
            request.labels, request.description, request.is_pinned = frozenset(record.pin.labels), "", True
        return request

    def stop(self, *, cancelled: bool) -> None:
        self._runs.discard(self)
        if self._call is not None:
            # A cancellation stops even a write.
            self._call.detached &= not cancelled
            self._call.on_cancel()

    def hand_back(self, why: str) -> None:
        self.stop(cancelled=False)
        message, report = self._report()
        report.deferral.cause.CopyFrom(ReachError("UNAVAILABLE", why).to_proto())
        self._router.ledger.send(message, lasting=True)

    def data(self, call_id: int, payload: bytes, content_type: str, idempotent: bool = False) -> None:
        self._chunk_bytes += len(payload) + CHUNK_OVERHEAD
        if self._chunk_bytes > payloads.MAX_PAYLOAD:
            asyncio.get_running_loop().call_soon(self._overflow)
        else:
            self._unreported_bytes += len(payload) + CHUNK_OVERHEAD
            self._add(Event(data={"payload": payload, "content_type": content_type}))  # type: ignore[arg-type]

    def progress(self, call_id: int, progress: Progress) -> None:
        if progress.state:
            if STATE_PENDING < progress.state < STATE_COMPLETED:
                self._states.append(StateChange(state=progress.state, at=time.time()))
            return
        self._progress_bytes += progress.ByteSize() + CHUNK_OVERHEAD
        if self._progress_bytes <= _MAX_PROGRESS_BYTES:
            self._add(Event(progress=progress))

    def end(self, call_id: int, payload: bytes) -> End:
        self._end = end = End(payload=payload)
        asyncio.get_running_loop().call_soon(self._close, end)
        return end

    def report(self, *, always: bool = False) -> None:
        """One report is under way at a time, and carries all the events that have gathered since the last."""
        call = self._call
        if call is None or self._end is not None or self not in self._runs:
            return
        if always or (not self._reporting and (self._events or self._states)):
            size, self._unreported_bytes, self._reporting = self._unreported_bytes, 0, True
            self._router.ledger.send(self._report()[0], lambda result: self._on_reported(result, size), lasting=True)

    def _on_reported(self, result: wire.Result, size: int) -> None:
        self._reporting = False
        if result.stale or result.HasField("error"):
            self.stop(cancelled=result.cancelled)
        elif self._call is not None:
            # Stored is read: so an agent can be no further ahead than the ledger is quick.
            self._call.on_credit(size)
            self.report()

    def _add(self, event: Event) -> None:
        event.id = self._last_event = self._last_event + 1
        self._events.append(event)
        if len(self._events) == 1:
            asyncio.get_running_loop().call_soon(self.report)

    def _overflow(self) -> None:
        self._close(End(error=payloads.too_large("the task's streamed reply").to_proto(), ran=RAN_YES))
        self.stop(cancelled=True)

    def _report(self) -> tuple[wire.ExchangeRequest, wire.Report]:
        message, op = operation()
        report, record, call = op.report, self._record, self._call
        report.task_id, report.lease = self.task_id, record.lease
        report.attempts, report.idempotent = record.task.attempts, record.idempotent
        if call is not None and call.target is not None:
            report.attempts += call.attempts
            report.idempotent = call.target.idempotent
            if (pin := storing.pin_of(call)) is not None:
                report.pin.CopyFrom(pin)
        report.events.extend(self._events)
        report.states.extend(self._states)
        self._events, self._states = [], []
        return message, report

    def _close(self, end: End) -> None:
        if self not in self._runs:
            return
        self._runs.remove(self)
        message, report = self._report()
        error, never_ran = end.error, end.ran == RAN_NO and self._assignment.key_was_free
        if self._assignment.approval_request is not None:
            report.question.CopyFrom(self._assignment.approval_request)
        elif end.HasField("error") and self._is_worth_another_try(end, report.attempts):
            report.deferral.cause.CopyFrom(error)
            report.deferral.affects_all = self._is_obstacle(error.code)
            report.deferral.never_ran = never_ran
        else:
            report.end.CopyFrom(end)
            if self._record.in_doubt and end.ran == RAN_NO and not never_ran:
                report.end.ran = RAN_UNKNOWN
        self._router.ledger.send(message, lasting=True)

    def _is_obstacle(self, code: str) -> bool:
        """An agent's own 429 may be meant for this task alone."""
        is_agents_answer = self._call is not None and self._call.attempts and code == "RATE_LIMITED"
        return code in _OBSTACLES and not is_agents_answer

    def _is_worth_another_try(self, end: End, attempts: int) -> bool:
        error, call = end.error, self._call
        if call is None or (self._chunk_bytes and not call.idempotent):
            return False
        if error.code in ("UNMATCHED", "AMBIGUOUS"):
            return True
        if not error.retryable:
            return False
        # The budget may have cut its retries short; a task can afford to wait for them.
        retries_left = attempts <= call.target.policy.retry.max_retries if call.target else True
        return end.ran == RAN_NO or error.code in _OBSTACLES or retries_left or self._record.is_callback
