"""Turns values into bytes with a content type, and back."""

import base64
import contextlib
from functools import lru_cache
from typing import Any

from pydantic_core import PydanticSerializationError

from agentreach.errors import InputRequired, ReachError
from agentreach.wire import exact_json

JSON = "application/json"
BYTES = "application/octet-stream"
MAX_PAYLOAD = 16 * 1024 * 1024
_BINARY = (bytes, bytearray, memoryview)


def too_large(what: str) -> ReachError:
    return ReachError("TOO_LARGE", f"{what} is larger than the limit of {MAX_PAYLOAD >> 20} MiB")


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


@lru_cache(maxsize=64)
def is_json(content_type: str) -> bool:
    media = media_type(content_type)
    return media in ("", JSON) or media.endswith("+json")


def encode(value: Any) -> tuple[bytes, str]:
    if isinstance(value, _BINARY):
        payload, content_type = bytes(value), BYTES
    elif isinstance(value, InputRequired):
        raise value  # Returning or yielding a question means the same as raising it.
    else:
        try:
            payload, content_type = exact_json.dumps(value), JSON
        except PydanticSerializationError as error:
            raise ReachError("INVALID", f"the payload cannot be written as JSON: {error}") from None
        if b"NaN" in payload or b"Infinity" in payload:
            decode(payload, JSON)  # Refuses them, unless they are only words in a string.
    if len(payload) > MAX_PAYLOAD:
        raise too_large("the payload")
    return payload, content_type


def decode(payload: bytes, content_type: str, *, as_written: bool = False) -> Any:
    """JSON becomes a value as in `exact_json.loads`, and no JSON at all None. Anything else stays bytes."""
    if not is_json(content_type):
        return payload
    try:
        return exact_json.loads(payload, as_written=as_written) if payload else None
    except ValueError as error:
        raise ReachError("INVALID", f"the payload is not valid JSON: {error}") from None


def as_value(payload: bytes, content_type: str) -> Any:
    """JSON as itself, other text as a string, and anything else in base64. Write it with `exact_json.dumps`."""
    with contextlib.suppress(ReachError):
        if not payload or is_json(content_type):
            return decode(payload, JSON, as_written=True)
    with contextlib.suppress(UnicodeDecodeError):
        if content_type != BYTES:
            return payload.decode()
    return {"base64": base64.b64encode(payload).decode(), "content_type": content_type}
