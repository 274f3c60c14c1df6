"""Writes and reads a slice's frame around its bytes. Through protobuf, each would be copied five more times."""

import functools

from agentreach.wire.payloads import MAX_PAYLOAD

# A payload above this size travels in slices, of this size while small frames share the stream.
SLICE = 256 * 1024
LONG_SLICE = 4 * SLICE

# The keys of the fields `frames`, `id` and `slice`.
_FRAME, _ID, _SLICE = b"\x0a", b"\x08", b"\x4a"


def prefix(call_id: int, size: int) -> bytes:
    """With `size` more bytes, it is a batch of one slice. Serialised batches merge when joined."""
    fields = _ID + _varint(call_id) + _SLICE + _varint(size)
    return _FRAME + _varint(len(fields) + size) + fields


def alone_in(message: bytes, call_id: int) -> memoryview | None:
    """The slice, if the message is nothing but a large one of this call."""
    start = len(prefix(call_id, SLICE))
    is_alone = len(message) >= SLICE and message.startswith(prefix(call_id, len(message) - start))
    return memoryview(message)[start:] if is_alone else None


@functools.cache
def keep_freed_memory() -> None:
    """Once it has freed a block this large, glibc reuses smaller ones instead of asking the kernel each time."""
    bytes(MAX_PAYLOAD)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
