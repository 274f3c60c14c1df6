"""Answers each attended submission once its task has ended, through whichever replica that happened."""

import asyncio
import functools
import itertools
from collections.abc import Callable

from sqlalchemy import Connection

from agentreach.errors import ReachError
from agentreach.v1.tasks_pb2 import Task
from reach_ledger import schema, task_rows
from reach_ledger.database import Database
from reach_ledger.task_rows import Row

_IDS_PER_READ = 500
_RETRY_SECONDS = 0.25


class Attendance:
    def __init__(self, database: Database) -> None:
        self._database = database
        # By task, each stream that waits for it and how to answer there.
        self._waiting: dict[str, list[tuple[int, Callable[[Task], object]]]] = {}
        self._changed: set[str] = set()
        self._wake = asyncio.Event()
        database.task_listeners.append(self._look_at)

    def wait(self, session: int, task_id: str, answer: Callable[[Task], object]) -> None:
        self._waiting.setdefault(task_id, []).append((session, answer))
        # The commit that stored the submission may also have ended the task.
        self._look_at({task_id})

    def forget(self, session: int) -> None:
        others = ((task, [each for each in waits if each[0] != session]) for task, waits in self._waiting.items())
        self._waiting = {task: waits for task, waits in others if waits}

    async def run(self) -> None:
        while await self._wake.wait():
            task_ids = set(itertools.islice(self._changed, _IDS_PER_READ))
            self._changed -= task_ids
            if not self._changed:
                self._wake.clear()
            try:
                ended = await self._database.read(functools.partial(_ended, task_ids))
            except ReachError:
                await asyncio.sleep(_RETRY_SECONDS)
                self._look_at(task_ids)
                continue
            for task in ended:
                for _, answer in self._waiting.pop(task.id, ()):
                    answer(task)

    def _look_at(self, task_ids: set[str] | None) -> None:
        if awaited := self._waiting.keys() if task_ids is None else self._waiting.keys() & task_ids:
            self._changed.update(awaited)
            self._wake.set()


def _ended(task_ids: set[str], sql: Connection) -> list[Task]:
    rows = map(Row.of, sql.execute(task_rows.ROWS.where(schema.tasks.c.id.in_(task_ids))).all())
    return [task_rows.with_reply(sql, row) for row in rows if row.has_ended]
