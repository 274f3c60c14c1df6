"""Failures in OpenAI's shape."""

import math
from typing import Any

from starlette.types import Send

from agentreach import ReachError
from agentreach.wire import exact_json, payloads
from agentreach.wire.listings import error_document
from reach_common.wire.chat_completions import OWN_ERROR
from reach_gateway.openai.responses import event, send_json

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class BadField(ReachError):
    def __init__(self, param: str, message: str) -> None:
        super().__init__("INVALID", message)
        self.param = param


async def send_error(error: ReachError, send: Send, has_started: bool, *, may_retry: bool = False) -> None:
    """A stream that has started ends with the error as an event, and without [DONE]."""
    status, body = _response_to(error)
    if has_started:
        return await send({"type": "http.response.body", "body": event(body)})
    # OpenAI's clients would otherwise retry any 408, 409, 429 and 5xx, whether or not it ran.
    headers = {"X-Should-Retry": "true" if may_retry else "false"}
    if error.trace_id:
        headers |= {"X-Request-Id": error.trace_id, "Reach-Trace-Id": error.trace_id}
    if error.retry_after or error.code == "RATE_LIMITED":
        headers["Retry-After"] = str(retry_seconds(error))
    if error.code == "UNAUTHENTICATED":
        headers["WWW-Authenticate"] = "Bearer"
    return await send_json(send, body, status, headers)


def retry_seconds(error: ReachError) -> int:
    return max(1, math.ceil(error.retry_after))


def _response_to(error: ReachError) -> tuple[int, bytes]:
    status, document = error.http_status, error_document(error)
    match error.payload:
        case {**own} if error.code != "OUTCOME_UNKNOWN" and (said := _own_error(own.get(OWN_ERROR), status)):
            status, body = said
            if isinstance(body, dict) and body.get("error"):
                return status, exact_json.dumps(body)
            document["payload"] = body
        case bytes():
            document["payload"] = payloads.as_value(error.payload, "text/plain")
    kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
    param = error.param if isinstance(error, BadField) else None
    return status, exact_json.dumps({"error": document | {"type": kind, "param": param}})


def _own_error(own: object, usual_status: int) -> tuple[int, Any] | None:
    """What an `openai` system itself answered."""
    match own:
        case {"status": str(status), "body": body}:
            return int(status) if status.isdecimal() and 400 <= int(status) < 600 else usual_status, body
    return None
