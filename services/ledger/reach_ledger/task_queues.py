"""Whose turn it is to have tasks handed to a router, and how fast a queue goes that meets trouble. It does no I/O."""

import asyncio
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from time import monotonic
from typing import Generic, NamedTuple, Protocol, TypeVar

from reach_ledger.shares import SMALL_BYTES, Held, Load, TaskQueue

_PAUSE_SECONDS = 0.5
_MAX_PAUSE_SECONDS = 5.0
# However many queues are stuck, they are tried about this often in all.
_PROBES_PER_SECOND = 100
_RAMP_SECONDS = 0.02
_TASKS_PER_TURN = 64
# One plan is one job for the database's writer, which others wait for.
_TURNS_PER_PLAN = 32

_CREDIT_PER_SECOND = 4
_CREDIT_PER_ANSWER = 4
_FULL_CREDIT = 128
_REFUSALS_IN_A_ROW = 8


class Runner(Protocol):
    load: Load


R = TypeVar("R", bound=Runner)


class Turn(NamedTuple, Generic[R]):
    router: R
    queue: TaskQueue
    most: int
    from_back: bool


@dataclass(slots=True)
class _Slowed:
    """After a pause, a queue starts with one task and doubles while none comes back."""

    until: float
    allowance: int = 1


@dataclass(slots=True)
class _Throttle:
    """For a queue whose agent refuses tasks as too many, which may mean those tasks or all.

    Each task handed out costs a credit, which time and answers earn. While the front of the queue is only
    refused, its back is tried too, on credit of its own, so that good tasks do not wait for all the bad ones.
    """

    at: float
    # The front's and the back's.
    credit: list[float] = field(default_factory=lambda: [_FULL_CREDIT / 2, _CREDIT_PER_ANSWER])
    refusals_in_a_row: int = 0
    was_from_back: bool = False

    def earn(self, now: float) -> None:
        self.credit = [min(_FULL_CREDIT, each + (now - self.at) * _CREDIT_PER_SECOND) for each in self.credit]
        self.at = now

    @property
    def from_back(self) -> bool:
        """The ends take turns, since on a slow host the front earns a credit between any two."""
        return self.refusals_in_a_row >= _REFUSALS_IN_A_ROW and (self.credit[0] < 1 or not self.was_from_back)


class TaskQueues:
    def __init__(self) -> None:
        self.wake = asyncio.Event()
        # Those that may have due tasks, the longest unserved first.
        self._ready: dict[TaskQueue, None] = {}
        self._slowed: dict[TaskQueue, _Slowed] = {}
        self._throttles: dict[TaskQueue, _Throttle] = {}

    def add(self, queues: Iterable[TaskQueue]) -> None:
        for queue in queues:
            self._ready[queue] = None
            self.wake.set()

    def pause(self, queue: TaskQueue, retry_after: float) -> None:
        seconds = min(retry_after, _MAX_PAUSE_SECONDS) or _PAUSE_SECONDS
        self._slowed[queue] = _Slowed(monotonic() + max(seconds, len(self._slowed) / _PROBES_PER_SECOND))
        self.add([queue])

    def on_leased(self, queue: TaskQueue, count: int, from_back: bool) -> None:
        if (throttle := self._throttles.get(queue)) is not None:
            throttle.credit[from_back] -= count
            throttle.was_from_back = from_back

    def on_released(self, held: Held, *, ended: bool = False, refused: bool = False) -> None:
        """A router no longer has the task."""
        self.wake.set()
        if held.size > SMALL_BYTES:
            # The queue may have been left for want of room in bytes.
            self.add([held.queue])
        if refused:
            self._throttles.setdefault(held.queue, _Throttle(monotonic())).refusals_in_a_row += not held.from_back
        elif ended and (throttle := self._throttles.get(held.queue)) is not None:
            throttle.credit[held.from_back] += _CREDIT_PER_ANSWER
            if not held.from_back:
                throttle.refusals_in_a_row = 0

    def seconds_to_next(self) -> float | None:
        now = monotonic()
        waits = (slowed.until - now for queue, slowed in self._slowed.items() if queue in self._ready)
        return min((wait for wait in waits if wait > 0), default=None)

    def plan(self, routers: Collection[R]) -> list[Turn[R]]:
        """The queues planned are no longer ready."""
        now, plan = monotonic(), list[Turn[R]]()
        self._slowed = {queue: each for queue, each in self._slowed.items() if now - each.until < _MAX_PAUSE_SECONDS}
        for each in self._throttles.values():
            each.earn(now)
        self._throttles = {queue: each for queue, each in self._throttles.items() if each.credit[0] < _FULL_CREDIT}
        free = {router: router.load.capacity - len(router.load.held) for router in routers}
        for queue in list(self._ready):
            if len(plan) == _TURNS_PER_PLAN:
                self.wake.set()
                break
            most, from_back = self._pace(queue, now)
            rooms = {
                each: room
                for each in free
                if most and (room := each.load.usage.room_in_tasks(queue, each.load.capacity))
            }
            if not rooms:
                continue
            router = max(rooms, key=lambda each: (each.load.usage.room_in_bytes(queue) > 0, free[each]))
            if (slowed := self._slowed.get(queue)) is not None:
                slowed.until, slowed.allowance = now + _RAMP_SECONDS, slowed.allowance * 2
                if slowed.allowance >= _TASKS_PER_TURN:
                    del self._slowed[queue]
            plan.append(turn := Turn(router, queue, min(most, rooms[router]), from_back))
            free[router] -= turn.most
            del self._ready[queue]
        return plan

    def _pace(self, queue: TaskQueue, now: float) -> tuple[int, bool]:
        """How many tasks the queue may send now, and whether from its back."""
        most = _TASKS_PER_TURN
        if (slowed := self._slowed.get(queue)) is not None:
            most = slowed.allowance if now >= slowed.until else 0
        if (throttle := self._throttles.get(queue)) is None:
            return most, False
        return min(most, max(0, int(throttle.credit[throttle.from_back]))), throttle.from_back
