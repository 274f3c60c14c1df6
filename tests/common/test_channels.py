"""Messages reach mock robots that enforce each receiver's rules, and callers' words stay text."""

import asyncio
import base64
import hmac
import json
import time
from dataclasses import replace

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from standardwebhooks import Webhook

from reach_common.outbound import channels
from reach_common.outbound.channels import DeliveryError, Message, send

ROBOTS = ["dingtalk", "wecom", "slack"]
SECRET = "SECret"
LINK = "https://reach.example/approve/abc"
MESSAGE = Message("m1", "Refund 退款", "amount: 900.5", LINK, {"task": "t1", "link": "other"})


class Robots:
    """`shown` is the last message as a reader would see it. `answer` replaces a robot's own answer."""

    answer = None
    secret = SECRET

    async def send(self, kind, message=MESSAGE, secret=SECRET):
        await send(self.session, kind, f"{self.url}{kind}?key=TOKEN", secret, message)

    async def handle(self, request):
        self.headers, self.query, self.raw = request.headers, request.query, await request.read()
        assert request.content_type == "application/json" and request.query["key"] == "TOKEN"
        if self.answer and request.path != "/webhook/moved":
            return await self.answer(request)
        return getattr(self, request.path.split("/")[1])(json.loads(self.raw))

    def webhook(self, body):
        return web.Response(status=204)

    def dingtalk(self, body):
        self.shown = body[body["msgtype"]]["content"]
        if self.secret:
            stamp = self.query.get("timestamp", "0")
            sign = base64.b64encode(hmac.digest(SECRET.encode(), f"{stamp}\n{SECRET}".encode(), "sha256")).decode()
            if self.query.get("sign") != sign or abs(int(stamp) / 1000 - time.time()) > 3600:
                return web.json_response({"errcode": 310000})
        return web.json_response({"errcode": 460101 if len(self.raw) > 20_000 else 0})

    def wecom(self, body):
        self.shown = body["text"]["content"]
        return web.json_response({"errcode": 40058 if len(self.shown.encode()) > 2048 else 0})

    def slack(self, body):
        texts = [block["text"]["text"] for block in body["blocks"]]
        self.shown = "\n".join([texts[0], *(text.strip("<>") for text in texts[1:])])
        if all(0 < len(text) <= 3000 for text in texts):
            return web.Response(text="ok")
        return web.Response(status=400, text="invalid_blocks")


@pytest.fixture
async def robots():
    robots, app = Robots(), web.Application()
    app.router.add_route("*", "/{path:.*}", robots.handle)
    async with TestServer(app) as server, aiohttp.ClientSession() as robots.session:
        robots.url = str(server.make_url("/"))
        yield robots


@pytest.mark.parametrize(("secret", "key"), [("whsec_c2VjcmV0cw", "whsec_c2VjcmV0cw=="), ("any text", b"any text")])
async def test_webhooks_verify_as_standard_webhooks(robots, secret, key):
    await robots.send("webhook", secret=secret)
    body = Webhook(key).verify(robots.raw, dict(robots.headers))
    assert body == {"task": "t1", "title": MESSAGE.title, "text": MESSAGE.text, "link": LINK}
    assert robots.headers["webhook-id"] == "m1"


async def test_an_empty_secret_means_unsigned_and_a_wrong_one_fails(robots):
    with pytest.raises(DeliveryError, match="310000"):
        await robots.send("dingtalk", secret="wrong")
    with pytest.raises(DeliveryError, match="base64"):
        await robots.send("webhook", secret="whsec_!")
    robots.secret = ""
    await robots.send("dingtalk", secret="")
    assert list(robots.query) == ["key"]
    await robots.send("webhook", secret="")
    assert "webhook-signature" not in robots.headers


@pytest.mark.parametrize("kind", ROBOTS)
async def test_a_short_message_arrives_whole(robots, kind):
    await robots.send(kind)
    assert robots.shown.split() == ["Refund", "退款", "│", "amount:", "900.5", LINK]


@pytest.mark.parametrize("kind", ROBOTS)
@pytest.mark.parametrize("filler", ["a", "退", "😀", '"', "&", "\n", "\ud800"], ids=ascii)
async def test_long_text_is_cut_and_title_and_link_survive(robots, kind, filler):
    for title in ("Refund", "Refund" + filler * 30_000):
        await robots.send(kind, replace(MESSAGE, title=title, text=filler * 30_000))
        assert robots.shown.startswith("Refund") and robots.shown.endswith("\n" + LINK)
        assert robots.shown.removesuffix(LINK).rstrip().endswith("…") and len(robots.shown.encode()) > 2000


@pytest.mark.parametrize("kind", ROBOTS)
async def test_payload_text_stays_text(robots, kind):
    words = '@all <@u> <!channel> <a href="http://x.example">go</a>\u202e\r\nhttps://x.example/a\u2028www.x.example'
    await robots.send(kind, replace(MESSAGE, title=words, text=words))
    _, *quoted, link = filter(None, robots.shown.splitlines())
    assert link == LINK and len(quoted) == 3 and all(line.startswith("│ ") for line in quoted)
    for live in ("@", "<", "://", "www.", ".example/", "\u202e"):
        assert live not in robots.shown.removesuffix(LINK)
    if kind == "slack":
        body = json.loads(robots.raw)
        assert body["blocks"][0]["text"]["type"] == "plain_text" and "<" not in body["text"]
        assert body["mrkdwn"] is body["unfurl_links"] is body["unfurl_media"] is False


@pytest.mark.parametrize(
    ("kind", "status", "text", "cause"),
    [
        ("wecom", 200, '{"errcode": 93000, "errmsg": "bad key TOKEN"}', "errcode 93000"),
        ("dingtalk", 200, "<html>TOKEN", "no errcode"),
        ("slack", 410, "channel_is_archived", "channel_is_archived"),
        ("slack", 200, "TOKEN", "not ok"),
        ("webhook", 500, "TOKEN", "HTTP 500"),
        ("webhook", 307, "", "HTTP 307"),
    ],
)
async def test_refusals_name_a_cause_and_no_secret(robots, kind, status, text, cause):
    async def answer(request):
        return web.Response(status=status, text=text, headers={"Location": "/webhook/moved?key=TOKEN"})

    robots.answer = answer
    with pytest.raises(DeliveryError, match=cause) as caught:
        await robots.send(kind)
    assert "TOKEN" not in str(caught.value)


async def test_a_bad_url_is_not_repeated(robots):
    with pytest.raises(DeliveryError, match=r"^the request failed \(\w+\)$"):
        await send(robots.session, "slack", "TOKEN", "", MESSAGE)


async def test_answers_are_bounded_in_size_and_time(robots, monkeypatch):
    done = asyncio.Event()

    async def unfinished(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b" " * size)
        await done.wait()
        return response

    robots.answer, size = unfinished, 10_000
    with pytest.raises(DeliveryError, match="no errcode"):
        await robots.send("wecom")
    size = 1
    await robots.send("webhook")
    monkeypatch.setattr(channels, "TIMEOUT", aiohttp.ClientTimeout(total=0.1))
    with pytest.raises(DeliveryError, match="no answer within"):
        await robots.send("wecom")
    done.set()
