"""How long to wait before a retry, and whether it is affordable. It does no I/O."""

from collections.abc import Callable, Sequence

from reach_common.limits.bucket import Bucket

_SHARE_OF_TRAFFIC = 0.2
_FLOOR_PER_SECOND = 10
# Quiet hours must not save up for a storm.
_MAX_SAVED = 100


def pause(backoff_ms: Sequence[float], retry: int, draw: Callable[[], float]) -> float:
    """Seconds before the retry with this number, counting from 0, give or take a quarter."""
    return backoff_ms[min(retry, len(backoff_ms) - 1)] / 1000 * (0.75 + draw() / 2)


class RetryBudget:
    """One capability's budget at one router.

    Each router earns from its own traffic and has an equal part of the floor, so the fleet's budget
    holds without a word to the governor.
    """

    __slots__ = ("_calls_counted", "_floor", "_saved", "calls")

    def __init__(self) -> None:
        self.calls = self._calls_counted = 0
        self._saved = 0.0
        self._floor: Bucket | None = None

    def spend(self, routers: int, now: float) -> bool:
        self._saved = min(_MAX_SAVED, self._saved + (self.calls - self._calls_counted) * _SHARE_OF_TRAFFIC)
        self._calls_counted = self.calls
        if self._saved >= 1:
            self._saved -= 1
            return True
        rate = _FLOOR_PER_SECOND / routers
        if self._floor is None:
            self._floor = Bucket(rate, max(1, rate), now)
        self._floor.resize(rate, max(1, rate), now)
        return bool(self._floor.take(1, now))
