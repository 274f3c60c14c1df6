"""Checks an envelope and reads from it what routing needs."""

import math
import re
from typing import Literal

from agentreach import tracing
from agentreach.errors import ReachError
from agentreach.v1.envelope_pb2 import PRIORITY_HIGH, PRIORITY_LOW, Envelope, Header
from agentreach.wire.payloads import JSON
from reach_common import names
from reach_common.limits.priorities import HIGH, LOW, NORMAL
from reach_common.policy.schema import DEFAULT_IDLE_SECONDS, TIERS

# What a request needs of the ledger.
Mode = Literal["plain", "keyed", "submission"]

MAX_HEAD_BYTES = 32 * 1024
_MAX_FIELD_CHARACTERS = 512
# Only for envelopes that may come again.
_MAX_REMEMBERED, _MAX_REMEMBERED_BYTES = 8192, 200
_PRIORITIES = {PRIORITY_LOW: LOW, PRIORITY_HIGH: HIGH}
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-.*)?")
_TRACESTATE = re.compile(r"[!-~][ -~]{0,511}(?<! )")


class Request:
    """Everything but the payload. Calls with equal envelopes share one, so it never changes."""

    __slots__ = (
        "agent", "auth_ref", "callback", "capability", "content_type", "default_idle_timeout", "description", "extends",
        "head", "is_notable", "is_pinned", "is_plain", "key", "labels", "mode", "msg_id", "named", "parent_id", "path",
        "priority", "rejoin", "report_states", "request_id", "sampled", "session", "submits", "tier", "timeout",
        "trace_id",
    )  # fmt: skip

    def __init__(self, envelope: Envelope) -> None:
        header, meta = envelope.header, envelope.meta
        self.capability = header.target_capability
        self.agent = header.target_agent
        try:
            self.labels = names.label_set(header.labels)
        except ValueError as error:
            raise ReachError("INVALID", str(error)) from None
        self.description = header.description.strip()
        # Its labels may only narrow its name.
        self.is_pinned = False
        self.priority = _PRIORITIES.get(header.priority, NORMAL)
        self.msg_id = header.msg_id
        self.content_type = envelope.content_type = envelope.content_type or JSON
        self.session = meta.session_id
        self.key = meta.idempotency_key
        self.named = name_in(header) if self.key else ""
        self.auth_ref = meta.auth_token_ref
        self.path = tuple(meta.call_path)
        self.timeout = meta.timeout_ms / 1000
        self.extends = meta.timeout_extends = meta.timeout_extends or not self.timeout
        self.rejoin = meta.rejoin
        self.report_states = meta.report_states
        self.tier = TIERS.get(meta.timeout_policy)
        # A caller who says how long it will wait is believed.
        self.default_idle_timeout = DEFAULT_IDLE_SECONDS if self.extends else math.inf
        # W3C asks that a malformed traceparent start a new trace.
        trace = _TRACEPARENT.fullmatch(meta.traceparent) if meta.traceparent else None
        self.trace_id, self.parent_id, flags = trace.group(1, 2, 3) if trace else ("", "", "")
        self.sampled = tracing.is_sampled(flags)
        if meta.tracestate and not (trace and _TRACESTATE.fullmatch(meta.tracestate)):
            meta.tracestate = ""
        if meta.timeout_policy and self.tier is None:
            raise ReachError("INVALID", f"timeout_policy must be one of {', '.join(TIERS)}")
        _check_headers(
            content_type=self.content_type, accept=meta.accept, session_id=self.session, idempotency_key=self.key
        )
        if len(self.msg_id) > _MAX_FIELD_CHARACTERS:
            raise ReachError("INVALID", f"msg_id must be at most {_MAX_FIELD_CHARACTERS} characters")
        for name in self.path:
            _check_headers(call_path=name)
        self.submits = meta.HasField("task")
        self.callback = self.request_id = ""
        if self.submits:
            self.callback, self.request_id = _checked_callback(meta.task.callback.strip()), meta.task.request_id
            meta.ClearField("task")
        self.mode: Mode = "submission" if self.submits else "keyed" if self.key else "plain"
        self.is_plain = self.mode == "plain" and not (self.path or self.rejoin or self.auth_ref or self.report_states)
        # Its event has more to say than who called what.
        self.is_notable = bool(self.trace_id or self.msg_id or self.agent or self.path or self.key)
        meta.run_id, meta.once, meta.rejoin, meta.report_states = "", False, False, False
        envelope.DiscardUnknownFields()
        # What goes on to the agent, less what the router adds for each attempt.
        self.head = envelope.SerializeToString()


def name_in(header: Header) -> str:
    """What the caller asked for, in its own words."""
    labels = ",".join(sorted(names.label_set(header.labels)))
    return header.target_capability or f"{header.target_agent} {labels} {header.description.strip()}"


def _checked_callback(callback: str) -> str:
    try:
        return callback and (names.check_url if "://" in callback else names.check_name)(callback)
    except ValueError as error:
        raise ReachError("INVALID", f"callback must be an http(s) URL or a capability: {error}") from None


def _check_headers(**fields: str) -> None:
    """These become HTTP headers on the way to some agents."""
    for name, text in fields.items():
        if text and (len(text) > _MAX_FIELD_CHARACTERS or not text.isprintable()):
            raise ReachError("INVALID", f"{name} must be at most {_MAX_FIELD_CHARACTERS} printable characters")


def parse(head: bytes) -> Request:
    """`head` is a serialised envelope without its payload."""
    if (request := _remembered.get(head)) is not None:
        return request
    if len(head) > MAX_HEAD_BYTES:
        raise ReachError("TOO_LARGE", f"the envelope may take {MAX_HEAD_BYTES >> 10} KiB besides its payload")
    request = Request(Envelope.FromString(head))
    if len(head) <= _MAX_REMEMBERED_BYTES and not (
        request.trace_id or request.key or request.msg_id or request.submits
    ):
        if len(_remembered) >= _MAX_REMEMBERED:
            _remembered.clear()
        _remembered[head] = request
    return request


def outline(head: bytes) -> Request:
    """Of an envelope that `parse` refused, enough to find its event and to place that in its trace."""
    whole, kept = Envelope.FromString(head), Envelope()
    for name in ("target_capability", "target_agent", "msg_id"):
        setattr(kept.header, name, getattr(whole.header, name)[:_MAX_FIELD_CHARACTERS])
    kept.meta.traceparent = whole.meta.traceparent[:_MAX_FIELD_CHARACTERS]
    return Request(kept)


_remembered: dict[bytes, Request] = {}
BLANK = parse(b"")
