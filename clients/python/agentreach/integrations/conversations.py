"""What a served agent remembers of its conversations, within limits."""

import asyncio
import contextlib
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")


@dataclass(frozen=True)
class Memory:
    """The limits. Sizes are those of the messages as JSON."""

    conversations: int = 10_000
    history_bytes: int = 256 * 1024
    """Of one conversation. Its oldest turns go first, and its newest always stays."""
    total_bytes: int = 64 * 1024 * 1024
    idle_seconds: float = 3600


@dataclass(frozen=True)
class History:
    """A conversation's finished turns, in its framework's form."""

    content: Any = None
    size: int = 0


@dataclass(frozen=True)
class Question:
    """A run that waits for the caller. `state` is what its framework needs to resume it."""

    prompt: str
    payload: Any
    state: Any
    size: int


@dataclass(frozen=True)
class Conversation:
    history: History = History()
    question: Question | None = None

    @property
    def size(self) -> int:
        return self.history.size + (self.question.size if self.question else 0)


class Conversations:
    """Beyond a limit, those that were idle longest are forgotten."""

    def __init__(self, limits: Memory, clock: Callable[[], float] = monotonic) -> None:
        self._limits = limits
        self._clock = clock
        self._kept: OrderedDict[str, tuple[Conversation, float]] = OrderedDict()
        self._bytes = 0
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @contextlib.asynccontextmanager
    async def turn(self, key: str) -> AsyncIterator[Conversation]:
        """Takes the conversation out, once its earlier turns have ended. The turn must `keep` what is to stay."""
        lock = self._locks.setdefault(key, asyncio.Lock())
        async with lock:
            self._evict()
            yield self._take(key)

    def keep(self, key: str, conversation: Conversation) -> None:
        self._take(key)
        self._kept[key] = conversation, self._clock() + self._limits.idle_seconds
        self._bytes += conversation.size
        self._evict()

    def _take(self, key: str) -> Conversation:
        conversation, _ = self._kept.pop(key, (Conversation(), 0))
        self._bytes -= conversation.size
        return conversation

    def _evict(self) -> None:
        while self._kept:
            key, (_, expires_at) = next(iter(self._kept.items()))
            fits = len(self._kept) <= self._limits.conversations and self._bytes <= self._limits.total_bytes
            if fits and self._clock() < expires_at:
                return
            self._take(key)


def newest_turns(
    messages: Sequence[T], starts_turn: Callable[[T], bool], size_of: Callable[[T], int], limit: int
) -> tuple[list[T], int]:
    """Those that fit, and their size. Only whole turns go, since vendors refuse a tool's result without its call."""
    start, kept_size, size = len(messages), 0, 0
    for index in reversed(range(len(messages))):
        size += size_of(messages[index])
        if size > limit and start < len(messages):
            break
        if index == 0 or starts_turn(messages[index]):
            start, kept_size = index, size
    return list(messages[start:]), kept_size
