"""Recognises JSON under the labels that HTTP clients put on a body when their user names none."""

import codecs
import re

from agentreach.wire import payloads
from reach_router.adapters import formats

# Any further parameter was chosen on purpose.
_LABEL = re.compile(r"(text/plain|text/json|application/x-www-form-urlencoded)\s*(;\s*charset=[^;]*)?", re.IGNORECASE)
_FROM_FETCH = "text/plain;charset=UTF-8"


def of_body(label: str, body: bytes) -> str:
    return payloads.JSON if (found := _LABEL.fullmatch(label)) and _is_json(found[1].lower(), label, body) else label


def _is_json(media: str, label: str, body: bytes) -> bool:
    body = body.removeprefix(codecs.BOM_UTF8)
    first = body[:64].lstrip()[:1]
    if media != "text/plain":
        # `curl -d` labels whatever it sends as a form.
        return media == "text/json" or b"=" not in body or first in (b"{", b"[", b'"')
    if label == _FROM_FETCH:
        # A broken object is refused as such, since no handler expects it as bytes.
        return first == b"{" or formats.is_json(body)
    # The text 42 may be meant as text.
    return first in (b"{", b"[") and formats.is_json(body)
