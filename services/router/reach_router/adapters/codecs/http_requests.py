"""Builds a capability's HTTP request from a payload. No I/O."""

from collections.abc import Callable
from typing import NamedTuple

from yarl import URL

from reach_common.policy.protocols.http import Options
from reach_router.adapters.codecs import url_templates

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
        self._endpoint, self._options, self._write = endpoint, options, write

    def build(self, payload: bytes, content_type: str) -> HttpRequest:
        """Raises Failed. For a large payload it runs in a thread."""
        method = self._options.method
        url = url_templates.fill(self._endpoint, self._options, payload, content_type)
        if method in ("GET", "DELETE"):
            return HttpRequest(method, url, {}, None)
        body, content_type = self._write(payload, content_type)
        return HttpRequest(method, url, {"Content-Type": content_type}, body)
