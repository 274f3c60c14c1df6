"""Lets the next turn of a chat answer a question, or collect what waited for approval.

A front end sends back nothing of a reply but its text. So such a reply ends with a link definition, which Markdown
does not show. It is signed with the token, since many people can share a front end, and each can edit a message.
"""

import base64
import hmac
import re
from typing import Any

import msgspec

from agentreach.wire import exact_json
from reach_gateway.callers import Caller

LABEL = "[agent-reach]: #"
_BOOKMARK = re.compile(rf"\n{{0,2}}{re.escape(LABEL)}([\w.-]*)\n?", re.ASCII)


class Bookmark(msgspec.Struct, array_like=True):
    model: str
    capability: str
    session_id: str = ""
    task_id: str = ""

    def as_text(self, caller: Caller) -> str:
        content = base64.urlsafe_b64encode(msgspec.json.encode(self)).decode().rstrip("=")
        return f"\n\n{LABEL}{_signed(caller, content)}"


def verified(caller: Caller, signed: str) -> Bookmark | None:
    content = signed.partition(".")[0]
    if not hmac.compare_digest(signed, _signed(caller, content)):
        return None
    return msgspec.json.decode(base64.urlsafe_b64decode(f"{content}=="), type=Bookmark)


def take_out(messages: bytes) -> tuple[bytes, str]:
    """The messages as an agent is to see them, and the bookmark of the last reply if it has one."""
    conversation, last = exact_json.loads(messages, as_written=True), ""
    for message in conversation:
        # A turn that failed leaves an empty reply in some front ends.
        if message["role"] == "assistant" and (message.get("content") or message.get("tool_calls")):
            last = ""
            for holder, key in _texts(message):
                last = [last, *_BOOKMARK.findall(holder[key])][-1]
                holder[key] = _BOOKMARK.sub("", holder[key])
    return exact_json.dumps(conversation), last


def _texts(message: dict[str, Any]) -> list[tuple[dict[str, Any], str]]:
    if not isinstance(parts := message.get("content"), list):
        return [(message, "content")] if isinstance(parts, str) else []
    return [(part, "text") for part in parts if isinstance(part, dict) and isinstance(part.get("text"), str)]


def _signed(caller: Caller, content: str) -> str:
    return f"{content}.{caller.sign(LABEL + content)[:32]}"
