"""How much of one router's room a queue may take, in tasks and in bytes. It does no I/O."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

_MIB = 1024 * 1024
# Payloads up to this size are bounded well enough by their number.
SMALL_BYTES = 32 * 1024


class TaskQueue(NamedTuple):
    """One caller's tasks for one target."""

    id: str
    tenant: str
    capability: str
    source: str

    @property
    def groups(self) -> tuple[object, ...]:
        return self.id, ("caller", self.tenant, self.source), (self.tenant, self.capability), (self.tenant,)


class _Level(NamedTuple):
    """The router fills up to these ceilings for those who hold less than `ratio` times what is left below them."""

    part_of_tasks: float
    bytes: int
    ratio: float


# Each keeps room above the one before, so however many queues are stuck, a party that holds little can start.
# The ceilings lie further apart than the largest payload, by which a lease may pass its own.
_LEVELS = (
    _Level(0.75, 48 * _MIB, 2),  # the queue
    _Level(0.80, 68 * _MIB, 1 / 16),  # its caller
    _Level(0.85, 88 * _MIB, 1 / 16),  # its capability
    _Level(0.90, 108 * _MIB, 1 / 16),  # both of these
    _Level(1.00, 128 * _MIB, 1 / 16),  # its tenant
)


@dataclass(slots=True)
class Usage:
    """What each group holds. The key None has the total."""

    tasks: Counter[object] = field(default_factory=Counter)
    bytes: Counter[object] = field(default_factory=Counter)

    def copy(self) -> "Usage":
        return Usage(self.tasks.copy(), self.bytes.copy())

    def add(self, queue: TaskQueue, count: int, size: int) -> None:
        for group in (None, *queue.groups):
            self.tasks[group] += count
            self.bytes[group] += size
            if not self.tasks[group]:
                del self.tasks[group], self.bytes[group]

    def room_in_tasks(self, queue: TaskQueue, capacity: int) -> int:
        return _room(self.tasks, queue, [level.part_of_tasks * capacity for level in _LEVELS])

    def room_in_bytes(self, queue: TaskQueue) -> int:
        return _room(self.bytes, queue, [level.bytes for level in _LEVELS])


def _room(held: Counter[object], queue: TaskQueue, ceilings: list[float]) -> int:
    own, caller, capability, tenant = (held[group] for group in queue.groups)
    levels = zip(_LEVELS, ceilings, (own, caller, capability, max(caller, capability), tenant), strict=True)
    most = max((level.ratio * (ceiling - held[None]) - has) / (1 + level.ratio) for level, ceiling, has in levels)
    return max(0, math.ceil(most))


class Held(NamedTuple):
    queue: TaskQueue
    size: int
    from_back: bool = False


class Load:
    """The tasks that one router has."""

    def __init__(self) -> None:
        self.capacity = 0
        self.held: dict[str, Held] = {}
        self.usage = Usage()

    def add(self, task_id: str, held: Held) -> None:
        self.remove(task_id)
        self.held[task_id] = held
        self.usage.add(held.queue, 1, held.size)

    def remove(self, task_id: str) -> Held | None:
        if (held := self.held.pop(task_id, None)) is not None:
            self.usage.add(held.queue, -1, -held.size)
        return held
