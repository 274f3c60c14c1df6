"""Timers cheap enough to give one to every call: alarms due in the same tick share a loop timer."""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Protocol

_TICKS_PER_SECOND = 200


class Sleeper(Protocol):
    tick: int
    """Owned by Alarms. Starts at 0, which means that no alarm is set."""

    def wake(self) -> None: ...


class Alarms:
    """Each sleeper has at most one alarm, which rings a few milliseconds late and never early."""

    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self._clock = clock
        self._ticks: dict[int, tuple[dict[Sleeper, None], asyncio.TimerHandle]] = {}

    def set(self, sleeper: Sleeper, when: float) -> None:
        tick = int(when * _TICKS_PER_SECOND) + 1
        if tick == sleeper.tick:
            return
        if sleeper.tick:
            self.clear(sleeper)
        sleeper.tick = tick
        if tick in self._ticks:
            self._ticks[tick][0][sleeper] = None
        else:
            # The loop's clock counts whole milliseconds.
            delay = tick / _TICKS_PER_SECOND - self._clock() + 0.002
            self._ticks[tick] = ({sleeper: None}, asyncio.get_running_loop().call_later(delay, self._ring, tick))

    def clear(self, sleeper: Sleeper) -> None:
        if tick := sleeper.tick:
            sleeper.tick = 0
            sleepers, timer = self._ticks[tick]
            del sleepers[sleeper]
            if not sleepers:
                timer.cancel()
                del self._ticks[tick]

    def _ring(self, tick: int) -> None:
        # One sleeper's waking may clear the alarm of another, or set a new one.
        while tick in self._ticks:
            sleeper = next(iter(self._ticks[tick][0]))
            self.clear(sleeper)
            try:
                sleeper.wake()
            except Exception as error:
                asyncio.get_running_loop().call_exception_handler({"message": "a timer failed", "exception": error})
