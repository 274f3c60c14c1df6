"""The blocking client: the asyncio one, run on a background loop."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, Self, TypeVar, Unpack

from agentreach.client import forks
from agentreach.client.async_client import Client
from agentreach.client.calls import Stream
from agentreach.client.options import CallOptions
from agentreach.client.tasks import Task
from agentreach.errors import ApprovalPending
from agentreach.transport.context import Addresses
from agentreach.transport.tls import Tls
from agentreach.transport.tokens import Given
from agentreach.v1.reach_pb2 import RouteResponse
from agentreach.wire.replies import Progress, Reply

T = TypeVar("T")

_starting = threading.Lock()
_background: tuple[asyncio.AbstractEventLoop, int] | None = None


def _background_loop() -> asyncio.AbstractEventLoop:
    """One loop serves every SyncClient, since gRPC wakes all of a process's loops for each event."""
    import uvloop  # Agents import this module too, and may never need the loop.

    global _background
    with _starting:
        if _background is None:
            _background = uvloop.new_event_loop(), forks.generation
            threading.Thread(target=_background[0].run_forever, name="agentreach", daemon=True).start()
    forks.check(_background[1])
    return _background[0]


def wait_on(loop: asyncio.AbstractEventLoop, work: Awaitable[T]) -> T:
    """Blocks this thread until `work` is done on `loop`. An interrupt cancels the work."""

    async def run() -> T:
        return await work

    future = asyncio.run_coroutine_threadsafe(run(), loop)
    try:
        return future.result()
    except ApprovalPending as pending:
        pending.task = SyncTask(pending.task, loop)
        raise
    finally:
        future.cancel()


class SyncStream:
    """A Stream for a plain `for` loop."""

    def __init__(self, stream: Stream, loop: asyncio.AbstractEventLoop) -> None:
        self._stream = stream
        self._loop = loop

    @property
    def reply(self) -> Reply | None:
        return self._stream.reply

    def __iter__(self) -> Iterator[Any]:
        return _iterate(self._loop, aiter(self._stream))


class SyncTask:
    """A Task without `await`."""

    def __init__(self, task: Task, loop: asyncio.AbstractEventLoop) -> None:
        self._task = task
        self._loop = loop
        self.id = task.id

    @property
    def last_event_id(self) -> int:
        return self._task.last_event_id

    def result(self) -> Reply:
        return wait_on(self._loop, self._task.result())

    def status(self) -> dict[str, Any]:
        return wait_on(self._loop, self._task.status())

    def cancel(self) -> None:
        wait_on(self._loop, self._task.cancel())

    def events(self, after: int | None = None) -> Iterator[Any]:
        return _iterate(self._loop, self._task.events(after))

    def stream(
        self, after: int | None = None, *, on_progress: Callable[[Progress], None] | None = None
    ) -> Iterator[Any]:
        return _iterate(self._loop, self._task.stream(after, on_progress=on_progress))


def _iterate(loop: asyncio.AbstractEventLoop, items: AsyncIterator[Any]) -> Iterator[Any]:
    done = object()

    # Started on the loop, the generator is also closed there when it is dropped.
    async def step() -> Any:
        return await anext(items, done)

    while (item := wait_on(loop, step())) is not done:
        yield item


class SyncClient:
    """Client's methods without `await`. One may be shared by many threads."""

    def __init__(
        self,
        routers: Addresses | None = None,
        *,
        token: Given | None = None,
        context: str | os.PathLike[str] | None = None,
        tls: Tls | None = None,
    ) -> None:
        self._client = Client(routers, token=token, context=context, tls=tls)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        wait_on(_background_loop(), self._client.close())

    def call(self, capability: str | None = None, payload: Any = None, **options: Unpack[CallOptions]) -> Reply:
        return wait_on(_background_loop(), self._client.call(capability, payload, **options))

    def stream(self, capability: str | None = None, payload: Any = None, **options: Unpack[CallOptions]) -> SyncStream:
        return SyncStream(self._client.stream(capability, payload, **options), _background_loop())

    def submit(
        self,
        capability: str | None = None,
        payload: Any = None,
        *,
        callback: str | None = None,
        **options: Unpack[CallOptions],
    ) -> SyncTask:
        loop = _background_loop()
        return SyncTask(wait_on(loop, self._client.submit(capability, payload, callback=callback, **options)), loop)

    def task(self, id: str) -> SyncTask:
        return SyncTask(self._client.task(id), _background_loop())

    def signing_secret(self) -> str:
        return wait_on(_background_loop(), self._client.signing_secret())

    def route(self, capability: str | None = None, **options: Unpack[CallOptions]) -> RouteResponse:
        return wait_on(_background_loop(), self._client.route(capability, **options))
