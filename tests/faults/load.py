"""Offers calls: at a steady rate whatever becomes of them, or from a fixed number of callers."""

import asyncio
import contextlib
import math
import random
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from time import monotonic

from tests.faults.callers import Callers
from tests.faults.history import Call, History, Order

_TICK_SECONDS = 0.01
# After a stall, no more than this much of the missed load is made up for.
_CATCH_UP_SECONDS = 0.25
# The same for a rate that this process may be too slow for. It also relays all links, so each turn of its loop is
# a delay on all of them, and a longer turn would bring more calls into the next.
_BUSY_CATCH_UP_SECONDS = 0.02
_OVERDUE_SECONDS = 10


class Load:
    def __init__(self, callers: Callers, history: History, seed: int) -> None:
        self._callers = callers
        self._history = history
        self._random = random.Random(seed)
        self._open: dict[asyncio.Task[None], Call] = {}

    async def call(self, order: Order) -> Call:
        task = self._start(order)
        call = self._open[task]
        await asyncio.wait([task], timeout=order.timeout + _OVERDUE_SECONDS)
        return call

    def start(self, orders: Iterable[Order]) -> list[Call]:
        """Sends them all now, and waits for none."""
        return [self._open[self._start(order)] for order in orders]

    def up_to(self, mix: Mapping[Order, float], rate: float) -> contextlib.AbstractAsyncContextManager[None]:
        """Like `steady`, but it offers less while this process itself cannot keep up."""
        return self.steady(mix, rate, catch_up=_BUSY_CATCH_UP_SECONDS)

    @contextlib.asynccontextmanager
    async def steady(
        self, mix: Mapping[Order, float], rate: float, most_open: float = math.inf, catch_up: float = _CATCH_UP_SECONDS
    ) -> AsyncIterator[None]:
        """`mix` gives each order's weight. No call is added while more than `most_open` are open."""
        pacer = asyncio.create_task(self._pace(mix, rate, most_open, catch_up))
        try:
            yield
        finally:
            pacer.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await pacer

    @contextlib.asynccontextmanager
    async def looping(self, orders: Sequence[Order]) -> AsyncIterator[None]:
        """One caller for each order, who repeats it as soon as it has ended."""
        stopping = False

        async def repeat(order: Order) -> None:
            while not stopping:
                await self.call(order)

        loops = asyncio.gather(*map(repeat, orders))
        try:
            yield
        finally:
            stopping = True
            await loops

    async def finish(self) -> None:
        """Waits for the open calls. One that is long overdue is left without an ending."""
        if self._open:
            last_deadline = max(call.sent + call.order.timeout for call in self._open.values())
            await asyncio.wait(self._open, timeout=last_deadline + _OVERDUE_SECONDS - monotonic())
        for task in self._open:
            task.cancel()

    def _start(self, order: Order) -> asyncio.Task[None]:
        call = Call(len(self._history.calls), order, monotonic())
        self._history.calls.append(call)
        task = asyncio.create_task(self._callers.make(call))
        self._open[task] = call
        task.add_done_callback(self._open.pop)
        if order.twin is not None:
            self._start(order.twin)
        return task

    async def _pace(self, mix: Mapping[Order, float], rate: float, most_open: float, catch_up: float) -> None:
        orders, weights = list(mix), list(mix.values())
        due, before = 0.0, monotonic()
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            now = monotonic()
            self._history.stall = max(self._history.stall, now - before)
            count, due = divmod(due + rate * min(now - before, catch_up), 1)
            before = now
            for order in self._random.choices(orders, weights, k=int(count) if len(self._open) <= most_open else 0):
                self._start(order)
