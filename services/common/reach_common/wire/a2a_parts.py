"""A2A parts as a payload, and back. The adapter and the gateway share it, so a message survives both.

A data part holds every number as a double. JSON in a text part that is marked as such stays exact.
"""

from collections.abc import Callable, Sequence
from typing import Any

from a2a.types import Message, Part
from google.protobuf import json_format
from pydantic_core import to_json

from agentreach.errors import ReachError
from agentreach.wire import payloads
from agentreach.wire.exact_json import ExactFloat, map_scalars

PARTS = "application/vnd.agent-reach.a2a-parts+json"
"""Several parts, or a link, as `{"parts": [...]}`."""
CANCEL = "a2a.cancel"
"""The `type` of a call that withdraws the A2A task which waits for input in its session."""

_EXACT_BELOW = 2**53
# From here on JSON writers use an exponent, so the sender cannot have meant an integer.
_INTEGERS_BELOW = 1e21


class InexactNumber(ReachError):
    def __init__(self, number: float) -> None:
        super().__init__("INVALID", f"an A2A data part cannot carry {number!r:.40} exactly; write it as a string")


def to_payload(parts: Sequence[Part]) -> tuple[bytes, str]:
    """Raises InexactNumber for an integer that may have been rounded on its way."""
    match [part.WhichOneof("content") for part in parts]:
        case []:
            return b"null", payloads.JSON
        case ["text"] if payloads.media_type(parts[0].media_type) == payloads.JSON:
            return parts[0].text.encode(), payloads.JSON
        case ["text"]:
            return to_json({"text": parts[0].text}), payloads.JSON
        case ["data"]:
            return to_json(_document(parts[0])["data"]), payloads.JSON
        case ["raw"]:
            return parts[0].raw, parts[0].media_type or payloads.BYTES
    return to_json({"parts": [_document(part) for part in parts]}), PARTS


def to_parts(payload: bytes, content_type: str) -> list[Part]:
    """Raises InexactNumber, or another ReachError for a payload that is not what its content type says."""
    value = payloads.decode(payload, content_type)
    if isinstance(value, bytes):
        return [Part(raw=value, media_type=content_type)]
    plain = value.get("text") if isinstance(value, dict) and len(value) == 1 else value
    if isinstance(plain, str):
        return [Part(text=plain)]
    document = value if content_type == PARTS else {"parts": [{"data": value}]}
    try:
        return list(json_format.ParseDict(_with_numbers(document, _leaving), Message()).parts)
    except (json_format.ParseError, TypeError, RecursionError) as error:
        raise ReachError("INVALID", f"the payload cannot be written as A2A parts: {error!s:.200}") from None


def text_of(parts: Sequence[Part]) -> str:
    return "\n".join(part.text for part in parts if part.HasField("text") and part.media_type != payloads.JSON)


def _document(part: Part) -> Any:
    try:
        return _with_numbers(json_format.MessageToDict(part), _arriving)
    except (json_format.Error, ValueError) as error:
        raise ReachError("INVALID", f"a part cannot be written as JSON: {error!s:.200}") from None


def _with_numbers(value: Any, convert: Callable[[float], float]) -> Any:
    return map_scalars(value, lambda each: convert(each) if type(each) in (int, float, ExactFloat) else each)


def _leaving(number: float) -> float:
    if isinstance(number, ExactFloat) or (isinstance(number, int) and abs(number) >= _EXACT_BELOW):
        raise InexactNumber(number)
    return number


def _arriving(number: float) -> float:
    if abs(number) >= _INTEGERS_BELOW:
        return float(number)
    return _leaving(int(number)) if number == int(number) else number
