"""A Fake's tasks. Each is a call that starts at once, and whose events are kept in memory."""

import asyncio
import secrets

from agentreach.client import loops
from agentreach.client.routers import Routers
from agentreach.errors import ReachError
from agentreach.transport.framing import CHUNK_OVERHEAD
from agentreach.v1 import tasks_pb2 as wire
from agentreach.v1.envelope_pb2 import Envelope
from agentreach.v1.frame_pb2 import STATE_COMPLETED, STATE_FAILED, STATE_PROCESSING, Data, End, Progress

# A task may be awaited on another thread's loop.
_POLL_SECONDS = 0.001


class FakeTasks:
    def __init__(self) -> None:
        self._running: dict[str, _Running] = {}

    def start(self, routers: Routers, envelope: Envelope, payload: bytes) -> str:
        task = _Running(routers, envelope, payload)
        self._running[task.record.id] = task
        return task.record.id

    def ask(self, task_id: str, *, cancel: bool) -> wire.GetTaskResponse:
        task = self._find(task_id)
        if cancel:
            loops.run_on(task.loop, task.on_lost, ReachError("CANCELLED", "the task was cancelled"), True)
        return wire.GetTaskResponse(task=task.record)

    async def wait(self, task_id: str, after: int | None = None) -> wire.TaskNews:
        task = self._find(task_id)
        while task.record.state == STATE_PROCESSING and (after is None or len(task.events) <= after):
            await asyncio.sleep(_POLL_SECONDS)
        ended = None if task.record.state == STATE_PROCESSING else task.record
        return wire.TaskNews(events=task.events[after:], task=ended)

    def _find(self, task_id: str) -> "_Running":
        if task_id not in self._running:
            raise ReachError("NOT_FOUND", f"there is no task {task_id!r}")
        return self._running[task_id]


class _Running:
    def __init__(self, routers: Routers, envelope: Envelope, payload: bytes) -> None:
        capability = envelope.header.target_capability
        self.record = wire.Task(id=secrets.token_hex(16), state=STATE_PROCESSING, capability=capability)
        self.events: list[wire.Event] = []
        self.loop = asyncio.get_running_loop()
        envelope.payload = b""
        self._link = routers.pick()
        self._id, _ = self._link.open(self, envelope.SerializeToString(), payload)

    def on_data(self, data: Data, payload: bytes) -> None:
        chunk = self.record.chunks.add(payload=payload, content_type=data.content_type)
        self.events.append(wire.Event(id=len(self.events) + 1, data=chunk))
        self._link.credit(self._id, len(payload) + CHUNK_OVERHEAD)

    def on_progress(self, progress: Progress) -> None:
        self.events.append(wire.Event(id=len(self.events) + 1, progress=progress))

    def on_end(self, end: End, payload: bytes) -> None:
        self.record.end.CopyFrom(end)
        self.record.end.payload = payload
        self.record.state = STATE_FAILED if end.HasField("error") else STATE_COMPLETED

    def on_lost(self, error: ReachError, sent: bool) -> None:
        if self.record.state == STATE_PROCESSING:
            self._link.cancel(self._id)
            self.on_end(End(error=error.to_proto()), b"")
