"""All the waits of one client, kept between its requests, so that a request costs only as much as has changed."""

import asyncio
import contextlib
import itertools
import secrets
from collections.abc import Awaitable, Callable, Sequence
from time import monotonic

from agentreach.errors import ReachError
from agentreach.v1 import tasks_pb2 as wire
from reach_common.identity.principals import Principal
from reach_common.limits.shares import FairShare, Shares
from reach_ledger.changes import Changes

_MAX_WAIT_SECONDS = 60
_MAX_WAITS = 1_000_000
_IDLE_SECONDS = 60
_WAITS_PER_READ = 1000
_MAX_ID_CHARACTERS = 64
# A watch with many waits lets changes gather, so that one read and one response serve many tasks.
_MANY_WAITS = 100
_GATHER_SECONDS_PER_WAIT = 1e-5
_MAX_GATHER_SECONDS = 0.1

Read = Callable[[Sequence[wire.TaskWait]], Awaitable[list[wire.TaskNews | None]]]
"""The news for each wait, or None. It may stop before the last."""


class Watches:
    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self._shares = Shares(_MAX_WAITS, f"{_MAX_WAITS} waits for tasks that a ledger keeps", "no setting")
        self._open: dict[tuple[str, str], _Watch] = {}

    async def serve(self, request: wire.WatchTasksRequest, caller: Principal, read: Read) -> wire.WatchTasksResponse:
        key = caller.digest, request.watch_id or secrets.token_hex(16)
        if not request.watch_id:
            self._open[key] = _Watch(self._changes, self._shares.of(caller), lambda: self._open.pop(key, None))
        if (watch := self._open.get(key)) is None:
            raise _gone()
        try:
            watch.change(request)
            async with caller.while_valid():
                news = await watch.poll(request, read) if request.poll else []
        except BaseException:
            watch.close()  # News may have been lost with this request.
            raise
        return wire.WatchTasksResponse(watch_id=key[1], news=news)


class _Watch:
    def __init__(self, changes: Changes, share: FairShare, on_close: Callable[[], object]) -> None:
        share.take()
        self._changes, self._share, self._on_close = changes, share, on_close
        self._waits: dict[int, tuple[wire.TaskWait, Callable[[], None]]] = {}
        # The numbers of those whose task may have news, oldest first.
        self._due: dict[int, None] = {}
        self._has_due = asyncio.Event()
        self._polls = 0
        self._closed = False
        self._expiry = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self.close)

    def change(self, request: wire.WatchTasksRequest) -> None:
        for wait in request.add:
            if wait.number not in self._waits:
                self._add(wait)
        for number in request.remove:
            self._remove(number)

    async def poll(self, request: wire.WatchTasksRequest, read: Read) -> list[wire.TaskNews]:
        self._polls += 1
        if request.poll != self._polls:
            raise _gone()
        seconds = wait_seconds(request.wait_seconds)
        give_up_at = monotonic() + seconds
        self._expiry.cancel()
        self._expiry = asyncio.get_running_loop().call_later(seconds + _IDLE_SECONDS, self.close)
        while True:
            if not self._due:
                self._has_due.clear()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._has_due.wait(), give_up_at - monotonic())
            if len(self._due) < _WAITS_PER_READ and len(self._waits) > _MANY_WAITS:
                await asyncio.sleep(min(len(self._waits) * _GATHER_SECONDS_PER_WAIT, _MAX_GATHER_SECONDS))
            if self._closed or self._changes.closed:
                raise _gone()
            if (news := await self._read_due(read)) or monotonic() >= give_up_at:
                return news

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            for number in list(self._waits):
                self._remove(number)
            self._share.add(-1)
            self._expiry.cancel()
            self._has_due.set()
            self._on_close()

    async def _read_due(self, read: Read) -> list[wire.TaskNews]:
        waits = [self._waits[number][0] for number in itertools.islice(self._due, _WAITS_PER_READ)]
        for wait in waits:
            del self._due[wait.number]
        found = await read(waits) if waits else []
        self._due |= {wait.number: None for wait in waits[len(found) :] if wait.number in self._waits}
        news = [each for each in found if each is not None]
        for each in news:
            self._remove(each.number)
        return news

    def _add(self, given: wire.TaskWait) -> None:
        def fall_due() -> None:
            self._due[number] = None
            self._has_due.set()

        self._share.take()
        # A copy, since a part of a request keeps all of it in memory.
        number, after = given.number, given.after if given.HasField("after") else None
        wait = wire.TaskWait(number=number, task_id=given.task_id[:_MAX_ID_CHARACTERS], after=after)
        self._waits[number] = wait, fall_due
        self._changes.add(wait.task_id, fall_due)
        fall_due()

    def _remove(self, number: int) -> None:
        if found := self._waits.pop(number, None):
            self._changes.remove(found[0].task_id, found[1])
            self._due.pop(number, None)
            self._share.add(-1)


def wait_seconds(asked: float) -> float:
    return min(asked, _MAX_WAIT_SECONDS) if asked > 0 else 0


def _gone() -> ReachError:
    """UNAVAILABLE makes a router try the other ledgers, of which one may have the watch."""
    return ReachError("UNAVAILABLE", "this ledger has no such watch, or an answer of it was lost; open a new one")
