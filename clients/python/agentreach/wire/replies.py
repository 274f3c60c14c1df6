"""What a caller gets back."""

from dataclasses import dataclass
from typing import Any

from agentreach.errors import ApprovalPending, ReachError
from agentreach.v1 import frame_pb2
from agentreach.wire import payloads

_as_written = False


def keep_numbers_as_written() -> None:
    """For a process that only passes replies on, and writes them with `exact_json`."""
    global _as_written
    _as_written = True


def state_name(state: frame_pb2.State.ValueType) -> str:
    return frame_pb2.State.Name(state).removeprefix("STATE_")


@dataclass(frozen=True, slots=True)
class Progress:
    """An agent's report, or with `states=True` a change of `state` such as ROUTED."""

    message: str
    fraction: float | None
    state: str | None

    @classmethod
    def from_proto(cls, progress: frame_pb2.Progress) -> "Progress":
        fraction = progress.fraction if progress.HasField("fraction") else None
        state = state_name(progress.state) if progress.state else None
        return cls(progress.message, fraction, state)


@dataclass(slots=True)
class Reply:
    payload: Any
    content_type: str
    agent: str
    version: str
    instance_id: str
    attempts: int
    trace_id: str
    replayed: bool
    degraded: bool = False
    """The payload is the policy's fallback; `reason` is the failure's code and `message` the policy's."""
    reason: str = ""
    message: str = ""


def outcome_of(end: frame_pb2.End, payload: bytes) -> Reply | ReachError:
    """For a streamed reply, the payload is left for the reader of its chunks to fill in."""
    content_type = end.content_type
    if end.HasField("error"):
        error = (ApprovalPending if end.task_id else ReachError).from_proto(end.error)
        try:
            error.payload = payloads.decode(payload, content_type, as_written=_as_written)
        except ReachError:
            error.payload = payload
        return error
    reply = Reply(None, content_type, end.agent, end.version, end.instance_id, end.attempts, end.trace_id, end.replayed)
    if end.HasField("degraded"):
        reply.degraded, reply.reason, reply.message = True, end.degraded.reason, end.degraded.message
    try:
        reply.payload = decode_reply(payload, content_type)
    except ReachError as error:
        error.trace_id = reply.trace_id
        return error
    return reply


def decode_reply(payload: bytes, content_type: str) -> Any:
    try:
        return payloads.decode(payload, content_type, as_written=_as_written)
    except ReachError as error:
        raise ReachError("AGENT_ERROR", f"in the agent's reply, {error.message}", payload=payload) from None
