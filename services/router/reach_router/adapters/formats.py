"""How a payload is written on the wire and a reply is read from it, whatever the transport."""

import asyncio
from collections.abc import Callable
from typing import Protocol, TypeVar

import msgspec
from pydantic_core import to_json

from agentreach.errors import ReachError
from agentreach.v1.frame_pb2 import RAN_NO
from agentreach.wire import payloads
from reach_common.policy.protocols.bodies import BodyOptions
from reach_router.adapters import statuses
from reach_router.adapters.codecs import xml_bodies
from reach_router.failures import Failed, Failure, Fault
from reach_router.payloads import expressions
from reach_router.payloads.mappings import MISFITS

T = TypeVar("T")

_MAX_INLINE_BYTES = 128 * 1024


class Format(Protocol):
    """Both methods return bytes with their content type, or raise Failed."""

    accept: str

    def write(self, payload: bytes, content_type: str) -> tuple[bytes, str]: ...

    def read(self, body: bytes, content_type: str = "") -> tuple[bytes, str]: ...


def choose(protocol: str, options: BodyOptions) -> Format:
    return Xml(options) if (options.format or protocol.partition("+")[2]) == "xml" else JSON


async def convert(way: Callable[[bytes, str], T], body: bytes, content_type: str = "") -> T:
    """Runs a translation, such as a format's `read`. A large body takes seconds, for which other calls cannot wait."""
    if len(body) <= _MAX_INLINE_BYTES:
        return way(body, content_type)
    return await asyncio.to_thread(way, body, content_type)


class Json:
    accept = "application/json, */*;q=0.8"

    def write(self, payload: bytes, content_type: str) -> tuple[bytes, str]:
        # A server might answer malformed JSON with a 500, and the caller's mistake would count against it.
        if payloads.is_json(content_type) and (flaw := _flaw(payload)):
            raise Failed.invalid(f"the payload is not valid JSON: {flaw}")
        return payload, content_type

    def read(self, body: bytes, content_type: str = "") -> tuple[bytes, str]:
        if not content_type:
            return body, payloads.JSON if is_json(body) else payloads.BYTES
        if payloads.is_json(content_type) and (flaw := _flaw(body)):
            raise Failed(Failure(Fault.FAILED, f"answered with JSON that cannot be read: {flaw}"))
        return body, content_type


JSON = Json()


class Xml:
    accept = "application/xml, text/xml"

    def __init__(self, options: BodyOptions) -> None:
        self._options = options

    def write(self, payload: bytes, content_type: str) -> tuple[bytes, str]:
        if not payloads.is_json(content_type):
            return payload, content_type
        try:
            body = xml_bodies.from_json(payload, self._options.root, self._options.namespace)
        except (ValueError, RecursionError) as error:
            raise Failed.invalid(f"the payload cannot be written as XML: {error}") from None
        except ReachError as error:
            raise Failed(Failure(Fault.FINAL, error.message, error.code, RAN_NO)) from None
        return body, "application/xml; charset=utf-8"

    def read(self, body: bytes, content_type: str = "") -> tuple[bytes, str]:
        if not body.strip():
            return b"", payloads.JSON
        try:
            payload = to_json(xml_bodies.to_value(body, content_type, self._options.lists))
        except ValueError as error:
            raise Failed(Failure(Fault.FAILED, f"answered with XML that cannot be read: {error}")) from None
        return statuses.within_limit((payload, payloads.JSON))


def is_last(message: tuple[bytes, str], expression: str) -> bool:
    """Finds the end of a streamed reply, for transports that do not mark it themselves."""
    try:
        return expressions.search(expression, payloads.as_value(*message)) is True
    except MISFITS:
        raise Failed(Failure(Fault.FAILED, "sent a message that does not fit the option last")) from None


def is_json(body: bytes) -> bool:
    return not _flaw(body)


def _flaw(body: bytes) -> str:
    """Builds no values, which for a large body would hold up every other call."""
    try:
        msgspec.json.decode(body or b"null", type=msgspec.Raw)
        # msgspec skips over strings without looking at their encoding.
        body.decode()
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        return str(error)
    return ""
