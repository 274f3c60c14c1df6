"""The HTTP headers that say how a call is to be made, for every door that speaks HTTP."""

from collections.abc import Callable
from typing import Any

from agentreach.errors import ReachError

_OPTIONS = {
    "Idempotency-Key": "idempotency_key",
    "Reach-Priority": "priority",
    "Reach-Session": "session_id",
    # It wins, so that whoever passes on a delivery's headers under one token keeps its own callers apart.
    "Reach-Conversation": "session_id",
    "Reach-Auth-Token-Ref": "auth_token_ref",
    "traceparent": "traceparent",
    "tracestate": "tracestate",
}


def call_options(header: Callable[[str], str | None]) -> dict[str, Any]:
    options: dict[str, Any] = {name: value for key, name in _OPTIONS.items() if (value := header(key))}
    if timeout := header("Reach-Timeout"):
        try:
            options["timeout"] = float(timeout)
        except ValueError:
            raise ReachError("INVALID", f"Reach-Timeout must be a number of seconds, not {timeout!r:.40}") from None
    if path := header("Reach-Call-Path"):
        options["call_path"] = [name.strip() for name in path.encode(errors="replace").decode().split(",")]
    return options
