"""How a payload is written on the wire and a reply is read from it, whatever the transport."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, Literal, Protocol, TypeVar

import msgspec

from agentreach.errors import ReachError
from agentreach.v1.frame_pb2 import RAN_NO
from agentreach.wire import payloads
from reach_common.policy.protocols import soap as soap_options
from reach_common.policy.protocols.bodies import BodyOptions
from reach_router.adapters import statuses
from reach_router.adapters.codecs import soap, xml_bodies
from reach_router.failures import Failed, Failure, Fault
from reach_router.payloads import charsets, expressions
from reach_router.payloads.mappings import MISFITS

T = TypeVar("T")

_MAX_INLINE_BYTES = 128 * 1024
_BLANKS_AND_MARKS = b" \t\r\n\0\xef\xbb\xbf\xfe\xff"


class Format(Protocol):
    """Both methods return bytes with their content type, or raise Failed."""

    headers: Mapping[str, str]
    """For an HTTP request."""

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
    headers: Mapping[str, str] = {"Accept": "application/json, */*;q=0.8"}

    def write(self, payload: bytes, content_type: str) -> tuple[bytes, str]:
        # A server might answer malformed JSON with a 500, and the caller's mistake would count against it.
        if payloads.is_json(content_type) and (flaw := _flaw(payload)):
            raise Failed.invalid(f"the payload is not valid JSON: {flaw}")
        return payload, content_type

    def read(self, body: bytes, content_type: str = "") -> tuple[bytes, str]:
        if not content_type:
            return body, payloads.JSON if is_json(body) else payloads.BYTES
        return read_json(body, content_type) if payloads.is_json(content_type) else (body, content_type)


JSON = Json()


class Xml:
    headers: Mapping[str, str] = {"Accept": "application/xml, text/xml"}

    def __init__(self, options: BodyOptions) -> None:
        self._options = options
        self._namespace = xml_bodies.in_namespace(options.root, options.namespace)

    def write(self, payload: bytes, content_type: str) -> tuple[bytes, str]:
        if not payloads.is_json(content_type):
            return payload, content_type
        body = _to_xml(lambda: xml_bodies.write(self._options.root, xml_bodies.fields_in(payload) | self._namespace))
        return body, "application/xml; charset=utf-8"

    def read(self, body: bytes, content_type: str = "") -> tuple[bytes, str]:
        if _is_file(body, content_type):
            return JSON.read(body, content_type)
        return _from_xml(body, lambda: xml_bodies.content_of(xml_bodies.parse(body, content_type), self._options.lists))


class Soap:
    def __init__(self, options: soap_options.SoapOptions, binding: soap_options.Soap) -> None:
        self._options, self._binding = options, binding
        self.headers: Mapping[str, str] = soap.http_headers(binding)
        self._content_type = soap.content_type(binding)

    def write(self, payload: bytes, content_type: str) -> tuple[bytes, str]:
        if not payloads.is_json(content_type):
            raise Failed.invalid("a SOAP operation takes JSON: send bytes as a field in base64")
        return _to_xml(lambda: soap.write(payload, self._options, self._binding)), self._content_type

    def read(self, body: bytes, content_type: str = "") -> tuple[bytes, str]:
        try:
            return _from_xml(body, lambda: soap.read(body, content_type, self._options.lists))
        except soap.SoapFault as fault:
            raise Failed(_failure_of(fault, fault.status(self._binding))) from None


class Events:
    """Reads the server-sent events of one reply. Without a `kind`, the first event settles it for all."""

    def __init__(self, format: Format, kind: Literal["text", "json"] | None) -> None:
        self._format, self._kind = format, str(kind or "")

    def read(self, data: bytes, content_type: str) -> tuple[bytes, str]:
        label = charsets.label_in(content_type)
        if self._format is not JSON and not self._kind:
            return self._format.read(data, f"text/xml; charset={label}")
        try:
            data = charsets.to_utf8(data, label)
        except ValueError as error:
            raise Failed(Failure(Fault.FAILED, f"sent an event that cannot be read: {error}")) from None
        is_object = data.lstrip().startswith(b"{")
        self._kind = self._kind or ("objects" if is_object and is_json(data) else "text")
        if self._kind == "text":
            data = msgspec.json.encode(data.decode())
        elif not ((is_object or self._kind == "json") and data.strip() and is_json(data)):
            what = "JSON" if self._kind == "json" else "a JSON object, as the first was"
            raise Failed(Failure(Fault.FAILED, f"sent an event that is not {what}: set the option events to its type"))
        if len(data) > payloads.MAX_PAYLOAD:
            raise payloads.too_large("a chunk of the reply")
        return data, payloads.JSON


def read_json(body: bytes, content_type: str) -> tuple[bytes, str]:
    """As UTF-8, in which the router passes on all JSON. Raises Failed."""
    try:
        payload = charsets.to_utf8(body, charsets.label_in(content_type))
        msgspec.json.decode(payload or b"null", type=msgspec.Raw)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise Failed(Failure(Fault.FAILED, f"answered with JSON that cannot be read: {error}")) from None
    if payload is body:
        return body, content_type
    return statuses.within_limit((payload, payloads.media_type(content_type)))


def _is_file(body: bytes, content_type: str) -> bool:
    """Servers also label XML as text or as bytes."""
    media = payloads.media_type(content_type)
    if not (media and body) or media.endswith(("/xml", "+xml")) or media in ("text/plain", "text/html"):
        return False
    return not body[:200].lstrip(_BLANKS_AND_MARKS).startswith(b"<")


def _to_xml(write: Callable[[], bytes]) -> bytes:
    try:
        return write()
    except (ValueError, RecursionError) as error:
        raise Failed.invalid(f"the payload cannot be written as XML: {error}") from None
    except ReachError as error:
        raise Failed(Failure(Fault.FINAL, error.message, error.code, RAN_NO)) from None


def _from_xml(body: bytes, read: Callable[[], Any]) -> tuple[bytes, str]:
    if not body.strip():
        return b"", payloads.JSON
    try:
        return statuses.within_limit((msgspec.json.encode(read()), payloads.JSON))
    except (ValueError, RecursionError) as error:
        raise Failed(Failure(Fault.FAILED, f"answered with XML that cannot be read: {error!s:.200}")) from None


def _failure_of(fault: soap.SoapFault, status: int) -> Failure:
    detail, _ = statuses.within_limit((msgspec.json.encode(fault), payloads.JSON))
    failure = statuses.failure_of(status, fault.code, fault.message, detail, authenticated=True)
    if failure.fault is Fault.FAILED:
        # Unlike the page of a 500, a fault is written for the caller.
        failure.message += f": {fault.message:.300}"
        failure.payload, failure.content_type = detail, payloads.JSON
    return failure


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
