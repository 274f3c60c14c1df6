"""Packs frames into messages so that large payloads never hold up small ones. It does no I/O."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from agentreach.transport.framing import slices
from agentreach.transport.framing.slices import LONG_SLICE, SLICE
from agentreach.v1.frame_pb2 import Frame
from agentreach.v1.reach_pb2 import SendRequest

# The requests and responses of Send and Deliver are the same on the wire.
Batch = SendRequest
Kind = Literal["open", "data", "end", "progress"]

_SMALL = 16 * 1024
_MAX_QUICK_BYTES = 1024 * 1024
_FRAME_OVERHEAD = 256
# After this many messages with no small frame, one is unlikely to come and wait behind a long slice.
_LONE_MESSAGES = 16


@dataclass(slots=True, eq=False)
class _Parcel:
    frame: Frame
    kind: Kind
    payload: bytes
    # How much of a sliced payload has been taken.
    offset: int = 0


class Outbox:
    """Each message holds all of the quick queue and about one slice of the bulk queue.

    A call's frames keep their order: once one is in the bulk queue, the next follow it there.
    """

    def __init__(self, ready: Callable[[], None], *, slicing: bool) -> None:
        self._ready = ready
        self._slicing = slicing
        self._quick = Batch()
        self._add = self._quick.frames.add
        self._quick_bytes = 0
        self._bulk: OrderedDict[_Parcel, None] = OrderedDict()
        self._bulk_by_call: dict[int, deque[_Parcel]] = {}
        self._bulk_bytes = self._lone_messages = 0
        # Filled only when a call is cancelled, so that no other call pays for it.
        self._quick_opens: dict[int, Frame] = {}
        self._indexed, self._has_gaps = 0, False

    @property
    def backlog(self) -> int:
        """Roughly the bytes that wait, and zero only if nothing does."""
        return self._quick_bytes + self._bulk_bytes

    def signal(self, call_id: int) -> Frame:
        """A frame to fill in, which may overtake the call's payloads."""
        if not self._quick_bytes:
            self._ready()
        self._quick_bytes += _FRAME_OVERHEAD
        return self._add(id=call_id)

    def put(self, call_id: int, kind: Kind, payload: bytes, extra: int = 0) -> Any:
        """Queues a frame and returns its body, to be filled in at once with about `extra` more bytes."""
        size = len(payload) + extra + _FRAME_OVERHEAD
        if size > _SMALL or self._quick_bytes > _MAX_QUICK_BYTES or call_id in self._bulk_by_call:
            return self._put_bulk(call_id, kind, payload)
        if not self._quick_bytes:
            self._ready()
        self._quick_bytes += size
        frame = self._add()
        frame.id = call_id
        body = getattr(frame, kind)
        if payload:
            body.payload = payload
        else:
            body.SetInParent()
        return body

    def _put_bulk(self, call_id: int, kind: Kind, payload: bytes) -> Any:
        frame = Frame(id=call_id)
        self._bulk[parcel := _Parcel(frame, kind, payload)] = None
        self._bulk_by_call.setdefault(call_id, deque()).append(parcel)
        self._bulk_bytes += len(payload) + _FRAME_OVERHEAD
        self._ready()
        body = getattr(frame, kind)
        body.SetInParent()
        return body

    def drop(self, call_id: int) -> bool:
        """Forgets the call's frames in the bulk queue, even a payload that is partly sent, if it has any."""
        parcels = self._bulk_by_call.pop(call_id, ())
        for parcel in parcels:
            del self._bulk[parcel]
            self._bulk_bytes -= len(parcel.payload) + _FRAME_OVERHEAD
        return bool(parcels)

    def keep_only(self, call_ids: Iterable[int]) -> None:
        for call_id in self._bulk_by_call.keys() - call_ids:
            self.drop(call_id)

    def recall_open(self, call_id: int) -> bool:
        """Takes the call's open frame out of the quick queue, if it is still there."""
        frames = self._quick.frames
        for frame in frames[self._indexed :]:
            if frame.HasField("open"):
                self._quick_opens[frame.id] = frame
        self._indexed = len(frames)
        if (recalled := self._quick_opens.pop(call_id, None)) is None:
            return False
        recalled.Clear()
        self._has_gaps = True
        return True

    def unsent_opens(self) -> set[int]:
        """The calls whose request the peer cannot have received in full."""
        frames = [*self._quick.frames, *(parcel.frame for parcel in self._bulk)]
        return {frame.id for frame in frames if frame.HasField("open")}

    def take(self) -> tuple[Batch, bytes]:
        """The next message, and all its frames but a slice."""
        batch, self._quick = self._quick, Batch()
        self._add = self._quick.frames.add
        self._lone_messages = 0 if self._quick_bytes else self._lone_messages + 1
        self._quick_bytes = 0
        if self._indexed:
            if self._has_gaps:
                batch = Batch(frames=[frame for frame in batch.frames if frame.WhichOneof("kind")])
            self._indexed, self._quick_opens, self._has_gaps = 0, {}, False
        room = SLICE
        while self._bulk and room > 0:
            parcel = next(iter(self._bulk))
            if self._slicing and len(parcel.payload) > SLICE:
                return batch, self._with_slice(batch, parcel)
            batch.frames.append(parcel.frame)
            if parcel.payload:
                getattr(batch.frames[-1], parcel.kind).payload = parcel.payload
            room -= len(parcel.payload) + parcel.frame.ByteSize()
            self._remove(parcel)
        return batch, batch.SerializeToString()

    def _with_slice(self, batch: Batch, parcel: _Parcel) -> bytes:
        if not parcel.offset:
            slices.keep_freed_memory()
            parcel.frame.sliced_size = len(parcel.payload)
            batch.frames.append(parcel.frame)
        size = LONG_SLICE if self._lone_messages > _LONE_MESSAGES else SLICE
        piece = memoryview(parcel.payload)[parcel.offset : parcel.offset + size]
        parcel.offset += size
        if parcel.offset >= len(parcel.payload):
            self._remove(parcel)
        return b"".join((batch.SerializeToString(), slices.prefix(parcel.frame.id, len(piece)), piece))

    def _remove(self, parcel: _Parcel) -> None:
        del self._bulk[parcel]
        self._bulk_bytes -= len(parcel.payload) + _FRAME_OVERHEAD
        parcels = self._bulk_by_call[parcel.frame.id]
        parcels.popleft()
        if not parcels:
            del self._bulk_by_call[parcel.frame.id]
