"""How an adapter describes a failed attempt, and what its caller is told of it. No I/O."""

from dataclasses import dataclass
from enum import Enum

from agentreach.errors import ReachError
from agentreach.v1.frame_pb2 import RAN_NO, RAN_UNKNOWN, RAN_YES, Ran


class Fault(Enum):
    """Each value is what a call's event says of such an attempt."""

    UNREACHABLE = "unreachable"
    """No connection, or the instance is draining. It did not run."""
    DECLINED = "declined"
    """The handler asked for a retry. It did not run."""
    THROTTLED = "throttled"
    """429."""
    FAILED = "failed"
    """5xx, or the handler crashed."""
    SILENT = "timed out"
    """The attempt timed out."""
    LOST = "connection lost"
    """The link broke after the request was sent."""
    FINAL = ""
    """An answer that another attempt would not change, such as a rejection."""


_CODES = {
    Fault.UNREACHABLE: ("NO_INSTANCE", RAN_NO),
    Fault.DECLINED: ("UNAVAILABLE", RAN_NO),
    Fault.THROTTLED: ("RATE_LIMITED", RAN_NO),
    Fault.FAILED: ("AGENT_ERROR", RAN_YES),
    Fault.SILENT: ("TIMEOUT", RAN_UNKNOWN),
    Fault.LOST: ("AGENT_ERROR", RAN_UNKNOWN),
}
# The codes that mean "could not be served", for which a fallback may be used.
UNSERVED = {"NO_INSTANCE", "BREAKER_OPEN", "OVERLOADED", "UNAVAILABLE", "RATE_LIMITED", "TIMEOUT", "AGENT_ERROR"}


@dataclass(slots=True)
class Failure:
    """An adapter's account of an attempt. `message` continues a sentence that begins with the agent's name."""

    fault: Fault
    message: str
    # Both follow from the fault, unless that is FINAL. FAILED may also say that it is unknown whether it ran.
    code: str = ""
    ran: Ran.ValueType = RAN_YES
    status: int = 0
    retry_after: float = 0
    payload: bytes = b""
    content_type: str = ""
    # The agent only repeated what an earlier call had met with.
    replayed: bool = False
    # Something between the router and the agent failed.
    blameless: bool = False
    # The cause is a nested call or policy's mapping. A rollout compares such failures, and the breaker ignores them.
    indirect: bool = False
    # A nested call was denied, or was a write that ran, so the call must not be made again.
    denied: bool = False
    # For policy's error rules alone: the protocol's code for the failure, and the JSON that came with it.
    own_code: str = ""
    detail: bytes = b""

    def __post_init__(self) -> None:
        if self.fault is not Fault.FINAL:
            in_doubt = self.fault is Fault.FAILED and self.ran == RAN_UNKNOWN
            self.code, self.ran = ("AGENT_ERROR", RAN_UNKNOWN) if in_doubt else _CODES[self.fault]

    def to_error(self, agent: str) -> ReachError:
        message = self.message if self.fault is Fault.FINAL else f"{agent} {self.message}"
        return ReachError(self.code, message, retry_after=self.retry_after)


class Failed(Exception):
    """Ends an adapter's exchange with this failure."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure

    @classmethod
    def invalid(cls, message: str) -> "Failed":
        """For a request that cannot be sent as it is."""
        return cls(Failure(Fault.FINAL, message, "INVALID", RAN_NO))


def for_caller(error: ReachError, answer: Failure | None, *, idempotent: bool, ran: Ran.ValueType) -> ReachError:
    """Says whether the caller may send the call again, and never hides that a write may have run."""
    if ran == RAN_UNKNOWN and not idempotent and error.code not in ("OUTCOME_UNKNOWN", "CANCELLED"):
        return ReachError("OUTCOME_UNKNOWN", f"the write may or may not have run: {error.message}")
    error.retryable = error.code in UNSERVED and (idempotent or ran == RAN_NO) and not (answer and answer.denied)
    return error
