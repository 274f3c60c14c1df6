"""Where calls wait for a limit: in turn by caller, weighted by priority, within one bound. No I/O."""

from collections import OrderedDict
from typing import Protocol

from agentreach.errors import ReachError
from reach_common.limits.priorities import WEIGHTS


class Waiter(Protocol):
    priority: int
    size: int

    @property
    def deadline(self) -> float: ...

    @property
    def owner(self) -> tuple[str, str]:
        """The tenant and the name of its caller."""

    def is_too_late(self) -> bool:
        """Whether so little time is left that starting would only waste the agent's."""

    def admit(self) -> None: ...

    def shed(self, error: ReachError) -> None: ...


class _Subqueue:
    """One caller's waiters of one priority in one queue."""

    __slots__ = ("cost", "queue", "waiters", "weight")

    def __init__(self, queue: "Queue", priority: int) -> None:
        self.queue = queue
        self.weight = WEIGHTS[priority]
        self.waiters: OrderedDict[Waiter, None] = OrderedDict()
        self.cost = 0


class QueueBudget:
    """The bound that all of a router's queues share. When it is passed, the greediest subqueue pays."""

    def __init__(self, max_calls: int, max_bytes: int) -> None:
        self._least_cost = max(1, max_bytes // max_calls)
        self._capacity = self._least_cost * max_calls
        self._limit = f"{max_calls} calls or {max_bytes >> 20} MiB; --max-queued and --max-queued-mib raise the limit"
        self._cost = 0
        self._subqueues: dict[_Subqueue, None] = {}
        self.waiting = 0

    def count(self, subqueue: _Subqueue, waiter: Waiter, change: int) -> None:
        cost = change * max(waiter.size, self._least_cost)
        subqueue.cost += cost
        self._cost += cost
        self.waiting += change
        if subqueue.cost:
            self._subqueues[subqueue] = None
        else:
            del self._subqueues[subqueue]

    def make_room(self) -> None:
        while self._cost > self._capacity:
            subqueue = max(self._subqueues, key=lambda subqueue: subqueue.cost / subqueue.weight)
            newest = next(reversed(subqueue.waiters))
            subqueue.queue.remove(newest)
            newest.shed(ReachError("OVERLOADED", f"too many calls wait here: {self._limit}", retry_after=1))


class Queue:
    def __init__(self, room: QueueBudget) -> None:
        self._room = room
        self._subqueues: list[OrderedDict[tuple[str, str], _Subqueue]] = [OrderedDict() for _ in WEIGHTS]
        self._credit = [0] * len(WEIGHTS)
        self.sizes = [0] * len(WEIGHTS)
        self.size = 0

    def add(self, waiter: Waiter) -> None:
        """May shed this waiter or another."""
        subqueues = self._subqueues[waiter.priority]
        if waiter.owner not in subqueues:
            subqueues[waiter.owner] = _Subqueue(self, waiter.priority)
        subqueue = subqueues[waiter.owner]
        subqueue.waiters[waiter] = None
        self._count(subqueue, waiter, +1)
        self._room.make_room()

    def remove(self, waiter: Waiter) -> None:
        subqueues = self._subqueues[waiter.priority]
        subqueue = subqueues.get(waiter.owner)
        if subqueue is not None and waiter in subqueue.waiters:
            del subqueue.waiters[waiter]
            self._count(subqueue, waiter, -1)
            if not subqueue.waiters:
                del subqueues[waiter.owner]

    def peek(self) -> Waiter:
        subqueue = next(iter(self._subqueues[self._next_priority()].values()))
        return next(iter(subqueue.waiters))

    def first_of(self, owner: tuple[str, str]) -> Waiter | None:
        """Of its highest priority."""
        return next((next(iter(each[owner].waiters)) for each in self._subqueues[::-1] if owner in each), None)

    def pop(self) -> Waiter:
        waiter = self.peek()
        # Smooth weighted round robin over the priorities that have waiters.
        for priority, size in enumerate(self.sizes):
            if size:
                self._credit[priority] += WEIGHTS[priority]
                self._credit[waiter.priority] -= WEIGHTS[priority]
        self._subqueues[waiter.priority].move_to_end(waiter.owner)
        self.remove(waiter)
        return waiter

    def _next_priority(self) -> int:
        waiting = (priority for priority, size in enumerate(self.sizes) if size)
        return max(waiting, key=lambda priority: self._credit[priority] + WEIGHTS[priority])

    def _count(self, subqueue: _Subqueue, waiter: Waiter, change: int) -> None:
        self.size += change
        self.sizes[waiter.priority] += change
        self._room.count(subqueue, waiter, change)
        if not self.size:
            self._credit = [0] * len(WEIGHTS)
