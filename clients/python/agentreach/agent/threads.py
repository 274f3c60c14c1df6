"""The threads that run blocking handlers."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any


class Pool:
    """A call takes `free` before it runs, so it is always known whether a waiting call has started."""

    def __init__(self, size: int) -> None:
        self.free = asyncio.Semaphore(size)
        self.executor = ThreadPoolExecutor(size, thread_name_prefix="agentreach-handler")

    async def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Releases `free` when the function returns, since a cancellation does not stop a thread."""
        running = asyncio.get_running_loop().run_in_executor(self.executor, copy_context().run, function, *arguments)
        running.add_done_callback(self._release)
        return await asyncio.shield(running)

    def _release(self, _: object) -> None:
        self.free.release()


class Threads:
    """A pool for each length of call path. So no handler waits for a thread that its own callers hold."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._pools: dict[int, Pool] = {}

    def at(self, depth: int) -> Pool:
        if depth not in self._pools:
            self._pools[depth] = Pool(self._size)
        return self._pools[depth]

    def close(self) -> None:
        for pool in self._pools.values():
            pool.executor.shutdown(wait=False)
