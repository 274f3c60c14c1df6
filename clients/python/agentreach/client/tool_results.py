"""How a call ended, in words that a model can act on."""

import hashlib
from typing import Any, NamedTuple

from agentreach.client.tool_schemas import RESUME
from agentreach.errors import ApprovalPending, InputRequired, ReachError
from agentreach.wire import exact_json, payloads, texts
from agentreach.wire.replies import Reply

REPEATED = "It did not run again. This is the result of the same call made earlier:\n"

_ADVICE = {
    "INVALID": "Nothing was done. Correct the arguments, and call again.",
    "REJECTED": "The request was turned down. Do not send it again unchanged.",
    "DENIED": "It was not allowed. Do not try again, and tell the user.",
    "FORBIDDEN": "Do not try again.",
    "EXPIRED": "Nobody decided in time. Tell the user.",
    "OUTCOME_UNKNOWN": (
        "It may or may not have been done. To ask for its outcome, call again with exactly the same arguments, "
        "which will not do it twice. Do not change them to try again. If it stays unknown, tell the user."
    ),
}
_SAFE_TO_RETRY = "It is safe to try again later."
_NOT_SAFE_TO_RETRY = "Part of it may have been done. Do not try again before you have checked, or asked the user."


class Ticket(NamedTuple):
    """Names the task or the session that a later call goes on with. The model carries it, so nothing is stored."""

    task: str = ""
    session: str = ""

    def write(self, capability: str) -> str:
        text = f"{self.task}/{self.session}"
        # A miscopied session would begin a new conversation without a word.
        return f"{hashlib.sha256(f'{capability}/{text}'.encode(errors='replace')).hexdigest()[:6]}/{text}"

    @classmethod
    def read(cls, text: Any, capability: str) -> "Ticket":
        if not text:
            return cls()
        if (ticket := cls(*str(text).split("/", 2)[1:])).write(capability) != text:
            raise ReachError("INVALID", f"leave {RESUME} out, or copy it exactly from this tool's earlier result")
        return ticket


def of_reply(reply: Reply, output_schema: dict[str, Any] | None, limit: int) -> str:
    is_one_text = texts.is_one_text(output_schema) and texts.is_in_pieces(reply.payload)
    text = _shown("".join(reply.payload) if is_one_text else reply.payload, reply.content_type, limit)
    if not reply.degraded:
        return text
    failure = ": ".join(filter(None, (reply.reason, reply.message)))
    return f"FALLBACK: the call failed ({failure}). This is a default value, and not the real answer:\n{text}"


def of_error(error: ReachError, capability: str, limit: int) -> str:
    lines = [_cut(str(error), limit)]
    if error.payload not in (None, b"", {}):
        lines.append(_shown(error.payload, "text/plain", limit))
    if isinstance(error, InputRequired):
        if error.chunks:
            said = "".join(error.chunks) if texts.is_in_pieces(error.chunks) else error.chunks
            lines.insert(0, _shown(said, payloads.BYTES, limit))
        resume = _resume(Ticket(session=error.session_id), capability)
        lines.append(f"Call this tool again with the answer as its arguments, and {resume}. Ask the user if need be.")
    elif isinstance(error, ApprovalPending):
        resume = _resume(Ticket(task=error.task.id), capability)
        lines.append(
            f"It runs by itself once a person approves. Tell the user. For its result, call again with {resume}."
        )
    else:
        lines.append(_ADVICE.get(error.code) or (_SAFE_TO_RETRY if error.retryable else _NOT_SAFE_TO_RETRY))
    return "\n".join(lines)


def _resume(ticket: Ticket, capability: str) -> str:
    return f'{RESUME}="{ticket.write(capability)}"'


def _shown(value: Any, content_type: str, limit: int) -> str:
    def readable(each: Any) -> Any:
        if not isinstance(each, bytes):
            return each
        text = payloads.as_value(each, content_type)
        return text if isinstance(text, str) else f"[{len(each)} bytes of {content_type}, which cannot be shown]"

    value = list(map(readable, value)) if isinstance(value, list) else readable(value)
    # Some vendors refuse an empty result.
    return _cut(value if value and isinstance(value, str) else exact_json.dumps(value).decode(), limit)


def _cut(text: str, limit: int) -> str:
    return (
        text if len(text) <= limit else f"{text[:limit]}\n[Cut: the first {limit} of {len(text)} characters are shown.]"
    )
