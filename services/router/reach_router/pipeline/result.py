"""How a call ends, as stages hand it outwards."""

from collections.abc import Awaitable, Callable

import msgspec

from agentreach.v1.frame_pb2 import End


class Result(msgspec.Struct, gc=False):
    head: bytes
    """A serialised End, without the next two fields."""
    payload: bytes = b""
    content_type: str = ""
    code: str = "OK"
    degraded: bool = False
    task_id: str = ""

    @classmethod
    def of(cls, end: End, code: str = "OK") -> "Result":
        """Takes the payload out of `end`."""
        payload, end.payload = end.payload, b""
        code = end.error.code or end.degraded.reason or code
        return cls(end.SerializeToString(), payload, end.content_type, code, end.HasField("degraded"), end.task_id)


Proceed = Callable[[], Awaitable[Result]]
