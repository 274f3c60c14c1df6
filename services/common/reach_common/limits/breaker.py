"""The circuit breaker, as the governor runs it for the fleet and a router for itself. It does no I/O."""

from collections import deque
from typing import Protocol

_BUCKETS = 30


class Rule(Protocol):
    @property
    def window_seconds(self) -> float: ...
    @property
    def failure_threshold(self) -> float: ...
    @property
    def min_calls(self) -> int: ...
    @property
    def open_seconds(self) -> float: ...


class Breaker:
    """While open, one probe may go per `open_seconds`. A probe that never reports thus cannot make it stick."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.open = False
        self.probe_at = 0.0
        self._buckets: deque[tuple[float, int, int]] = deque()
        self._calls = self._failures = 0

    def record(self, successes: int, failures: int, now: float) -> bool:
        """Whether these outcomes opened it."""
        if self.open:
            return False
        rule, buckets = self.rule, self._buckets
        while buckets and buckets[0][0] <= now - rule.window_seconds:
            _, calls, failed = buckets.popleft()
            self._calls -= calls
            self._failures -= failed
        start, calls, failed = now, 0, 0
        if buckets and now - buckets[-1][0] < rule.window_seconds / _BUCKETS:
            start, calls, failed = buckets.pop()
        buckets.append((start, calls + successes + failures, failed + failures))
        self._calls += successes + failures
        self._failures += failures
        if self._calls > rule.min_calls and self._failures > rule.failure_threshold * self._calls:
            self.hold_open(now + rule.open_seconds)
        return self.open

    def hold_open(self, until: float) -> None:
        self.open, self.probe_at = True, until

    def close(self) -> None:
        self.open = False
        self._buckets.clear()
        self._calls = self._failures = 0

    def take_probe(self, now: float) -> bool:
        if not self.open or now < self.probe_at:
            return False
        self.probe_at = now + self.rule.open_seconds
        return True

    def probed(self, healthy: bool | None, now: float) -> None:
        """None means that the probe showed nothing, so another may follow at once."""
        if not self.open:
            return
        if healthy:
            self.close()
        else:
            self.probe_at = now if healthy is None else now + self.rule.open_seconds
