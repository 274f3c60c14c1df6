"""Connections that an instance's attempts share.

A connection is opened once and never mended. The next attempt gets a new one, so nothing is ever sent twice.
"""

import asyncio
import contextlib
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, Generic, TypeVar

from reach_router.failures import Failed

_closings: set[asyncio.Task[Any]] = set()


def close_later(closing: Coroutine[Any, Any, object]) -> None:
    """No call waits for a connection to close, or fails because of that."""

    async def close() -> None:
        with contextlib.suppress(Exception):
            await closing

    task = asyncio.create_task(close())
    _closings.add(task)
    task.add_done_callback(_closings.discard)


class SharedConnection(ABC):
    """`settings` are what it was opened with. Once they change, new attempts get a new connection."""

    def __init__(self, settings: object) -> None:
        self.settings = settings
        self.users = 0
        self.opening = asyncio.create_task(self._try_to_open())

    @abstractmethod
    async def open(self) -> None:
        """Raises Failed, after a bounded time."""

    @abstractmethod
    def is_open(self) -> bool: ...

    @abstractmethod
    async def close(self) -> None: ...

    async def finish(self) -> None:
        await asyncio.wait([self.opening])
        await self.close()

    async def _try_to_open(self) -> Failed | None:
        try:
            await self.open()
        except Failed as failed:
            return failed
        return None


L = TypeVar("L", bound=SharedConnection)


class ConnectionPool(Generic[L]):
    """The current connection under each name. One that is replaced closes when its last user has left."""

    def __init__(self) -> None:
        self._current: dict[str, L] = {}
        self._retired = False

    @contextlib.asynccontextmanager
    async def use(self, name: str, settings: object, create: Callable[[], L]) -> AsyncIterator[L]:
        shared = self._current.get(name)
        if shared is None or shared.settings != settings or (shared.opening.done() and not shared.is_open()):
            self._drop(name)
            shared = self._current[name] = create()
        shared.users += 1
        try:
            if failed := await asyncio.shield(shared.opening):
                raise Failed(dataclasses.replace(failed.failure))
            yield shared
        finally:
            shared.users -= 1
            if self._current.get(name) is not shared:
                _close_if_unused(shared)
            elif self._retired:
                self._drop(name)

    def retire(self) -> None:
        self._retired = True
        for name in list(self._current):
            self._drop(name)

    def _drop(self, name: str) -> None:
        if shared := self._current.pop(name, None):
            _close_if_unused(shared)


def _close_if_unused(shared: SharedConnection) -> None:
    if not shared.users:
        close_later(shared.finish())
