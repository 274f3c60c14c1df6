"""The end of a stream that answers calls: a router towards a caller, or an agent towards a router."""

import asyncio
import contextlib
from abc import abstractmethod
from collections.abc import Callable, Collection
from typing import Protocol

from google.protobuf.message import DecodeError

from agentreach.errors import ReachError
from agentreach.transport import dial
from agentreach.transport.framing import CHUNK_OVERHEAD, MAX_BACKLOG
from agentreach.transport.framing.link import FramedLink
from agentreach.transport.framing.outbox import Batch
from agentreach.transport.framing.streams import BROKEN, Stream, accept
from agentreach.v1.envelope_pb2 import Envelope
from agentreach.v1.frame_pb2 import RAN_NO, RAN_UNKNOWN, End, Frame, Progress
from agentreach.wire.payloads import MAX_PAYLOAD, too_large

_HALF_CLOSE_SECONDS = 2.0
_LARGE = 64 * 1024
_HOPELESS_BACKLOG = 4 * MAX_BACKLOG
_CHOKED_SECONDS = 0.5


class Served(Protocol):
    """One open call. It stays in `ServingLink.calls` until it ends or hears `on_cancel` or `on_lost`."""

    def on_credit(self, size: int) -> None: ...

    def on_cancel(self) -> None: ...

    def on_lost(self) -> None: ...


class ServingLink(FramedLink):
    def __init__(self, stream: Stream) -> None:
        self._framed = stream.is_framed
        super().__init__(framed=self._framed)
        self.calls: dict[int, Served] = {}
        self.closed = asyncio.Event()
        self._stream = stream
        self._last_id = 0
        self._leaving = False
        self._reading = True
        self._room = asyncio.Event()
        self._choked_since: float | None = None
        self._reason = ReachError("UNAVAILABLE", "the stream was closed")

    @abstractmethod
    def _opened(self, call_id: int, envelope: Envelope, payload: bytes) -> None:
        """Must put the call into `calls`, or refuse it. It must not keep the envelope, which pins its batch."""

    def data(self, call_id: int, payload: bytes, content_type: str, idempotent: bool = False) -> None:
        if len(payload) > _LARGE:
            self._hang_up_if_unread()
        data = self.outbox.put(call_id, "data", payload, len(content_type))
        data.content_type = content_type
        if idempotent:
            data.idempotent = True

    def progress(self, call_id: int, progress: Progress) -> None:
        # Progress needs no credit, so it is what gives way to a peer that does not read.
        if self.outbox.backlog < MAX_BACKLOG:
            self.outbox.put(call_id, "progress", b"", progress.ByteSize()).CopyFrom(progress)

    def end(self, call_id: int, payload: bytes) -> End:
        """Ends the call. The frame returned is to be filled in at once."""
        self.calls.pop(call_id, None)
        if len(payload) > _LARGE:
            self._hang_up_if_unread()
        end: End = self.outbox.put(call_id, "end", payload)
        return end

    def _hang_up_if_unread(self) -> None:
        """Replies need no credit, so a peer that has stopped reading could otherwise fill this process."""
        if self.outbox.backlog < MAX_BACKLOG:
            self._choked_since = None
        elif self._choked_since is None:
            self._choked_since = self._loop.time()
        elif self.outbox.backlog > _HOPELESS_BACKLOG and self._loop.time() - self._choked_since > _CHOKED_SECONDS:
            self.hang_up(ReachError("OVERLOADED", f"{_HOPELESS_BACKLOG >> 20} MiB of replies were left unread"))

    def hang_up(self, reason: ReachError) -> None:
        self._reason = reason
        self._writer.cancel()

    def refuse(self, call_id: int, error: ReachError, *, may_have_run: bool = False) -> None:
        """If a call with this id is open, it is cancelled, and this is its final result."""
        if self._head is not None and self._head.id == call_id:
            self._head, self._slices = None, []
        live = self.calls.get(call_id)
        end = self.end(call_id, b"")
        end.error.CopyFrom(error.to_proto())
        end.ran = RAN_UNKNOWN if may_have_run or live is not None else RAN_NO
        if live is not None:
            live.on_cancel()

    def go_away(self) -> None:
        if not self._leaving:
            self._leaving = True
            self.outbox.signal(0).go_away.last_id = self._last_id

    async def serve(self) -> None:
        """Returns when the peer has half-closed and every call has ended, or when the stream breaks.

        Raises ReachError if the peer sent something that is no batch of frames, or stopped reading.
        """
        reader = self._loop.create_task(self._read_all())
        self._writer = self._loop.create_task(self._write_until_broken())
        try:
            await asyncio.wait([self._writer])
        finally:
            self._leaving = True
            self._writer.cancel()
            reader.cancel()
            self._lose_calls()
            self.closed.set()
        if reader.done() and not reader.cancelled() and reader.exception():
            raise ReachError("INVALID", "a message was no batch of frames")
        if self._writer.cancelled():
            raise self._reason
        self._writer.result()

    async def _write_until_broken(self) -> None:
        with contextlib.suppress(*BROKEN):
            await self._write_all(self._stream.write)

    async def _read_all(self) -> None:
        read = self._stream.read
        try:
            with contextlib.suppress(*BROKEN):
                while isinstance(message := await read(), bytes):
                    await self._receive(message)
                    del message
                    while self.outbox.backlog > MAX_BACKLOG:
                        self._room.clear()
                        await self._room.wait()
        except Exception as error:
            if not isinstance(error, DecodeError):
                self._loop.call_exception_handler({"message": "a frame broke its stream", "exception": error})
            self._lose_calls()
            raise
        finally:
            self.stop_reading()

    def _lose_calls(self) -> None:
        while self.calls:
            self.calls.popitem()[1].on_lost()

    def stop_reading(self) -> None:
        self._reading = False
        self._wake_writer()

    def _finished(self) -> bool:
        # A peer that is still writing when the stream ends may lose the last ends, so it gets to close first.
        return not self.calls and not self._reading

    def _written(self, batch: Batch) -> None:
        self._room.set()
        self._choked_since = None
        if not self._framed:
            # A plain client sends no credit: what the transport has taken counts as read.
            for frame in batch.frames:
                if frame.HasField("data") and (call := self.calls.get(frame.id)):
                    call.on_credit(len(frame.data.payload) + CHUNK_OVERHEAD)

    def _received(self, frame: Frame, kind: str | None, payload: bytes | None) -> None:
        call_id = frame.id
        if kind == "open":
            envelope = frame.open
            payload = payload or envelope.payload
            if call_id in self.calls:
                self.refuse(call_id, ReachError("INVALID", f"call id {call_id} was already in use on this stream"))
            elif self._leaving:
                self.refuse(call_id, ReachError("UNAVAILABLE", "shutting down; the call was not accepted"))
            elif len(payload) > MAX_PAYLOAD:
                self._oversized(call_id)
            else:
                if call_id > self._last_id:
                    self._last_id = call_id
                try:
                    self._opened(call_id, envelope, payload)
                except Exception as error:
                    # The stream's other calls have no part in it.
                    self._loop.call_exception_handler({"message": "a call could not be started", "exception": error})
                    cause = ReachError("AGENT_ERROR", f"the call could not be started: {type(error).__name__}")
                    self.refuse(call_id, cause, may_have_run=True)
        elif kind == "credit":
            if call := self.calls.get(call_id):
                call.on_credit(frame.credit)
        elif kind == "cancel":
            self._drop(call_id)
            if call := self.calls.pop(call_id, None):
                (call.on_lost if frame.cancel.lost else call.on_cancel)()
        else:
            self.refuse(call_id, ReachError("INVALID", f"expected open, credit or cancel, got {kind or 'none'}"))

    def _oversized(self, call_id: int) -> None:
        self.refuse(call_id, too_large("the payload"))


async def serve(context: dial.ServerContext, make: Callable[[Stream], ServingLink], links: set[ServingLink]) -> None:
    """Serves one RPC with a link, which is among `links` for as long as it lasts."""
    try:
        link = make(await accept(context))
    except BROKEN:
        return
    links.add(link)
    try:
        await link.serve()
    except ReachError as error:
        # With a write stuck, the status cannot be sent either, and ending the handler resets the stream.
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(error.abort(context), 1)
    finally:
        links.discard(link)


async def drain(links: Collection[ServingLink], seconds: float) -> None:
    """Sends go-away on each link, and waits at most `seconds` for their calls to end."""

    async def finish(link: ServingLink) -> None:
        link.go_away()
        while link.calls:
            await asyncio.sleep(0.01)
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(link.closed.wait(), _HALF_CLOSE_SECONDS)
        link.stop_reading()
        await link.closed.wait()

    with contextlib.suppress(asyncio.TimeoutError):
        await asyncio.wait_for(asyncio.gather(*map(finish, list(links))), seconds)
