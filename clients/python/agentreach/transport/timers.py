"""Timers cheap enough to give one to every call: those due in the same tick share a loop timer."""

import asyncio
import sys
from collections.abc import Callable
from time import monotonic
from typing import Protocol

# Catch `asyncio.TimeoutError`, which before Python 3.11 is not the built-in one.
if sys.version_info >= (3, 11):
    from asyncio import timeout as timeout
else:
    from async_timeout import timeout as timeout

_TICKS_PER_SECOND = 200


class Timer(Protocol):
    tick: int
    """Owned by TimerWheel. Starts at 0, which means that no timer is set."""

    def on_timeout(self) -> None: ...


class TimerWheel:
    """Each object has at most one timer, which fires a few milliseconds late and never early."""

    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self._clock = clock
        self._ticks: dict[int, tuple[dict[Timer, None], asyncio.TimerHandle]] = {}

    def set(self, timer: Timer, when: float) -> None:
        tick = int(when * _TICKS_PER_SECOND) + 1
        if tick == timer.tick:
            return
        if timer.tick:
            self.clear(timer)
        timer.tick = tick
        if tick in self._ticks:
            self._ticks[tick][0][timer] = None
        else:
            # The loop's clock counts whole milliseconds.
            delay = tick / _TICKS_PER_SECOND - self._clock() + 0.002
            self._ticks[tick] = ({timer: None}, asyncio.get_running_loop().call_later(delay, self._fire, tick))

    def clear(self, timer: Timer) -> None:
        if tick := timer.tick:
            timer.tick = 0
            timers, handle = self._ticks[tick]
            del timers[timer]
            if not timers:
                handle.cancel()
                del self._ticks[tick]

    def _fire(self, tick: int) -> None:
        # One object's timeout may clear the timer of another, or set a new one.
        while tick in self._ticks:
            timer = next(iter(self._ticks[tick][0]))
            self.clear(timer)
            try:
                timer.on_timeout()
            except Exception as error:
                asyncio.get_running_loop().call_exception_handler({"message": "a timer failed", "exception": error})
