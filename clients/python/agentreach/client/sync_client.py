"""The blocking client: the asyncio one, run on a background loop."""

import asyncio
import inspect
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from typing_extensions import Self, Unpack

from agentreach.client import loops
from agentreach.client.async_client import Client
from agentreach.client.calls import Stream
from agentreach.client.options import CallOptions
from agentreach.client.tasks import Task
from agentreach.errors import ApprovalPending
from agentreach.transport import preconditions
from agentreach.transport.context import Addresses
from agentreach.transport.tls import Tls
from agentreach.transport.tokens import Given
from agentreach.v1.reach_pb2 import RouteResponse
from agentreach.wire.replies import Progress, Reply

if TYPE_CHECKING:
    from agentreach.client.catalog import Capability
    from agentreach.client.tools import SyncTool, ToolOptions

T = TypeVar("T")


def wait_on(loop: asyncio.AbstractEventLoop, work: Awaitable[T]) -> T:
    """Blocks this thread until `work` is done on `loop`. An interrupt cancels the work."""

    async def run() -> T:
        return await work

    preconditions.check()
    if asyncio._get_running_loop() is loop:
        if inspect.iscoroutine(work):
            work.close()
        raise RuntimeError(
            "a blocking call here would freeze the event loop that it needs: in async code, await a Client or `ctx`. "
            "A decorator on an async handler must use functools.wraps"
        )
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
        wait_on(loops.background(), self._client.close())

    def call(self, capability: str | None = None, payload: Any = None, **options: Unpack[CallOptions]) -> Reply:
        return wait_on(loops.background(), self._client.call(capability, payload, **options))

    def stream(self, capability: str | None = None, payload: Any = None, **options: Unpack[CallOptions]) -> SyncStream:
        return SyncStream(self._client.stream(capability, payload, **options), loops.background())

    def submit(
        self,
        capability: str | None = None,
        payload: Any = None,
        *,
        callback: str | None = None,
        **options: Unpack[CallOptions],
    ) -> SyncTask:
        loop = loops.background()
        return SyncTask(wait_on(loop, self._client.submit(capability, payload, callback=callback, **options)), loop)

    def task(self, id: str) -> SyncTask:
        return SyncTask(self._client.task(id), loops.background())

    def signing_secret(self) -> str:
        return wait_on(loops.background(), self._client.signing_secret())

    def route(self, capability: str | None = None, **options: Unpack[CallOptions]) -> RouteResponse:
        return wait_on(loops.background(), self._client.route(capability, **options))

    def capabilities(self, *patterns: str) -> "list[Capability]":
        return wait_on(loops.background(), self._client.capabilities(*patterns))

    def tools(self, *patterns: str, **options: "Unpack[ToolOptions]") -> "list[SyncTool]":
        from agentreach.client import tools

        return wait_on(loops.background(), tools.offer_sync(self._client, patterns, **options))
