"""What an error means, for protocols whose own codes have a counterpart among HTTP's statuses."""

from collections.abc import Mapping

from agentreach.v1.frame_pb2 import RAN_YES, Ran
from agentreach.wire import payloads
from reach_router.failures import Failed, Failure, Fault

_EXCERPT_CHARACTERS = 300


def failure_of(status: int, own_code: str, text: str, detail: bytes, *, authenticated: bool = False) -> Failure:
    """`text` is the agent's explanation, and `detail` the error as JSON."""
    if status == 429:
        failure = Failure(Fault.THROTTLED, f"answered {own_code}", status=status)
    elif status == 401 and authenticated:
        # Such an answer may quote the credentials, so the caller gets none of it.
        failure = Failure(Fault.DECLINED, f"refused the router's credentials with {own_code}")
    elif status == 403 and authenticated:
        failure = Failure(Fault.FINAL, f"the agent answered {own_code}", "REJECTED")
    elif 400 <= status < 500:
        message = f"the agent answered {own_code}: {text[:_EXCERPT_CHARACTERS]}".removesuffix(": ")
        failure = Failure(Fault.FINAL, message, "REJECTED", payload=detail, content_type=payloads.JSON)
    else:
        failure = Failure(Fault.FAILED, f"answered {own_code}", status=status)
    failure.own_code, failure.detail = own_code, detail
    return failure


def retry_after(headers: Mapping[str, str]) -> float:
    """In seconds. A date counts as none."""
    text = headers.get("Retry-After", "")
    return min(float(text), 86400) if text.isascii() and text.isdigit() else 0


def too_large(ran: Ran.ValueType = RAN_YES) -> Failure:
    return Failure(Fault.FINAL, payloads.too_large("the reply").message, "TOO_LARGE", ran)


def within_limit(reply: tuple[bytes, str]) -> tuple[bytes, str]:
    if len(reply[0]) > payloads.MAX_PAYLOAD:
        raise Failed(too_large())
    return reply
