"""Callbacks and chat messages, stored with the change that causes them and kept until acknowledged."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, bindparam, select
from yarl import URL

from agentreach.errors import ReachError
from agentreach.v1.ledger_pb2 import Notice
from agentreach.v1.tasks_pb2 import Message
from reach_ledger.backlog import Bound
from reach_ledger.database import Transaction
from reach_ledger.receivers import Receiver
from reach_ledger.schema import messages
from reach_ledger.task_rows import Row

# Longer than an attempt can take; if its outbox dies, the message falls due again after this.
_LEASE_SECONDS = 15
_MAX_PAUSE_SECONDS = 600
_MAX_LISTED = 1000

_IS_DUE = messages.c.state == "pending", messages.c.alarm_at <= bindparam("now")
_DUE = (
    select(messages)
    .where(*_IS_DUE, messages.c.tenant == bindparam("tenant"), messages.c.receiver == bindparam("receiver"))
    .order_by(messages.c.alarm_at)
    .limit(bindparam("count"))
)


def add_callback(txn: Transaction, row: Row) -> None:
    task = row.task
    receiver = str(URL(task.callback).origin())
    _add(txn, f"msg_{task.id}_{row.record.round}", row.record.tenant, task.id, receiver, None)


def add_notice(txn: Transaction, notice: Notice, task_id: str = "", bound: Bound | None = None) -> None:
    """A repeat is taken however full the channel is."""
    earlier = txn.sql.scalar(select(messages.c.notice).where(messages.c.id == f"msg_{notice.id}"))
    if earlier is not None and Notice.FromString(earlier).data != notice.data:
        raise ReachError("KEY_CONFLICT", "this idempotency key was used with another payload")
    if earlier is None and bound is not None:
        bound.take(txn.sql, notice.tenant, notice.channel)
    _add(txn, f"msg_{notice.id}", notice.tenant, task_id, notice.channel, notice.SerializeToString())


def drop_notices(txn: Transaction, task_id: str) -> None:
    """Nobody should be asked about what is already decided."""
    txn.sql.execute(messages.delete().where(messages.c.task_id == task_id, messages.c.notice.is_not(None)))


def owed_callbacks(txn: Transaction, task_ids: list[str]) -> dict[str, float]:
    """Those of the tasks whose result may yet have to be sent, each with its message's next due time."""
    owed = messages.c.task_id.in_(task_ids), messages.c.notice.is_(None), messages.c.state != "sent"
    found = txn.sql.execute(select(messages.c.task_id, messages.c.alarm_at).where(*owed))
    return {row.task_id: row.alarm_at for row in found}


def take_due(txn: Transaction, wanted: Mapping[Receiver, int]) -> list[Any]:
    """Up to so many of each receiver's."""
    asked = (
        {"tenant": tenant, "receiver": to, "count": count, "now": txn.now} for (tenant, to), count in wanted.items()
    )
    taken = [row for each in asked for row in txn.sql.execute(_DUE, each).all()]
    if taken:
        leased = messages.update().where(messages.c.id.in_([row.id for row in taken]))
        txn.sql.execute(leased, {"alarm_at": txn.now + _LEASE_SECONDS})
    return taken


def due_receivers(sql: Connection, now: float) -> list[Receiver]:
    found = select(messages.c.tenant, messages.c.receiver).where(*_IS_DUE).distinct()
    return [(row.tenant, row.receiver) for row in sql.execute(found, {"now": now})]


def record_attempt(txn: Transaction, message: Any, problem: str, retry_seconds: float) -> None:
    values: dict[str, object] = {"attempts": message.attempts + 1, "last_error": problem}
    if problem and txn.now - message.created_at < retry_seconds:
        values["alarm_at"] = txn.now + min(2 ** min(message.attempts, 10) / 2, _MAX_PAUSE_SECONDS)
    else:
        values |= {"state": "failed" if problem else "sent", "alarm_at": txn.now + txn.retention}
    txn.sql.execute(messages.update().where(messages.c.id == message.id, messages.c.state == "pending"), values)


def undelivered(sql: Connection, tenant: str) -> list[Message]:
    found = select(*(column for column in messages.c if column.name != "notice")).where(
        messages.c.state.in_(("pending", "failed")), messages.c.tenant == tenant
    )
    return [
        Message(
            id=row.id,
            task_id=row.task_id,
            destination=row.receiver,
            attempts=row.attempts,
            last_error=row.last_error,
            failed=row.state == "failed",
            created_at=row.created_at,
        )
        for row in sql.execute(found.order_by(messages.c.created_at.desc()).limit(_MAX_LISTED))
    ]


def resend(txn: Transaction, tenant: str, message_id: str) -> None:
    mine = messages.update().where(messages.c.id == message_id, messages.c.tenant == tenant)
    values = {"state": "pending", "attempts": 0, "created_at": txn.now, "alarm_at": txn.now}
    if not message_id.isidentifier() or not txn.sql.execute(mine, values).rowcount:
        raise ReachError("NOT_FOUND", f"there is no message {message_id!r:.60}")


def remove_old(txn: Transaction, limit: int) -> int:
    old = select(messages.c.id).where(messages.c.state.in_(("sent", "failed")), messages.c.alarm_at <= txn.now)
    return txn.sql.execute(messages.delete().where(messages.c.id.in_(old.limit(limit)))).rowcount


def _add(txn: Transaction, message_id: str, tenant: str, task_id: str, receiver: str, notice: bytes | None) -> None:
    if txn.sql.scalar(select(messages.c.id).where(messages.c.id == message_id)) is None:
        values = {"id": message_id, "tenant": tenant, "task_id": task_id, "receiver": receiver, "notice": notice}
        fresh = {"state": "pending", "attempts": 0, "last_error": "", "created_at": txn.now, "alarm_at": txn.now}
        txn.sql.execute(messages.insert(), values | fresh)
        txn.ready_receivers.add((tenant, receiver))
