"""The HTTP headers that say how a call is to be made, for every API that speaks HTTP."""

from collections.abc import Callable
from typing import Any

from agentreach.wire import hops

_OPTIONS = {
    "Idempotency-Key": "idempotency_key",
    "Reach-Priority": "priority",
    "Reach-Session": "session_id",
    # It wins, so that whoever passes on a delivery's headers under one token keeps its own callers apart.
    "Reach-Conversation": "session_id",
    "Reach-Auth-Token-Ref": "auth_token_ref",
}


def call_options(header: Callable[[str], str | None]) -> dict[str, Any]:
    return {name: value for key, name in _OPTIONS.items() if (value := header(key))} | hops.from_headers(header)
