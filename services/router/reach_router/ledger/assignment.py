"""What a call must know when it is one try at a task."""

from dataclasses import dataclass

from agentreach.v1.ledger_pb2 import Question


@dataclass(slots=True)
class Assignment:
    id: str
    # Replaces an idempotency key, which makes it safe to hand a write out twice.
    key: str
    expires_at: float
    # Of the payload as the caller sent it.
    fingerprint: bytes
    payload_is_final: bool
    # The ledger has said that no earlier try has run.
    key_was_free: bool = False
    # Set by the call if a person must decide first.
    approval_request: Question | None = None
