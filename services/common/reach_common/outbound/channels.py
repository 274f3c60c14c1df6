"""Sends one message to a chat robot or a webhook, within that receiver's rules.

Titles and texts hold callers' words, so robots get them as inert text. A robot's URL is a secret, so errors repeat
neither a library's message nor a receiver's free text.
"""

import base64
import hmac
import html
import json
import re
import time
from bisect import bisect_right
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import aiohttp

from agentreach.wire import exact_json
from reach_common import dial, names

TIMEOUT = aiohttp.ClientTimeout(total=10)
MAX_ANSWER = 4096
MAX_TITLE = 200
DINGTALK_BODY_BYTES = 20_000
WECOM_CONTENT_BYTES = 2048
SLACK_SECTION_CHARACTERS = 3000

# Control characters, those that hide or reorder text, and halves of surrogate pairs.
_UNSEEN = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ud800-\udfff]")
# What makes a chat app see an address: the colon after a scheme, the dot after www, a host's last dot before a path.
_ADDRESS = re.compile(r":(?=//)|(?<=www)\.|\.(?=[\w-]{1,63}(?::\d{1,5})?(?:/|[?#]\w))", re.IGNORECASE)
# Every mention and tag needs one of these. Their full-width forms read the same and do nothing.
_MARKUP = str.maketrans("@<", "＠＜")


class DeliveryError(Exception):
    """The receiver did not acknowledge. The cause is safe to log and show."""


@dataclass(frozen=True)
class Message:
    id: str
    title: str
    text: str
    link: str = ""
    data: Mapping[str, Any] = field(default_factory=dict)


async def send(
    session: aiohttp.ClientSession,
    kind: Literal["webhook", "dingtalk", "wecom", "slack"],
    url: str,
    secret: str,
    message: Message,
) -> None:
    """Makes one attempt. WeCom and Slack have no signature, so they ignore the secret."""
    match kind:
        case "webhook":
            body = {**message.data, "title": message.title, "text": message.text, "link": message.link}
            await post_signed(session, url, secret, message.id, exact_json.dumps(body))
        case "dingtalk":
            content = _fit(message, lambda words: len(_text_body(words, message.link)), DINGTALK_BODY_BYTES)
            answer = await _post(session, url, _text_body(content, message.link), query=_dingtalk_signature(secret))
            _check_errcode(*answer)
        case "wecom":
            content = _fit(message, lambda words: len(_content(words, message.link).encode()), WECOM_CONTENT_BYTES)
            _check_errcode(*await _post(session, url, _text_body(content, message.link)))
        case "slack":
            content = _fit(message, lambda words: len(_escape(words)), SLACK_SECTION_CHARACTERS)
            _check_slack(*await _post(session, url, _slack_body(content, message.link)), url)
        case _:
            raise DeliveryError(f"{kind!r} is not a kind of channel")


async def post_signed(session: aiohttp.ClientSession, url: str, secret: str, id: str, body: bytes) -> None:
    """Posts JSON as Standard Webhooks describes; without a secret there is no signature. Any 2xx acknowledges."""
    timestamp = str(int(time.time()))
    headers = {"webhook-id": id, "webhook-timestamp": timestamp}
    if secret:
        headers["webhook-signature"] = "v1," + _sign(_key(secret), f"{id}.{timestamp}.".encode() + body)
    status, _ = await _post(session, url, body, headers=headers, read=0)
    _check_status(status)


def _key(secret: str) -> bytes:
    if not secret.startswith("whsec_"):
        return secret.encode()
    encoded = secret.removeprefix("whsec_")
    try:
        return base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        raise DeliveryError("the secret is not base64 after its prefix") from None


def _sign(key: bytes, content: bytes) -> str:
    return base64.b64encode(hmac.digest(key, content, "sha256")).decode()


def _dingtalk_signature(secret: str) -> dict[str, str]:
    if not secret:
        return {}
    timestamp = str(int(time.time() * 1000))
    return {"timestamp": timestamp, "sign": _sign(secret.encode(), f"{timestamp}\n{secret}".encode())}


def _inert(line: str) -> str:
    return _ADDRESS.sub(r"[\g<0>]", _UNSEEN.sub("\ufffd", line)).translate(_MARKUP)


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "…"


def _fit(message: Message, size: Callable[[str], int], limit: int) -> str:
    """The title on one line, then as much text as fits, quoted so that no line of it can pass for the link's."""
    title = _cut(_inert(" ".join(message.title[:limit].splitlines())), MAX_TITLE)
    text = "".join(f"\n│ {_inert(line)}" for line in message.text[:limit].splitlines())
    fitting = bisect_right(range(len(text) + 1), limit, key=lambda length: size(title + _cut(text, length)))
    if not fitting:
        raise DeliveryError("the title and the link are too long for this robot")
    return title + _cut(text, fitting - 1)


def _content(words: str, link: str) -> str:
    return f"{words}\n\n{link}" if link else words


def _text_body(words: str, link: str) -> bytes:
    return json.dumps({"msgtype": "text", "text": {"content": _content(words, link)}}, ensure_ascii=False).encode()


def _escape(text: str) -> str:
    return html.escape(text, quote=False)


def _slack_body(words: str, link: str) -> bytes:
    texts: list[dict[str, Any]] = [{"type": "plain_text", "text": _escape(words) or "…", "emoji": False}]
    if link:
        texts.append({"type": "mrkdwn", "text": f"<{_escape(link)}>", "verbatim": True})
    body = {
        "text": _escape(words.partition("\n")[0]),  # Shown in notifications.
        "blocks": [{"type": "section", "text": text} for text in texts],
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
    }
    return json.dumps(body).encode()


async def _post(
    session: aiohttp.ClientSession,
    url: str,
    body: bytes,
    *,
    headers: Mapping[str, str] | None = None,
    query: Mapping[str, str] | None = None,
    read: int = MAX_ANSWER,
) -> tuple[int, bytes]:
    headers = {"Content-Type": "application/json; charset=utf-8", **(headers or {})}
    try:
        async with session.post(
            names.as_written(url),
            data=body,
            headers=headers,
            params=query,
            allow_redirects=False,
            raise_for_status=False,
            timeout=TIMEOUT,
        ) as response:
            answer = b""
            while chunk := await response.content.read(read - len(answer)):
                answer += chunk
            return response.status, answer
    except TimeoutError:
        raise DeliveryError(f"no answer within {TIMEOUT.total:g} s") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise DeliveryError(f"the request failed ({dial.cause(error)})") from None


def _check_status(status: int) -> None:
    if not 200 <= status < 300:
        raise DeliveryError(f"the receiver answered HTTP {status}")


def _check_errcode(status: int, answer: bytes) -> None:
    _check_status(status)
    try:
        code = int(json.loads(answer)["errcode"])
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        raise DeliveryError("the robot's answer has no errcode") from None
    if code:
        raise DeliveryError(f"the robot answered errcode {code}")


def _check_slack(status: int, answer: bytes, url: str) -> None:
    word = answer.decode(errors="replace").strip()
    if re.fullmatch(r"[a-z]{1,20}(_[a-z]{1,20}){1,7}", word) and word not in url:
        raise DeliveryError(f"Slack answered {word} (HTTP {status})")
    _check_status(status)
    if word != "ok":
        raise DeliveryError("Slack's answer is not ok")
