"""Loads and saves tasks. How a task's columns follow from its record is decided here alone."""

import hashlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, bindparam, select

from agentreach.errors import ReachError
from agentreach.v1.envelope_pb2 import PRIORITY_HIGH, PRIORITY_LOW
from agentreach.v1.frame_pb2 import STATE_COMPLETED, STATE_FAILED, State
from agentreach.v1.ledger_pb2 import TaskRecord
from agentreach.v1.tasks_pb2 import Event, Task
from reach_ledger.database import Transaction
from reach_ledger.schema import bodies, events, tasks
from reach_ledger.shares import TaskQueue

_RANKS = {PRIORITY_HIGH: 0, PRIORITY_LOW: 2}
_MAX_TIMELINE = 64

ROWS = select(tasks.c.record, tasks.c.due_at, tasks.c.session)
_BY_ID = ROWS.where(tasks.c.id == bindparam("task"))
_UPDATE = tasks.update().where(tasks.c.id == bindparam("task"))
_PAYLOAD = select(bodies.c.payload).where(bodies.c.task_id == bindparam("task"))
_REPLY = select(bodies.c.reply).where(bodies.c.task_id == bindparam("task"))


@dataclass(slots=True)
class Row:
    record: TaskRecord
    due_at: float | None = None
    session: int | None = None

    @classmethod
    def of(cls, found: Any) -> "Row":
        return cls(TaskRecord.FromString(found[0]), *found[1:])

    @property
    def task(self) -> Task:
        return self.record.task

    @property
    def has_ended(self) -> bool:
        return self.task.state in (STATE_COMPLETED, STATE_FAILED)

    @property
    def queue(self) -> TaskQueue:
        record = self.record
        parts = (record.tenant, self.task.source, self.task.capability, record.pin.agent, *record.pin.labels)
        lane_id = hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]
        return TaskQueue(lane_id, record.tenant, self.task.capability, self.task.source)

    def enter(self, state: State.ValueType, now: float, note: str = "") -> None:
        task = self.task
        task.note = note
        if task.state != state:
            task.state = state
            task.timeline.add(state=state, at=now)
            del task.timeline[_MAX_TIMELINE // 2 : -_MAX_TIMELINE // 2]


def find(sql: Connection, task_id: str) -> Row | None:
    found = sql.execute(_BY_ID, {"task": task_id}).first() if task_id.isalnum() else None
    return None if found is None else Row.of(found)


def not_found(task_id: str) -> ReachError:
    return ReachError("NOT_FOUND", f"there is no task {task_id!r:.60}")


def insert(txn: Transaction, row: Row) -> None:
    task = row.task
    fixed = {"id": task.id, "tenant": row.record.tenant, "source": task.source, "created_at": task.created_at}
    txn.sql.execute(tasks.insert(), _changed(txn, row) | fixed | {"rank": _RANKS.get(task.header.priority, 1)})


def save(txn: Transaction, *rows: Row) -> None:
    if rows:
        txn.sql.execute(_UPDATE, [_changed(txn, row) | {"task": row.task.id} for row in rows])


def _changed(txn: Transaction, row: Row) -> dict[str, Any]:
    """Announces the change, and returns the columns that it may affect."""
    task, queue = row.task, row.queue
    txn.changed_tasks.add(task.id)
    if row.due_at is not None and row.due_at <= txn.now:
        txn.ready_queues.add(queue)
    return {
        "state": task.state,
        "lane": queue.id,
        "due_at": row.due_at,
        "session": row.session,
        "alarm_at": task.timeline[-1].at + txn.retention if row.has_ended else task.expires_at or None,
        "record": row.record.SerializeToString(),
    }


def payload(sql: Connection, task_id: str) -> bytes | None:
    found: bytes | None = sql.scalar(_PAYLOAD, {"task": task_id})
    return found


def with_reply(sql: Connection, row: Row, *, chunks: bool = True) -> Task:
    task = Task()
    task.CopyFrom(row.task)
    if row.has_ended:
        task.end.payload = sql.scalar(_REPLY, {"task": task.id}) or b""
        if chunks and task.end.streamed:
            task.chunks.extend(event.data for event in events_after(sql, task.id, 0) if event.HasField("data"))
    return task


def events_after(sql: Connection, task_id: str, after: int, limit: int | None = None) -> Iterator[Event]:
    """A restart is always the oldest event kept, and means nothing to a reader who has read none."""
    found = select(events.c.event).where(events.c.task_id == task_id, events.c.id > after).order_by(events.c.id)
    stored = map(Event.FromString, sql.scalars(found.limit(limit and limit + 1)).all())
    return itertools.islice((event for event in stored if after or not event.HasField("restart")), limit)
