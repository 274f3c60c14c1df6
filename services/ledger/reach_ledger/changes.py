"""Lets requests wait for a task to change."""

from collections.abc import Callable

from reach_ledger.database import Database

Listener = Callable[[], object]


class Changes:
    def __init__(self, database: Database) -> None:
        self._listeners: dict[str, set[Listener]] = {}
        self.closed = False
        database.task_listeners.append(self._announce)

    def add(self, task_id: str, listener: Listener) -> None:
        self._listeners.setdefault(task_id, set()).add(listener)

    def remove(self, task_id: str, listener: Listener) -> None:
        (listeners := self._listeners[task_id]).remove(listener)
        if not listeners:
            del self._listeners[task_id]

    async def close(self) -> None:
        self.closed = True
        self._announce(None)

    def _announce(self, task_ids: set[str] | None) -> None:
        for task_id in self._listeners if task_ids is None else task_ids:
            for listener in self._listeners.get(task_id, ()):
                listener()
