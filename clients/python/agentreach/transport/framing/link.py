"""What both ends of a stream do alike: write batches, and put sliced payloads together again."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable

from agentreach.transport.framing import STEP_BYTES, slices
from agentreach.transport.framing.outbox import Batch, Outbox
from agentreach.v1.frame_pb2 import Frame
from agentreach.wire.payloads import MAX_PAYLOAD

FRAMES_PER_TURN = 64
_GATHERING_TURNS = 8
_ENOUGH_BYTES = 32 * 1024
# Smaller slices are joined as they come, since each would take many times its size.
_CRUMB_BYTES = 1024


class FramedLink(ABC):
    def __init__(self, *, framed: bool) -> None:
        self.outbox = Outbox(self._wake_writer, slicing=framed)
        self._loop = asyncio.get_running_loop()
        self._idle: asyncio.Future[None] | None = None
        self._head: Frame | None = None
        self._slices: list[bytes | memoryview] = []
        self._missing = 0
        self._batches = self._in_write = 0

    @property
    def held_bytes(self) -> int:
        """What waits for the peer to read it, or to send the rest of it."""
        return self.outbox.backlog + self._in_write + (self._head.sliced_size if self._head is not None else 0)

    @property
    def writing(self) -> int | None:
        """The number of the batch that the transport has yet to take."""
        return self._batches if self._in_write else None

    @property
    def arriving(self) -> tuple[int, int] | None:
        """The call whose payload is arriving in slices, and how many steps it lacks."""
        return None if self._head is None else (self._head.id, self._missing // STEP_BYTES)

    @abstractmethod
    def _received(self, frame: Frame, kind: str | None, payload: bytes | None) -> None:
        """`payload` is given where it came in slices; otherwise it is in the frame."""

    @abstractmethod
    def _oversized(self, call_id: int) -> None: ...

    @abstractmethod
    def _finished(self) -> bool:
        """Whether nothing more will be written, once the outbox is empty."""

    def _written(self, batch: Batch) -> None:  # noqa: B027
        """Called when the transport has taken the batch."""

    def _wake_writer(self) -> None:
        idle, self._idle = self._idle, None
        if idle is not None and not idle.done():
            idle.set_result(None)

    async def _write_all(self, write: Callable[[bytes], Awaitable[None]]) -> None:
        outbox, turns = self.outbox, 0
        while True:
            if outbox.backlog:
                batch, message = outbox.take()
                self._batches, self._in_write = self._batches + 1, len(message)
                await write(message)
                self._in_write = 0
                self._written(batch)
                turns = min(len(batch.frames) // 2, _GATHERING_TURNS)
                del batch, message
            elif self._finished():
                return
            else:
                self._idle = self._loop.create_future()
                await self._idle
                # A message costs as much as ten calls, so a busy link lets what has already arrived join it.
                for _ in range(turns):
                    if outbox.backlog >= _ENOUGH_BYTES:
                        break
                    await asyncio.sleep(0)

    async def _receive(self, message: bytes) -> None:
        if self._head is not None and (piece := slices.alone_in(message, self._head.id)):
            return self._add_slice(self._head.id, piece)
        frames = Batch.FromString(message).frames
        if len(message) > MAX_PAYLOAD:
            for frame in frames:
                if len(frame.data.payload or frame.end.payload) > MAX_PAYLOAD:
                    frame.sliced_size = MAX_PAYLOAD + 1  # It is refused in its turn, like one that is announced.
        for start in range(0, len(frames), FRAMES_PER_TURN):
            if start:
                # What the first frames caused goes on its way, so that the next process works beside this one.
                await asyncio.sleep(0)
            self._receive_frames(frames[start : start + FRAMES_PER_TURN])
        return None

    def _receive_frames(self, frames: list[Frame]) -> None:
        received = self._received
        for frame in frames:
            kind = frame.WhichOneof("kind")
            if kind == "slice":
                self._add_slice(frame.id, frame.slice)
            elif frame.sliced_size:
                self._expect_slices(frame)
            else:
                received(frame, kind, None)

    def _expect_slices(self, frame: Frame) -> None:
        self._head, self._slices, self._missing = None, [], frame.sliced_size
        if self._missing > MAX_PAYLOAD:
            self._oversized(frame.id)
        else:
            self._head = frame
            slices.keep_freed_memory()

    def _add_slice(self, call_id: int, piece: bytes | memoryview) -> None:
        head = self._head
        if head is None or head.id != call_id or not piece:
            return
        if self._slices and len(self._slices[-1]) + len(piece) < _CRUMB_BYTES:
            self._slices[-1] = b"".join((self._slices[-1], piece))
        else:
            self._slices.append(piece)
        self._missing -= len(piece)
        if self._missing < 0 and head.sliced_size - self._missing > MAX_PAYLOAD:
            self._head, self._slices = None, []
            self._oversized(head.id)
        elif self._missing <= 0:
            payload = b"".join(self._slices)
            self._head, self._slices = None, []
            self._received(head, head.WhichOneof("kind"), payload)

    def _drop(self, call_id: int) -> bool:
        """Frees what a cancelled call has half sent or half received, and says whether any was unsent."""
        if self._head is not None and self._head.id == call_id:
            self._head, self._slices = None, []
        return self.outbox.drop(call_id)
