"""Untrusted text as HTML in which nothing can hide: all of it is escaped, and what has no shape is given one."""

import base64
import html
import json
import re

from agentreach.errors import ReachError
from agentreach.wire import payloads

# Python counts these as printable, yet they draw nothing.
_BLANKS = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\U000e0100-\U000e01ef]"
)
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|\[\s*\]|\{\s*\}|[\[\]{},]|[^"\[\]{},]+')
_MAX_MARKS = 10_000
_MAX_LAID_OUT_BYTES = 64 * 1024
# Any deeper, and a phone has no room left for the text.
_MAX_INDENTS = 8


def as_html(text: str) -> str:
    return html.escape(text).translate({ord(each): f"<mark>{_name(each)}</mark>" for each in _hidden(text)})


def payload_html(payload: bytes, content_type: str) -> str:
    """Every byte, in order. JSON is indented by the style sheet alone, and is never written anew."""
    text = payload.decode(errors="surrogateescape")
    marks = len(text) - len(text.translate(dict.fromkeys(map(ord, _hidden(text)))))
    if marks > _MAX_MARKS:
        return f"<pre>{base64.b64encode(payload).decode()}</pre><p class=note>Shown in base64: it is not text.</p>"
    if len(payload) <= _MAX_LAID_OUT_BYTES and _is_json(payload, content_type):
        shown = f"<pre class=json>{_laid_out(text)}</pre>"
    else:
        # A parser drops the first newline after <pre>, which must not be the payload's.
        shown = f"<pre>\n{as_html(text)}</pre>"
    return shown + ("<p class=note>Highlighted codes stand for invisible characters.</p>" if "<mark>" in shown else "")


def _hidden(text: str) -> set[str]:
    return {each for each in set(text) if not each.isprintable() or _BLANKS.match(each)} - {"\n", "\t"}


def _name(character: str) -> str:
    """Bytes that are not UTF-8 arrive here as surrogates."""
    code = ord(character)
    return f"0x{code - 0xDC00:02X}" if 0xDC80 <= code <= 0xDCFF else f"U+{code:04X}"


def _is_json(payload: bytes, content_type: str) -> bool:
    try:
        return not isinstance(payloads.decode(payload, content_type), bytes)
    except ReachError:
        return False


def _laid_out(text: str) -> str:
    parts, depth = [], 0
    for token in _JSON_TOKEN.findall(text):
        if token in ("{", "["):
            depth += 1
            parts.append(token + ("<span class=level>" if depth <= _MAX_INDENTS else "<span>"))
        elif token in ("}", "]"):
            depth -= 1
            parts.append(f"</span>{token}")
        elif token.startswith('"'):
            parts.append(f"<bdi dir=ltr{_reading(token)}>{as_html(token)}</bdi>")
        else:
            parts.append(",<br>" if token == "," else token)
    return "".join(parts)


def _reading(string: str) -> str:
    """Many encoders write Chinese as escapes, which nobody can read. The style sheet shows this beside them."""
    if "\\u" not in string:
        return ""
    text = json.loads(string)
    named = text.translate({ord(each): f"[{_name(each)}]" for each in _hidden(text)})
    return f' data-reads="{html.escape(named)}"'
