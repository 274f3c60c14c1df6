"""Builds a capability's HTTP request from a payload. No I/O."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import msgspec
from yarl import URL

from agentreach.errors import ReachError
from agentreach.v1.frame_pb2 import RAN_NO
from agentreach.wire import payloads
from reach_common.policy.protocols.http import WITHOUT_BODY, Options
from reach_router.adapters.codecs import form_bodies
from reach_router.adapters.codecs.fields import Fields, selector
from reach_router.adapters.codecs.url_templates import HeaderTemplates, UrlTemplate
from reach_router.failures import Failed, Failure, Fault

Write = Callable[[bytes, str], tuple[bytes, str]]


class HttpRequest(NamedTuple):
    method: str
    url: URL
    headers: dict[str, str]
    """They replace the router's defaults, such as `Accept`. The call's own headers and the credentials replace them."""
    body: bytes | None


class RequestBuilder:
    """One for each capability. `write` makes a JSON or XML body, with its content type, from a payload."""

    def __init__(self, endpoint: URL, options: Options, write: Write) -> None:
        self._endpoint, self._method, self._write = endpoint, options.method, write
        self._url = UrlTemplate(endpoint, options) if options.path or options.query else None
        self._headers = HeaderTemplates(options) if options.headers or options.cookies else None
        self._has_body = options.method not in WITHOUT_BODY if options.body is None else bool(options.body)
        self._select = selector(options.body) if options.body else None
        self._content_type = None if options.format == "multipart" else options.content_type
        writers: dict[str | None, Callable[[bytes], tuple[bytes, str]]] = {
            "form": partial(form_bodies.form, options.encoding),
            "multipart": partial(
                form_bodies.multipart, options.encoding, options.content_type or "multipart/form-data"
            ),
            "raw": form_bodies.raw,
        }
        self._write_form = writers.get(options.format)

    def build(self, payload: bytes, content_type: str) -> HttpRequest:
        """Raises Failed. For a large payload it runs in a thread."""
        fields = Fields(payload if payloads.is_json(content_type) else b"")
        try:
            url = self._url.fill(fields) if self._url else self._endpoint
            headers = self._headers.fill(fields) if self._headers else {}
            if not (self._has_body and (written := self._body(fields, payload, content_type))):
                return HttpRequest(self._method, url, headers, None)
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            raise Failed.invalid(f"the request cannot be made from the payload: {error}") from None
        except ReachError as error:
            raise Failed(Failure(Fault.FINAL, error.message, error.code, RAN_NO)) from None
        headers["Content-Type"] = self._content_type or written[1]
        return HttpRequest(self._method, url, headers, written[0])

    def _body(self, fields: Fields, payload: bytes, content_type: str) -> tuple[bytes, str] | None:
        if self._select:
            if not payloads.is_json(content_type):
                raise ValueError(f"the option body needs JSON, not {payloads.media_type(content_type):.60}")
            if (payload := self._select(fields)) == b"null":
                return None
        if self._write_form and payloads.is_json(content_type):
            return self._write_form(payload or b"null")
        return self._write(payload, content_type)
