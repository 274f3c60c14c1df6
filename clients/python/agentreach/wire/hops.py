"""What travels with a call from hop to hop: its trace, its path, who began it, and its deadline."""

from collections.abc import Callable
from typing import Any

from agentreach.errors import ReachError
from agentreach.v1.envelope_pb2 import Meta

# Each field of Meta that is passed on as it is, and the HTTP header that carries it, if one does.
_FIELDS = {"traceparent": "traceparent", "tracestate": "tracestate", "call_path": "Reach-Call-Path", "origin": ""}
_TIMEOUT = "Reach-Timeout"
_EXTENDS = "Reach-Timeout-Extends"
_HEADERS = {name: header for name, header in _FIELDS.items() if header}


def inherited(meta: Meta, source: str) -> Meta:
    """For the next hop after a call from `source`. Whoever makes that hop adds the time that is left."""
    passed_on = Meta(**{name: getattr(meta, name) for name in _FIELDS})
    passed_on.origin = meta.origin or source
    return passed_on


def to_headers(meta: Meta) -> dict[str, str]:
    headers = {_TIMEOUT: f"{meta.timeout_ms / 1000:.3f}"}
    if meta.timeout_extends:
        headers[_EXTENDS] = "true"
    for name, header in _HEADERS.items():
        if value := getattr(meta, name):
            headers[header] = value if isinstance(value, str) else ",".join(value)
    return headers


def timeout_extends(header: Callable[[str], str | None]) -> bool:
    """Whether the timeout is only the default, which a chunk or a progress report extends."""
    return header(_EXTENDS) == "true"


def from_headers(header: Callable[[str], str | None]) -> dict[str, Any]:
    """As a call's options."""
    options: dict[str, Any] = {name: value for name, key in _HEADERS.items() if (value := header(key))}
    if path := options.get("call_path"):
        options["call_path"] = [name.strip() for name in path.encode(errors="replace").decode().split(",")]
    if timeout := header(_TIMEOUT):
        try:
            options["timeout"] = float(timeout)
        except ValueError:
            raise ReachError("INVALID", f"{_TIMEOUT} must be a number of seconds, not {timeout!r:.40}") from None
    return options
