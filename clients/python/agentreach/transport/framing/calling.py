"""The end of a stream that opens calls: a caller towards a router, or a router towards an agent."""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable
from typing import Protocol

import grpc
from google.protobuf.message import DecodeError

from agentreach.errors import ReachError
from agentreach.transport.framing import MAX_BACKLOG
from agentreach.transport.framing.link import FramedLink
from agentreach.transport.framing.streams import BROKEN, Stream
from agentreach.v1.envelope_pb2 import Envelope
from agentreach.v1.frame_pb2 import RAN_YES, Data, End, Frame, Progress
from agentreach.wire.payloads import too_large


class Listener(Protocol):
    """Hears one call: any chunks and progress, then exactly one of `on_end` and `on_lost`.

    It hears nothing after a cancel. It must not keep the messages, each of which pins its whole batch.
    """

    def on_data(self, data: Data, payload: bytes) -> None: ...

    def on_progress(self, progress: Progress) -> None: ...

    def on_end(self, end: End, payload: bytes) -> None: ...

    def on_lost(self, error: ReachError, sent: bool) -> None:
        """The stream broke. If `sent` is false, the peer cannot have run the call."""


class CallingLink(FramedLink):
    """One connection with one stream. It is never reused: after a break, make another."""

    def __init__(self, connect: Callable[[], Awaitable[Stream]], peer: str) -> None:
        super().__init__(framed=True)
        self.established = False
        # False from a go-away, a close or a break.
        self.usable = True
        # For whoever chooses among links.
        self.picked_at = 0
        self._peer = peer
        # Hears when the link stops being usable.
        self.on_retired: Callable[[], None] | None = None
        self._listeners: dict[int, Listener] = {}
        self._last_id = 0
        self._last_accepted = math.inf
        self._settled = asyncio.Event()
        self.task = self._loop.create_task(self._run(connect))

    @property
    def load(self) -> int:
        return len(self._listeners)

    async def connected(self) -> bool:
        await self._settled.wait()
        return self.established and self.usable

    def open(self, listener: Listener, head: bytes, payload: bytes) -> tuple[int, Envelope]:
        """`head` is a serialised envelope without its payload. The copy returned may be changed at once."""
        self._last_id = call_id = self._last_id + 1
        self._listeners[call_id] = listener
        envelope: Envelope = self.outbox.put(call_id, "open", payload, len(head))
        envelope.MergeFromString(head)
        return call_id, envelope

    def credit(self, call_id: int, size: int) -> None:
        if call_id in self._listeners:
            self.outbox.signal(call_id).credit = size

    def cancel(self, call_id: int, *, lost: bool = False) -> bool:
        """Whether the peer may have got the call. If not, it never will."""
        if self._listeners.pop(call_id, None) is None:
            return True
        self._wake_writer()
        if self._drop(call_id) or self.outbox.recall_open(call_id):
            return False
        self.outbox.signal(call_id).cancel.lost = lost
        return True

    def retire(self) -> None:
        """Takes no more calls, and closes once the open ones have ended."""
        was_usable, self.usable = self.usable, False
        self._wake_writer()
        if was_usable and self.on_retired is not None:
            self.on_retired()

    def ask_to_leave(self) -> None:
        self.outbox.signal(0).go_away.SetInParent()

    async def close(self) -> None:
        # A task that is cancelled before its first step would tell no listener.
        await asyncio.sleep(0)
        self.task.cancel()
        await asyncio.wait([self.task])

    def _finished(self) -> bool:
        return not self.usable and not self._listeners

    def _received(self, frame: Frame, kind: str | None, payload: bytes | None) -> None:
        if kind == "end":
            if listener := self._listeners.pop(frame.id, None):
                end = frame.end
                listener.on_end(end, payload or end.payload)
                if not self.usable:
                    self._wake_writer()
        elif kind == "go_away":
            self._last_accepted = frame.go_away.last_id
            self.retire()
        elif listener := self._listeners.get(frame.id):
            if kind == "data":
                data = frame.data
                listener.on_data(data, payload or data.payload)
            elif kind == "progress":
                listener.on_progress(frame.progress)

    def _oversized(self, call_id: int) -> None:
        if listener := self._listeners.get(call_id):
            self.cancel(call_id)
            listener.on_end(End(error=too_large("the reply").to_proto(), ran=RAN_YES), b"")

    async def _run(self, connect: Callable[[], Awaitable[Stream]]) -> None:
        error, stream = ReachError("UNAVAILABLE", f"the stream to {self._peer} was closed"), None
        try:
            stream = await connect()
            await self._converse(stream)
        except ReachError as refusal:
            error = refusal
        except grpc.RpcError as failure:
            error = ReachError.from_rpc(failure, self._peer)
        except BROKEN:
            pass
        except DecodeError:
            error = ReachError("UNAVAILABLE", f"{self._peer} sent a message that is no batch of frames")
        finally:
            self._break(error)
            if stream is not None:
                await stream.close()

    async def _converse(self, stream: Stream) -> None:
        self.established = True
        self._settled.set()
        writer, read = self._loop.create_task(self._write_until_finished(stream)), stream.read
        try:
            while isinstance(message := await read(), bytes):
                await self._receive(message)
                del message
                if self.outbox.backlog > MAX_BACKLOG:
                    # A peer that ends calls without reading them would leave their payloads here.
                    self.outbox.keep_only(self._listeners)
        finally:
            writer.cancel()

    async def _write_until_finished(self, stream: Stream) -> None:
        # The reader reports a broken stream.
        with contextlib.suppress(*BROKEN):
            await self._write_all(stream.write)
            await stream.done_writing()

    def _break(self, error: ReachError) -> None:
        self.retire()
        self._settled.set()
        unsent = self.outbox.unsent_opens()
        while self._listeners:
            call_id, listener = self._listeners.popitem()
            listener.on_lost(error, call_id not in unsent and call_id <= self._last_accepted)
