"""Notices a database that was restored from a backup, and keeps its waiting writes from running a second time.

The database has a mark that grows after tasks change, and etcd gets a copy of it. A lower mark has gone back in time.
"""

import asyncio
import contextlib
import functools
import logging

from sqlalchemy import Connection, select

from agentreach.errors import ReachError
from agentreach.v1.frame_pb2 import STATE_AWAITING_APPROVAL, STATE_COMPLETED, STATE_FAILED
from reach_common.store import etcd, keys
from reach_ledger import schema, task_rows, tasks
from reach_ledger.database import Database, Transaction
from reach_ledger.task_rows import Row

log = logging.getLogger(__name__)

_MARK_SECONDS = 1.0
_TASKS_PER_JOB = 100
_KINDS = ("changed", "approved")
_MARK = schema.identity.c.mark


class RestoreDetection:
    def __init__(self, database: Database, store: etcd.Etcd) -> None:
        self._database = database
        self._store = store
        # What has happened since the last mark. An open approval is in doubt only if one was granted meanwhile.
        self._unmarked: set[str] = set()
        self._wake = asyncio.Event()
        database.listeners.append(self._after_commit)

    async def check(self) -> None:
        """To be awaited before any task is handed out, and before `keep_marking`."""
        while True:
            with contextlib.suppress(ReachError):
                return await self._check()
            await asyncio.sleep(_MARK_SECONDS)

    async def keep_marking(self) -> None:
        while await self._wake.wait():
            self._wake.clear()
            kinds, self._unmarked = self._unmarked, set()
            try:
                mark = await self._database.write(_advance)
                await self._store.commit(*(etcd.put(self._key(kind), b"%d" % mark) for kind in kinds))
            except ReachError:
                self._unmarked |= kinds
                self._wake.set()
            await asyncio.sleep(_MARK_SECONDS)

    async def _check(self) -> None:
        # etcd first: read the other way round, a mark that another replica makes in between would look like a restore.
        copies, _ = await self._store.load(self._key(""))
        changed, approved = (int(each.value) if (each := copies.get(self._key(kind))) else 0 for kind in _KINDS)
        if (mark := await self._database.read(_mark)) >= changed:
            return
        doubtful = select(schema.tasks.c.id).where(schema.tasks.c.state.not_in([STATE_COMPLETED, STATE_FAILED]))
        task_ids, failed = await self._database.read(lambda sql: sql.scalars(doubtful).all()), 0
        for start in range(0, len(task_ids), _TASKS_PER_JOB):
            batch = list(task_ids[start : start + _TASKS_PER_JOB])
            failed += await self._database.write(functools.partial(_fail_writes, batch, changed, mark < approved))
        caught_up = schema.identity.update().where(changed > _MARK).values(mark=changed)
        await self._database.write(lambda txn: txn.sql.execute(caught_up).rowcount)
        log.warning("the database was restored from a backup; its waiting writes have failed", extra={"tasks": failed})

    def _after_commit(self, txn: Transaction) -> None:
        if txn.changed_tasks:
            self._unmarked.update(_KINDS if txn.has_approved else _KINDS[:1])
            self._wake.set()

    def _key(self, kind: str) -> str:
        return f"{keys.LEDGER_MARKS}{self._database.id}/{kind}"


def _mark(sql: Connection) -> int:
    return int(sql.execute(select(_MARK)).scalar_one())


def _advance(txn: Transaction) -> int:
    return int(txn.sql.execute(schema.identity.update().values(mark=_MARK + 1).returning(_MARK)).scalar_one())


def _fail_writes(task_ids: list[str], below: int, any_approved: bool, txn: Transaction) -> int:
    if _mark(txn.sql) >= below:
        return 0  # Another replica has seen to it, and new tasks may be running.
    found = map(Row.of, txn.sql.execute(task_rows.ROWS.where(schema.tasks.c.id.in_(task_ids))).all())
    rows = [row for row in found if not (row.has_ended or row.record.attended)]
    for row in rows:
        row.record.restored = True
        if not row.record.idempotent and (any_approved or row.task.state != STATE_AWAITING_APPROVAL):
            tasks.give_up_restored(txn, row)
    task_rows.save(txn, *rows)
    return sum(row.has_ended for row in rows)
