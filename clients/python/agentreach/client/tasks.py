"""A durable call, as its caller holds it."""

import hashlib
from collections.abc import AsyncIterator, Callable, Generator
from dataclasses import dataclass
from typing import Any, NamedTuple

from agentreach.client.routers import Routers
from agentreach.client.task_watch import RPC_SECONDS
from agentreach.errors import ReachError
from agentreach.v1 import tasks_pb2 as wire
from agentreach.v1.frame_pb2 import Data, End
from agentreach.v1.tasks_pb2_grpc import TasksStub
from agentreach.wire.replies import Progress, Reply, decode_reply, outcome_of


@dataclass(frozen=True, slots=True)
class Restart:
    """The task began again. The chunks before this are no part of its reply."""

    reason: str


class TaskRestarted(ReachError):
    """The task began again, and the chunks read so far are not how its reply begins.

    The task has not failed. Drop those chunks, and call `stream()` again for the new ones.
    """


class _Chunks(NamedTuple):
    """Tells one sequence of chunks from another, in constant space."""

    length: int = 0
    digest: bytes = b""

    def plus(self, chunk: Data) -> "_Chunks":
        digest = hashlib.sha256(b"%b%b\n" % (self.digest, chunk.content_type.encode()))
        digest.update(chunk.payload)
        return _Chunks(self.length + 1, digest.digest())


class Task:
    """`await task` gives the Reply or raises ReachError, waiting out any outage on the way.

    The task goes on whether or not anyone waits; `Client.task(id)` finds it again, in any process.
    """

    def __init__(self, routers: Routers, id: str) -> None:
        self._routers = routers
        self.id = id
        self.last_event_id = 0
        """Of the last event that `events` or `stream` has passed on."""
        # The chunks that the reader had had when `last_event_id` was this, if they are known.
        self._had: tuple[int, _Chunks | None] = 0, _Chunks()

    def __repr__(self) -> str:
        return f"Task({self.id!r})"

    def __await__(self) -> Generator[Any, None, Reply]:
        return self.result().__await__()

    async def result(self) -> Reply:
        return _reply((await self._routers.task_watch.wait(self.id)).task)

    async def status(self) -> dict[str, Any]:
        """The task as `GET /v1/tasks/{id}` shows it, with `state`, `payload` and `error`."""
        from agentreach.wire.listings import task_document  # Nothing else of a caller's needs protobuf's JSON.

        return task_document((await self._ask("GetTask", wire.GetTaskRequest(id=self.id))).task)

    async def cancel(self) -> None:
        await self._ask("CancelTask", wire.CancelTaskRequest(id=self.id))

    async def events(self, after: int | None = None) -> AsyncIterator[Any]:
        """Its chunks, a Progress for each report, and a Restart if it begins again. A failure raises at the end.

        There is no gap and no repeat. It starts after the event with this id, by default `last_event_id`.
        """
        had = self._start(after)
        async for event in self._read():
            if isinstance(event, End):
                if not event.streamed:
                    yield _decoded(event)
            elif event.HasField("data"):
                had = self._pass(event.id, had and had.plus(event.data))
                yield _decoded(event.data)
            elif event.HasField("restart"):
                had = self._pass(event.id, _Chunks())
                yield Restart(event.restart.reason)
            else:
                self._pass(event.id, had)
                yield Progress.from_proto(event.progress)

    async def stream(
        self, after: int | None = None, *, on_progress: Callable[[Progress], None] | None = None
    ) -> AsyncIterator[Any]:
        """The chunks of `events`, each once. A reply that is not streamed is one chunk.

        If the task begins again, the chunks that it repeats are skipped. If it sends others, TaskRestarted is raised.
        """
        had, restart, repeated = self._start(after), None, _Chunks()
        async for event in self._read():
            if isinstance(event, End):
                if restart is not None:
                    raise self._restarted(restart)
                if not event.streamed:
                    yield _decoded(event)
            elif event.HasField("restart"):
                restart, repeated = event, _Chunks()
            elif restart is not None:
                repeated = repeated.plus(event.data) if event.HasField("data") else repeated
            elif event.HasField("data"):
                had = self._pass(event.id, had and had.plus(event.data))
                yield _decoded(event.data)
            else:
                self._pass(event.id, had)
                if on_progress is not None:
                    on_progress(Progress.from_proto(event.progress))
            if restart is not None and (had is None or repeated.length == had.length):
                if repeated != had:
                    raise self._restarted(restart)
                restart = None

    def _start(self, after: int | None) -> _Chunks | None:
        """What the reader has had so far. That is not known of one who has read elsewhere."""
        after = self.last_event_id if after is None else after
        return self._pass(after, _Chunks() if not after else self._had[1] if after == self._had[0] else None)

    def _pass(self, event_id: int, had: _Chunks | None) -> _Chunks | None:
        self.last_event_id, self._had = event_id, (event_id, had)
        return had

    def _restarted(self, restart: wire.Event) -> TaskRestarted:
        self._pass(restart.id, _Chunks())
        advice = "drop the chunks read so far, and call stream() again"
        return TaskRestarted("RESTARTED", f"task {self.id} began again ({restart.restart.reason}); {advice}")

    async def _read(self) -> AsyncIterator[wire.Event | End]:
        """The events after `last_event_id`, and then the end of a task that has succeeded."""
        after = self.last_event_id
        while True:
            news = await self._routers.task_watch.wait(self.id, after)
            for event in news.events:
                after = event.id
                yield event
            if news.HasField("task"):
                _reply(news.task)
                yield news.task.end
                return

    async def _ask(self, method: str, request: object) -> Any:
        async with self._routers.task_requests:
            return await self._routers.rpc(TasksStub, method, request, RPC_SECONDS)


def _decoded(content: Data | End) -> Any:
    return decode_reply(content.payload, content.content_type)


def _reply(task: wire.Task) -> Reply:
    outcome = outcome_of(task.end, task.end.payload)
    if isinstance(outcome, ReachError):
        raise outcome
    if task.end.streamed:
        outcome.payload = [_decoded(chunk) for chunk in task.chunks]
    return outcome
