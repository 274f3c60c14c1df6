"""One router's stream: its operations go into the next commit, and their results come back."""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from time import monotonic
from typing import TypeVar

from agentreach.errors import ReachError
from agentreach.v1 import ledger_pb2 as wire
from agentreach.v1.tasks_pb2 import Task
from reach_common.runtime.router_stream import RouterStream
from reach_ledger import claims, messages, tasks
from reach_ledger.attendance import Attendance
from reach_ledger.backlog import Backlog
from reach_ledger.database import Database, Transaction
from reach_ledger.shares import Held, Load, TaskQueue
from reach_ledger.task_queues import TaskQueues
from reach_ledger.task_rows import Row

T = TypeVar("T")

# How long a router may be unheard before its session expires, and its claims and tasks are released.
SESSION_TIMEOUT_SECONDS = 3.0
_PARK_SECONDS = 5.0
_MESSAGE_BYTES = 4 * 1024 * 1024
# SQLite and PostgreSQL both limit the parameters of one statement.
_CLAIMS_PER_JOB = 2000
_TOO_MANY = ("RATE_LIMITED", "OVERLOADED")


class Session(RouterStream[wire.ExchangeResponse]):
    def __init__(self, database: Database, queues: TaskQueues, backlog: Backlog, attendance: Attendance) -> None:
        super().__init__(wire.ExchangeResponse())
        self.id = secrets.randbits(62) + 1
        self._database = database
        self._queues = queues
        self._backlog = backlog
        self._attendance = attendance
        self.load = Load()
        # Repeats that wait for an answer, and since when, by the key of the claim that they found.
        self._parked: dict[bytes, list[tuple[int, wire.Claim, float]]] = {}
        self._outgoing_bytes = 0

    def response(self, size: int = 0) -> wire.ExchangeResponse:
        """The message to add about `size` bytes to."""
        if not self.outgoing or self._outgoing_bytes > _MESSAGE_BYTES:
            self.outgoing.append(wire.ExchangeResponse())
            self._outgoing_bytes = 0
        self._outgoing_bytes += size
        self.wake.set()
        return self.outgoing[-1]

    def receive(self, request: wire.ExchangeRequest) -> None:
        if not self._database.is_up:
            self.end()
            return
        if request.HasField("task_capacity"):
            self.response()
            if request.task_capacity != self.load.capacity:
                self.load.capacity = request.task_capacity
                self._queues.wake.set()
        wanted, settlements = [], []
        now = monotonic()
        for operation in request.operations:
            kind = operation.WhichOneof("kind")
            if kind == "claim":
                wanted.append((operation.id, operation.claim, now))
            elif kind == "settlement":
                settlements.append((operation.id, operation.settlement))
            elif kind == "report":
                self._report(operation.id, operation.report)
            elif kind == "submission":
                self._submit(operation.id, operation.submission)
            elif kind == "notice":
                self._notice(operation.id, operation.notice)
            elif kind == "withdrawal":
                self._withdraw(operation.id, operation.withdrawal)
        # In this order, since a router may free a key in the same breath as it claims it.
        self._claim(wanted)
        if settlements:
            self._settle(settlements)

    def look_again(self, keys: set[bytes] | None = None) -> None:
        """Judges the parked claims on these keys afresh, or all of them."""
        if self._parked:
            due = list(self._parked) if keys is None else keys & self._parked.keys()
            self._claim([parked for key in due for parked in self._parked.pop(key)])

    def hand_out(self, work: wire.Work, queue: TaskQueue, from_back: bool) -> None:
        record = work.record
        self.load.add(record.task.id, Held(queue, record.payload_bytes, from_back))
        self.response(record.payload_bytes + len(record.head)).work.append(work)

    def release(self, task_id: str, *, ended: bool = False, refused: bool = False) -> bool:
        """Whether the router had the task."""
        if (held := self.load.remove(task_id)) is not None:
            self._queues.on_released(held, ended=ended, refused=refused)
        return held is not None

    def _claim(self, wanted: Sequence[tuple[int, wire.Claim, float]]) -> None:
        for start in range(0, len(wanted), _CLAIMS_PER_JOB):
            self._claim_batch(wanted[start : start + _CLAIMS_PER_JOB])

    def _claim_batch(self, wanted: Sequence[tuple[int, wire.Claim, float]]) -> None:
        may_orphan = self._database.steady_seconds > SESSION_TIMEOUT_SECONDS

        def answer(outcomes: list[claims.Outcome]) -> None:
            add = self.response().results.add
            for (operation, claim, since), (verdict, found) in zip(wanted, outcomes, strict=True):
                if found is None:
                    add(id=operation, verdict=verdict)
                elif found.answer is not None:
                    self.response(len(found.answer)).results.add(id=operation, verdict=verdict, answer=found.answer)
                elif verdict == wire.VERDICT_BUSY and claim.wait and monotonic() - since < _PARK_SECONDS:
                    self._parked.setdefault(found.key, []).append((operation, claim, since))
                else:
                    add(id=operation, verdict=verdict, run_id=found.run_id, key=found.key)

        batch = [claim for _, claim, _ in wanted]
        self._write(lambda txn: claims.claim(txn, self.id, batch, may_orphan), answer, [each[0] for each in wanted])

    def _settle(self, settlements: list[tuple[int, wire.Settlement]]) -> None:
        operations, batch = zip(*settlements, strict=True)
        self._write(lambda txn: claims.settle(txn, batch), lambda _: self._acknowledge(operations), operations)

    def _submit(self, operation: int, submission: wire.Submission) -> None:
        def answer(task: Task) -> None:
            if not submission.record.attended or task.HasField("end"):
                self.response(task.ByteSize()).results.add(id=operation, task=task)
            elif not self.ended:
                self._attendance.wait(self.id, task.id, answer)

        self._write(lambda txn: tasks.submit(txn, submission, self._backlog, self.id), answer, [operation])

    def _withdraw(self, operation: int, task_id: str) -> None:
        self._write(lambda txn: tasks.withdraw(txn, task_id), lambda _: self._acknowledge([operation]), [operation])

    def _notice(self, operation: int, notice: wire.Notice) -> None:
        self._write(
            lambda txn: messages.add_notice(txn, notice, bound=self._backlog.notices),
            lambda _: self._acknowledge([operation]),
            [operation],
        )

    def _report(self, operation: int, report: wire.Report) -> None:
        def answer(outcome: tuple[Row | None, bool]) -> None:
            row, had_ended = outcome
            if row is not None and row.session == self.id:
                self._hold(row)
            else:
                ended = row is not None and not report.HasField("deferral")
                refused = report.deferral.cause.code in _TOO_MANY and not report.deferral.affects_all
                self.release(report.task_id, ended=ended, refused=refused)
            if row is not None and report.deferral.affects_all:
                self._queues.pause(row.queue, report.deferral.cause.retry_after_seconds)
            self.response().results.add(id=operation, stale=row is None, cancelled=had_ended)

        draining = not self.load.capacity
        self._write(lambda txn: tasks.report(txn, self.id, report, self._backlog, draining), answer, [operation])

    def _hold(self, row: Row) -> None:
        """A task that this stream was not handed came with its router from an earlier one."""
        held = self.load.held.get(row.task.id) or Held(row.queue, row.record.payload_bytes)
        self.load.add(row.task.id, held._replace(queue=row.queue))

    def _acknowledge(self, operations: Sequence[int]) -> None:
        add = self.response().results.add
        for operation in operations:
            add(id=operation)

    def _write(self, job: Callable[[Transaction], T], then: Callable[[T], object], operations: Sequence[int]) -> None:
        def done(written: asyncio.Future[T]) -> None:
            error = written.exception()
            if error is None:
                then(written.result())
            elif self._database.is_up and isinstance(error, ReachError):
                for operation in operations:
                    self.response().results.add(id=operation, error=error.to_proto())
            else:
                # The router sends it all again, here or to another replica.
                self.end()

        def unless_ended(txn: Transaction) -> T:
            # The router is sending it again, and a backlog must not grow by that.
            if self.ended:
                raise ReachError("UNAVAILABLE", "the stream has ended")
            return job(txn)

        self._database.write(unless_ended).add_done_callback(done)
