"""The event loops that the SDK runs itself, and the ways from one thread to another's loop."""

import asyncio
import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any

from agentreach.transport import preconditions

_starting = threading.Lock()


def new() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


def background() -> asyncio.AbstractEventLoop:
    """One loop serves every SyncClient, since gRPC wakes all of a process's loops for each event."""
    preconditions.check()
    with _starting:
        return _started()


@functools.cache
def _started() -> asyncio.AbstractEventLoop:
    loop = new()
    threading.Thread(target=loop.run_forever, name="agentreach", daemon=True).start()
    return loop


def run_on(loop: asyncio.AbstractEventLoop, function: Callable[..., object], *arguments: Any) -> None:
    """At once if that is the running loop, and never if it has closed."""
    if asyncio._get_running_loop() is loop:
        function(*arguments)
    else:
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(function, *arguments)
