"""Runs an agent as a program's main work, until a signal asks it to stop."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Coroutine
from typing import Any

from agentreach.client import loops

_STOPPING = (signal.SIGTERM, signal.SIGINT)
_replaced: dict[int, Any] = {}


def run_until_signal(work: Coroutine[Any, Any, None]) -> None:
    """The first signal cancels `work`, and a second ends the process."""
    loop = loops.new()
    main = loop.create_task(work)

    def stop(*_: object) -> None:
        for number in _STOPPING:
            signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(main.cancel)

    # Not the loop's own handlers: those hear of signals through a descriptor that forked children share.
    _replaced.update({number: signal.signal(number, stop) for number in _STOPPING})
    asyncio.set_event_loop(loop)
    try:
        with contextlib.suppress(asyncio.CancelledError):
            loop.run_until_complete(main)
    finally:
        loop.run_until_complete(_cancel_the_rest())
        asyncio.set_event_loop(None)
        loop.close()
        _restore()


async def _cancel_the_rest() -> None:
    rest = asyncio.all_tasks() - {asyncio.current_task()}
    for task in rest:
        task.cancel()
    await asyncio.gather(*rest, return_exceptions=True)
    await asyncio.get_running_loop().shutdown_asyncgens()


def _restore() -> None:
    while _replaced:
        number, handler = _replaced.popitem()
        signal.signal(number, handler or signal.SIG_DFL)


if hasattr(os, "register_at_fork"):
    # A handler's child processes must die of SIGTERM, as a multiprocessing.Pool expects.
    os.register_at_fork(after_in_child=_restore)
