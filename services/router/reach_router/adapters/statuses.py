"""The one table that says what an HTTP status means. Other protocols map their own codes to a status first."""

import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

from agentreach.v1.frame_pb2 import RAN_NO, RAN_UNKNOWN, RAN_YES, Ran
from agentreach.wire import payloads
from reach_router.failures import Failed, Failure, Fault

_EXCERPT_CHARACTERS = 300
_MAX_RETRY_SECONDS = 86400

# The fault, and whether the agent ran. Any other 4xx is a rejection, and all else the agent's failure.
_MEANINGS = {
    # RFC 9110 lets a client repeat the request. But some servers also say this when their handler is slow.
    408: (Fault.FAILED, RAN_UNKNOWN),
    421: (Fault.DECLINED, RAN_NO),
    429: (Fault.THROTTLED, RAN_NO),
    # A proxy got no answer, and the agent behind it may still be at work. 52x are Cloudflare's.
    **dict.fromkeys((502, 504, 520, 522, 524), (Fault.FAILED, RAN_UNKNOWN)),
}


def is_rejection(status: int) -> bool:
    # 304 answers the caller's own condition, as 412 does.
    return status == 304 or (400 <= status < 500 and status not in _MEANINGS)


def failure_of(
    status: int,
    own_code: str,
    text: str = "",
    detail: bytes = b"",
    content_type: str = payloads.JSON,
    *,
    headers: Mapping[str, str] | None = None,
    authenticated: bool = False,
    sent: bool = True,
) -> Failure:
    """`text` is the agent's explanation, and `detail` its whole error. Both must be without secrets.

    `authenticated` says that the request had the router's credentials, and `sent` that it held the payload.
    """
    explained = f"the agent answered {own_code}: {text[:_EXCERPT_CHARACTERS].strip()}".removesuffix(": ")
    if status == 401 and authenticated:
        # Nothing is wrong with the caller's request, and another attempt would be refused too.
        message = f"the agent answered {own_code} to the router's credentials"
        failure = Failure(Fault.FINAL, message, "UNAVAILABLE", RAN_NO)
    elif status == 508 or is_rejection(status):
        failure = Failure(Fault.FINAL, explained, "LOOP" if status == 508 else "REJECTED", RAN_YES if sent else RAN_NO)
        failure.payload, failure.content_type = detail, content_type
    else:
        fault, ran = _MEANINGS.get(status, (Fault.FAILED, RAN_YES))
        fault = Fault.DECLINED if fault is Fault.FAILED and not sent else fault
        note = ", a redirect, which is not followed: set the endpoint to its target" if 300 <= status < 400 else ""
        failure = Failure(fault, f"answered {own_code}{note}", ran=ran)
    failure.status, failure.own_code, failure.detail = status, own_code, detail
    failure.retry_after = retry_after(headers or {})
    return failure


def retry_after(headers: Mapping[str, str]) -> float:
    """In seconds. A date is measured by the server's own clock, if it tells its time."""
    text = headers.get("Retry-After", "")
    if text.isascii() and text.isdigit():
        return min(float(text), _MAX_RETRY_SECONDS)
    return min(max(_time(text) - (_time(headers.get("Date", "")) or time.time()), 0), _MAX_RETRY_SECONDS)


def _time(date: str) -> float:
    try:
        return mktime_tz(parts) if (parts := parsedate_tz(date)) else 0
    except (ValueError, OverflowError):
        return 0


def too_large(ran: Ran.ValueType = RAN_YES) -> Failure:
    return Failure(Fault.FINAL, payloads.too_large("the reply").message, "TOO_LARGE", ran)


def within_limit(reply: tuple[bytes, str]) -> tuple[bytes, str]:
    if len(reply[0]) > payloads.MAX_PAYLOAD:
        raise Failed(too_large())
    return reply
