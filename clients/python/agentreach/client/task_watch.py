"""Carries all of a client's waits for tasks on one open request, however many they are."""

import asyncio
import copy
import itertools
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any

from agentreach.errors import ReachError
from agentreach.v1 import tasks_pb2 as wire
from agentreach.v1.tasks_pb2_grpc import TasksStub

RPC_SECONDS = 15.0
_WAIT_SECONDS = 30.0
_PAUSE_SECONDS = 0.25
_WAITS_PER_REQUEST = 5000

Rpc = Callable[[Any, str, object, float], Awaitable[Any]]


class TaskWatch:
    """The ledger keeps the waits under `_id`. After any failure, they are all sent again to a new watch."""

    def __init__(self, rpc: Rpc) -> None:
        self._rpc = rpc
        self._numbers = itertools.count(1)
        self._waits: dict[int, tuple[wire.TaskWait, asyncio.Future[wire.TaskNews]]] = {}
        self._added: dict[int, wire.TaskWait] = {}
        self._removed: list[int] = []
        self._id, self._polls, self._used_at = "", 0, 0.0
        self._wake = asyncio.Event()
        self._polling: asyncio.Task[None] | None = None

    async def wait(self, task_id: str, after: int | None = None) -> wire.TaskNews:
        """For the task's end, or for any event beyond `after`. It waits out an outage, and raises other errors."""
        number, news = next(self._numbers), asyncio.get_running_loop().create_future()
        self._added[number] = wait = wire.TaskWait(number=number, task_id=task_id, after=after)
        self._waits[number] = wait, news
        self._wake.set()
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._run())
        try:
            found: wire.TaskNews = await news
        finally:
            if self._waits.pop(number, None) and self._added.pop(number, None) is None:
                self._removed.append(number)
                self._wake.set()
        if found.HasField("error"):
            raise ReachError.from_proto(found.error)
        return found

    async def _run(self) -> None:
        if monotonic() - self._used_at > _WAIT_SECONDS:
            self._reset()
        try:
            while self._waits:
                try:
                    await self._poll()
                except ReachError as error:
                    if error.code not in ("UNAVAILABLE", "OVERLOADED"):
                        raise
                    self._reset()
                    await asyncio.sleep(error.retry_after or _PAUSE_SECONDS)
                # Those who have just had news wait again, in time for the next request.
                await asyncio.sleep(0)
        except asyncio.CancelledError:
            self._fail(ReachError("CANCELLED", "the client is closed"))
            raise
        except Exception as error:
            self._fail(error)

    async def _poll(self) -> None:
        request = self._changes()
        request.poll = self._polls = self._polls + 1
        # The first request returns at once, with the id that later changes need.
        request.wait_seconds = _WAIT_SECONDS if self._id else 0
        poll = asyncio.ensure_future(self._send(request))
        poll.add_done_callback(lambda _: self._wake.set())
        try:
            while not poll.done():
                if not self._waits:
                    return self._reset()
                if self._id and (self._added or self._removed):
                    await self._send(self._changes())
                else:
                    self._wake.clear()
                    await self._wake.wait()
        finally:
            poll.cancel()
            await asyncio.gather(poll, return_exceptions=True)
        response = poll.result()
        self._id, self._used_at = response.watch_id, monotonic()
        for news in response.news:
            if (found := self._waits.pop(news.number, None)) and not found[1].done():
                found[1].set_result(news)
        return None

    def _changes(self) -> wire.WatchTasksRequest:
        added = [self._added.pop(number) for number in list(itertools.islice(self._added, _WAITS_PER_REQUEST))]
        removed, self._removed = self._removed, []
        return wire.WatchTasksRequest(watch_id=self._id, add=added, remove=removed)

    def _send(self, request: wire.WatchTasksRequest) -> Awaitable[Any]:
        return self._rpc(TasksStub, "WatchTasks", request, request.wait_seconds + RPC_SECONDS)

    def _reset(self) -> None:
        self._id, self._polls, self._removed = "", 0, []
        self._added = {number: wait for number, (wait, _) in self._waits.items()}

    def _fail(self, error: Exception) -> None:
        waits, self._waits = self._waits, {}
        self._reset()
        for _, news in waits.values():
            if not news.done():
                news.set_exception(copy.copy(error))  # Each gets a traceback of its own.
