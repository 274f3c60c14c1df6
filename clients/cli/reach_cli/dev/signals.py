"""Runs work that owns processes, so that a signal unwinds it and leaves none behind."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any


def run_until_signal(work: Coroutine[Any, Any, None]) -> int | None:
    """The signal that cancelled the work, if one did. A second Ctrl-C cancels its clean-up too."""
    received: list[int] = []

    async def run() -> None:
        task = asyncio.create_task(work)

        def cancel(number: int) -> None:
            if not received or number == signal.SIGINT:
                task.cancel()
            received.append(number)

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
            if not under_nohup:
                asyncio.get_running_loop().add_signal_handler(number, cancel, number)
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    asyncio.run(run())
    return received[0] if received else None
