"""What time alone brings about: expired router sessions, reminders, expiry, and the removal of old rows."""

import asyncio
import contextlib
import functools

from sqlalchemy import select

from agentreach.errors import ReachError
from reach_ledger import approvals, audit, claims, feed, messages, schema, task_rows, tasks
from reach_ledger.database import Database, Transaction
from reach_ledger.session import SESSION_TIMEOUT_SECONDS
from reach_ledger.task_rows import Row

_TICK_SECONDS = 1.0
# Small enough that calls which share the commit hardly notice.
_ROWS = 100
_CLAIMS = 2000
# A router ends its task at the deadline, and knows better why.
_ROUTERS_HEAD_START = 2.0


async def run(database: Database) -> None:
    while True:
        busy = False
        if database.is_up:
            with contextlib.suppress(ReachError):
                steady = database.steady_seconds > SESSION_TIMEOUT_SECONDS
                busy = await database.write(functools.partial(sweep, routers_had_time=steady))
        await asyncio.sleep(0 if busy else _TICK_SECONDS)


def sweep(txn: Transaction, routers_had_time: bool) -> bool:
    """Whether more is waiting."""
    rung, expired = approvals.ring(txn, _ROWS)
    for approval in expired:
        tasks.conclude(txn, approval)
    counts = [rung, _ring_tasks(txn), messages.remove_old(txn, _ROWS), _take_back(txn) if routers_had_time else 0]
    counts.append(audit.remove_old(txn, _ROWS))
    feed.remove_old(txn.sql, txn.now)
    return claims.remove_expired(txn, _CLAIMS) == _CLAIMS or _ROWS in counts


def _take_back(txn: Transaction) -> int:
    sessions, table = schema.sessions, schema.tasks
    txn.sql.execute(sessions.delete().where(sessions.c.seen_at < txn.now - SESSION_TIMEOUT_SECONDS))
    lost = task_rows.ROWS.where(table.c.session.is_not(None), table.c.session.not_in(select(sessions.c.id)))
    rows = [Row.of(found) for found in txn.sql.execute(lost.limit(_ROWS)).all()]
    for row in rows:
        tasks.take_back(txn, row)
    task_rows.save(txn, *rows)
    return len(rows)


def _ring_tasks(txn: Transaction) -> int:
    table = schema.tasks
    overdue = table.c.session.is_(None) | (table.c.alarm_at <= txn.now - _ROUTERS_HEAD_START)
    due = task_rows.ROWS.where(table.c.alarm_at <= txn.now, overdue).limit(_ROWS)
    rows = [Row.of(found) for found in txn.sql.execute(due).all()]
    if old := [row.task.id for row in rows if row.has_ended]:
        owed = messages.owed_callbacks(txn, old)
        for task_id, alarm_at in owed.items():
            txn.sql.execute(table.update().where(table.c.id == task_id), {"alarm_at": max(alarm_at, txn.now) + 1})
        tasks.remove(txn, [task_id for task_id in old if task_id not in owed])
    expired = [row for row in rows if not row.has_ended]
    for row in expired:
        tasks.expire(txn, row)
    task_rows.save(txn, *expired)
    return len(rows)
