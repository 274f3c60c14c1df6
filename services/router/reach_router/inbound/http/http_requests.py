"""Turns HTTP requests into envelopes and other messages."""

import contextlib
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import lru_cache
from typing import Any, TypeVar, cast

import msgspec
from aiohttp import hdrs, web
from google.protobuf import json_format
from google.protobuf.message import Message

from agentreach.client.options import CallOptions, envelope_for, make_task
from agentreach.errors import ReachError
from agentreach.transport import dial
from agentreach.v1.agent_pb2 import AgentDesc
from agentreach.v1.envelope_pb2 import Envelope
from agentreach.wire import exact_json, hops, payloads
from reach_common.identity.principals import Principal
from reach_common.wire import capability_json
from reach_common.wire.call_headers import call_options
from reach_router.inbound.http import content_types, http_transfers
from reach_router.request import MAX_HEAD_BYTES

Handler = Callable[[web.Request, Principal], Awaitable[web.StreamResponse]]
M = TypeVar("M", bound=Message)

_MAX_MESSAGE_BYTES = 1024 * 1024
_MAX_REMEMBERED = 512
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_LONE_SURROGATE = re.compile(rb"\\ud[89ab][0-9a-f]{2}(?!\\ud[c-f])", re.IGNORECASE)
_AS_TEXT = {
    "input_schema": "input_schema_json",
    "inputSchema": "input_schema_json",
    "output_schema": "output_schema_json",
    "outputSchema": "output_schema_json",
    "options": "options_json",
}
_BOM = b"\xef\xbb\xbf"


def from_path(request: web.Request, payload: bytes) -> tuple[bytes, bytes]:
    """The serialised envelope, and the payload. The capability is in the path, and the body is the payload."""
    header, capability = request.headers.get, request.path.removeprefix("/v1/call/")
    content_type, accept = header(hdrs.CONTENT_TYPE, ""), header(hdrs.ACCEPT, "")
    if (
        payloads.is_json(content_type)
        or (content_type := content_types.of_body(content_type, payload)) == payloads.JSON
    ):
        payload = payload.removeprefix(_BOM)
    if (options := call_options(header)) or len(capability) + len(content_type) + len(accept) > _MAX_REMEMBERED:
        return _head(capability, content_type, accept, hops.timeout_extends(header), **options), payload
    return _remembered_head(capability, content_type, accept), payload


def _head(capability: str, content_type: str, accept: str, extends: bool = False, **options: Any) -> bytes:
    envelope = envelope_for(capability, cast(CallOptions, options | {"content_type": content_type, "accept": accept}))
    envelope.meta.timeout_extends = extends
    return envelope.SerializeToString()


_remembered_head = lru_cache(maxsize=1024)(_head)


async def from_document(request: web.Request, *, as_task: bool = False) -> tuple[Envelope, bytes]:
    """The body is a JSON object, named like the SDK's arguments."""
    limit = payloads.MAX_PAYLOAD + MAX_HEAD_BYTES
    document = _json_object(
        await http_transfers.read(request, limit, lambda: payloads.too_large("the request")), "payload"
    )
    if len(payload := document.pop("payload", b"null")) > payloads.MAX_PAYLOAD:
        raise payloads.too_large("the payload")
    if "on_progress" in document:
        raise ReachError("INVALID", "on_progress is for the SDK; send `Accept: text/event-stream`")
    if "content_type" in document:
        raise ReachError("INVALID", "the payload here is always JSON; send other content to /v1/call/{capability}")
    callback = document.pop("callback", None) if as_task else None
    if not isinstance(resent := document.pop("resent", False), bool):
        raise ReachError("INVALID", "resent must be true or false")
    capability, options = document.pop("capability", None), call_options(request.headers.get)
    options["accept"] = request.headers.get("Accept")
    options.update((name, value) for name, value in document.items() if value is not None)
    envelope = envelope_for(capability, cast(CallOptions, options))
    envelope.meta.rejoin = resent
    envelope.meta.timeout_extends = document.get("timeout") is None and hops.timeout_extends(request.headers.get)
    if as_task:
        make_task(envelope, callback)
    return envelope, payload


async def message(request: web.Request, empty: M) -> M:
    """The body is a JSON object with the message's fields, or nothing."""
    async with _message_body(request) as body:
        return json_format.ParseDict(_json_object(body) if body.strip() else {}, empty)


def query(request: web.Request, empty: M) -> M:
    """The query's parameters are named like the message's fields."""
    fields = empty.DESCRIPTOR.fields_by_name
    for name, text in (*request.query.items(), *request.match_info.items()):
        if name not in fields:
            raise ReachError("INVALID", f"{name!r:.100} is no parameter here; it takes {', '.join(fields) or 'none'}")
        is_flag = isinstance(getattr(empty, name), bool)
        try:
            json_format.ParseDict({name: {"true": True, "false": False}.get(text, text) if is_flag else text}, empty)
        except json_format.ParseError:
            raise ReachError("INVALID", f"{name} cannot be {text!r:.100}") from None
    return empty


async def agent_description(request: web.Request) -> AgentDesc:
    """As `message`, but each schema and each capability's options become JSON text."""
    async with _message_body(request) as body:
        if not isinstance(fields := capability_json.as_value(body.removeprefix(_BOM).strip() or "{}"), dict):
            raise ValueError("expected a JSON object")
        for capability in listed if isinstance(listed := fields.get("capabilities"), list) else ():
            for key, text_field in _AS_TEXT.items():
                if isinstance(capability, dict) and capability.get(key) is not None:
                    capability[text_field] = exact_json.dumps(capability.pop(key)).decode()
        return json_format.ParseDict(fields, AgentDesc())


@contextlib.asynccontextmanager
async def _message_body(request: web.Request) -> AsyncIterator[bytes]:
    """Also turns the errors of reading it as a message into INVALID."""
    body = await http_transfers.read(
        request, _MAX_MESSAGE_BYTES, lambda: ReachError("TOO_LARGE", "the body may take at most 1 MiB")
    )
    try:
        yield body
    except (json_format.ParseError, TypeError, ValueError, OverflowError) as error:
        raise ReachError("INVALID", f"the body is not valid: {' '.join(str(error).split()):.600}") from None


def token(request: web.Request) -> str:
    return dial.token_in(request.headers.get(hdrs.AUTHORIZATION, ""))


def path_part(request: web.Request, name: str) -> str:
    return request.match_info[name].encode(errors="replace").decode()


def _json_object(body: bytes, kept_as_sent: str = "") -> dict[str, Any]:
    """One field may be left as its bytes, which keeps each digit of its numbers and costs no memory."""
    try:
        fields = _FIELDS.decode(body.removeprefix(_BOM))
        return {name: bytes(raw) if name == kept_as_sent else msgspec.json.decode(raw) for name, raw in fields.items()}
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        # The parser calls a string that ends in half of a pair "truncated".
        hint = "; does it hold half of a surrogate pair?" if _LONE_SURROGATE.search(body) else ""
        raise ReachError("INVALID", f"the body is not valid JSON, or no JSON object: {error}{hint}") from None
