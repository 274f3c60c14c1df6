"""The record that each finished call leaves. It holds no payload, and no text that an agent wrote."""

from typing import Literal

import msgspec

# Of the rows that routers send. A field may be added only at the end, and with a new version.
FORMAT = 1

Kind = Literal["agent", "system", "human", ""]

# Recorded in place of RATE_LIMITED if a fallback answered, since that caller was neither served nor told to wait.
DEGRADED = "DEGRADED"
# The codes of a call that could not be served. The others are answers, or the caller's own doing.
FAILURES = frozenset(
    {"AGENT_ERROR", "BREAKER_OPEN", "EXPIRED", "LOOP", "NO_INSTANCE", "OUTCOME_UNKNOWN", "OVERLOADED", "TIMEOUT"}
    | {"UNAVAILABLE", DEGRADED}
)

# An attempt's span id is its call's, with the attempt's number in place of the final 00.
SPAN_STEM = 14


class Event(msgspec.Struct, array_like=True, gc=False):
    tenant: str
    source: str
    capability: str
    """Empty if nothing matched."""
    agent: str
    """Empty if no instance was picked."""
    version: str
    kind: Kind
    protocol: str
    instance_id: str
    code: str
    started_at: float
    """Unix time."""
    seconds: float
    pending_seconds: float
    routed_seconds: float
    """Waiting for the capability's limits, the router's room or the ledger."""
    accepted_seconds: float
    """Waiting for a slot of the instance."""
    processing_seconds: float
    retrying_seconds: float
    silence_seconds: float
    """The longest wait for a word from the agent."""
    attempts: int
    id: str
    """32 hex digits, of which the first SPAN_STEM begin the call's span id."""
    trace_id: str = ""
    """Empty if the call began its trace, which then has the call's id."""
    parent_id: str = ""
    """The span that made the call: an attempt of another call, or a span of the caller's own."""
    depth: int = 0
    """The length of the call path that it came with."""
    msg_id: str = ""
    """Empty if the caller gave none, and the call's id served."""
    task_id: str = ""
    asked: str = ""
    """The name that the caller gave, where that is not the capability."""
    key: Literal["", "plain", "timestamp"] = ""
    """What the idempotency key looks like."""
    faults: str = ""
    """What went wrong with each attempt that failed, separated by commas."""
    degraded: bool = False
