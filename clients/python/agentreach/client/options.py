"""What a caller may say about a call, and the envelope that results."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypedDict

from agentreach.errors import ReachError
from agentreach.v1.envelope_pb2 import PRIORITY_HIGH, PRIORITY_LOW, PRIORITY_NORMAL, Envelope
from agentreach.wire.replies import Progress

_MAX_TIMEOUT_SECONDS = 30 * 86400
_PRIORITIES = {"low": PRIORITY_LOW, "normal": PRIORITY_NORMAL, "high": PRIORITY_HIGH}
_HEADER_FIELDS = {
    "capability": "target_capability",
    "agent": "target_agent",
    "description": "description",
    "type": "type",
    "msg_id": "msg_id",
}
_META_FIELDS = {
    "session_id",
    "idempotency_key",
    "timeout_policy",
    "traceparent",
    "tracestate",
    "accept",
    "auth_token_ref",
}


class CallOptions(TypedDict, total=False):
    agent: str | None
    labels: Sequence[str] | None
    description: str | None
    type: str | None
    msg_id: str | None
    priority: Literal["low", "normal", "high"] | None
    session_id: str | None
    idempotency_key: str | None
    timeout: float | None
    """Seconds for the whole call."""
    timeout_policy: Literal["fast", "slow", "background"] | None
    traceparent: str | None
    tracestate: str | None
    call_path: Sequence[str] | None
    """For a caller that relays: the agents that led to this call."""
    accept: str | None
    auth_token_ref: str | None
    """Chooses among the credentials that policy gives the target."""
    content_type: str | None
    """For a payload of bytes."""
    on_progress: Callable[[Progress], None] | None
    states: bool


def envelope_for(capability: str | None, options: CallOptions) -> Envelope:
    """The envelope that the options describe, without a payload."""
    envelope = Envelope()
    for name, value in (("capability", capability), *options.items()):
        if value is not None:
            try:
                _set(envelope, name, value)
            except (TypeError, ValueError) as error:
                raise ReachError("INVALID", f"{name} cannot be {value!r:.60}: {error}") from None
    return envelope


def make_task(envelope: Envelope, callback: object) -> None:
    try:
        envelope.meta.task.callback = _text(callback or "")
    except (TypeError, ValueError):
        raise ReachError("INVALID", "callback must be an http(s) URL or a capability") from None


def _set(envelope: Envelope, name: str, value: Any) -> None:
    if name in _HEADER_FIELDS:
        setattr(envelope.header, _HEADER_FIELDS[name], _text(value))
    elif name in _META_FIELDS:
        setattr(envelope.meta, name, _text(value))
    elif name == "timeout":
        if type(value) not in (int, float) or not 0 < value <= _MAX_TIMEOUT_SECONDS:
            raise ValueError("expected seconds, above 0 and at most 30 days")
        envelope.meta.timeout_ms = math.ceil(value * 1000)
    elif name == "priority":
        if _text(value) not in _PRIORITIES:
            raise ValueError("expected low, normal or high")
        envelope.header.priority = _PRIORITIES[value]
    elif name in ("labels", "call_path"):
        if not isinstance(value, list | tuple | set):
            raise TypeError("expected a list")
        (envelope.header.labels if name == "labels" else envelope.meta.call_path).extend(map(_text, value))
    elif name == "content_type":
        envelope.content_type = _text(value)
    elif name == "states":
        if not isinstance(value, bool):
            raise TypeError("expected true or false")
        envelope.meta.report_states = value
    elif name != "on_progress":
        known = ", ".join(sorted(CallOptions.__optional_keys__ - {"on_progress"}))
        raise ReachError("INVALID", f"{name!r:.60} is no option of a call; these are: {known}")


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError("expected text")
    return value
