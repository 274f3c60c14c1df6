"""The approval page shows a signed-in approver exactly what is asked, and only their own POST decides."""

import asyncio
import base64
import contextlib
import html
import re

import aiohttp
import pytest

from agentreach import ApprovalPending
from agentreach.testing import Stack
from reach_router.inbound.approval_ui.visible_text import payload_html
from tests.agents import HttpAgent
from tests.browser import PHONE, browser_page
from tests.waiting import eventually, fails

JSON = "application/json"
PAYLOAD = (
    '{"order":"A-1042","amount":1.10,"amount":9007199254740993,"reason":"商品破损 <b>x</b>",'
    '"note":"\\u9000\\u6b3e","to":"ab\u202ecd","items":[{"sku":"A-1"},[]]}'
)


class Desk:
    """A gated capability, and a visitor who keeps cookies as a browser does."""

    def __init__(self, stack, name, session, channel):
        self.stack, self.name, self.session, self.channel = stack, name, session, channel
        self.cookies = {}

    async def ask(self, client, **rule):
        await self.stack.apply(
            {
                "channels": {self.name: {"type": "webhook", "url": self.channel.url}},
                "capabilities": {self.name: {"approval": {"channel": self.name, **rule}}},
            }
        )
        with pytest.raises(ApprovalPending) as pending:
            await client.call(self.name, PAYLOAD.encode(), content_type=JSON, description="Refund <i>now</i>")
        self.task = pending.value.task
        notice = await eventually(lambda: [hit for hit in self.channel.hits if self.task.id.encode() in hit.body])
        self.url = self.stack.http[0] + re.search(r"/approve/\w+", notice[0].body.decode())[0]

    async def visit(self, method="GET", **options):
        async with self.session.request(
            method, self.url, cookies=self.cookies, allow_redirects=False, **options
        ) as response:
            self.cookies |= {name: cookie.value for name, cookie in response.cookies.items()}
            response.page = await response.text()
        if found := re.search(r'name=check value="(\w+)"', response.page):
            self.check = found[1]
        return response

    async def press(self, action, headers=None, **fields):
        return await self.visit("POST", data={"check": self.check, "action": action, **fields}, headers=headers)

    async def sign_in(self, token=None):
        await self.visit()
        response = await self.press("sign-in", token=token or await self.approver())
        self.page = (await self.visit()).page
        return response

    async def approver(self, name="mei", **scopes):
        return await self.stack.create_token(name, roles=["approver"], **scopes)

    async def is_pending(self):
        return (await self.task.status())["state"] == "AWAITING_APPROVAL"


@contextlib.asynccontextmanager
async def open_desk(stack, name):
    async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session, HttpAgent() as channel:
        yield Desk(stack, name, session, channel)


@pytest.fixture
async def desk(stack, name, reach):
    async with open_desk(stack, name) as opened:
        await opened.ask(reach)
        yield opened


async def test_a_preview_of_the_link_learns_nothing_and_decides_nothing(desk, name):
    for method in ("HEAD", "GET"):
        response = await desk.visit(method, params={"action": "approve"})
        assert response.status == 200 and name not in response.page and "A-1042" not in response.page
    assert re.match("default-src 'none';.*frame-ancestors 'none'", response.headers["Content-Security-Policy"])
    assert (response.headers["Cache-Control"], response.headers["Referrer-Policy"]) == ("no-store", "no-referrer")
    assert (await desk.press("approve")).status == 401
    await desk.sign_in()
    for method in ("HEAD", "GET"):
        await desk.visit(method, params={"action": "approve", "check": desk.check})
    assert await desk.is_pending()


async def test_pressing_twice_runs_it_once_and_a_change_of_mind_is_refused(desk, agents):
    agent = await agents.http()
    await desk.sign_in()
    presses = await asyncio.gather(*(desk.press("approve", comment="<u>好</u>") for _ in range(5)))
    assert {response.status for response in presses} == {303}
    await desk.task
    late = await desk.press("reject")
    assert late.status == 410 and "That changed nothing" in late.page and "value=approve" not in late.page
    assert re.search(r"Approved</b>by mei, \d{4}-.* UTC.*&lt;u&gt;好", late.page)
    assert [hit.body for hit in agent.hits] == [PAYLOAD.encode()]


async def test_a_form_from_elsewhere_does_nothing(desk):
    await desk.visit()
    anonymous = desk.check
    assert (await desk.press("sign-in", token=await desk.approver(), check="")).status == 403
    await desk.sign_in()
    for check in ("", "好", anonymous):
        assert (await desk.press("approve", check=check)).status == 403
    assert (await desk.press("approve", {"Sec-Fetch-Site": "same-site"})).status == 403
    assert (await desk.visit("POST", data=b"\xff=%ff&&")).status == 403
    assert await desk.is_pending()


async def test_bad_input_keeps_the_request_open_and_the_comment(desk):
    await desk.sign_in()
    assert (await desk.press("maybe")).status == 400
    response = await desk.press("approve", comment="长" * 4001)
    assert response.status == 413 and "长" * 4001 in response.page
    assert await desk.is_pending()


async def test_only_a_live_approver_of_the_tenant_sees_it(desk, stack, name):
    for token, status, words in (
        ("reach_错", 401, "unknown"),
        (await stack.create_token("ann", roles=["viewer"]), 403, "Not an approver"),
    ):
        response = await desk.sign_in(token)
        assert response.status == status and words in response.page and "reach_approver" not in desk.cookies
    await desk.sign_in(await desk.approver(tenant=name))
    assert "Unknown link" in desk.page and "A-1042" not in desk.page
    created = await asyncio.to_thread(stack.control.create_token, "mei", roles=["approver"])
    await desk.sign_in(f" {created.token}\n")
    assert "A-1042" in desk.page
    await asyncio.to_thread(stack.control.revoke_token, created.id)
    await stack.synced()
    assert (await desk.press("approve")).status == 401
    await desk.sign_in()
    assert "A-1042" in desk.page


async def test_the_cookie_is_no_token_and_cannot_be_made_without_one(desk, stack):
    created = await asyncio.to_thread(stack.control.create_token, "mei", roles=["approver"])
    await desk.sign_in(created.token)
    cookie = desk.cookies["reach_approver"]
    assert created.token not in cookie
    async with stack.client(cookie) as thief:
        await fails("UNAUTHENTICATED", thief.call(desk.name))
    for forged in (created.token, f"{created.id}.", f"{created.id}.{cookie[-100:]}", "é.é"):
        desk.cookies["reach_approver"] = forged
        assert (await desk.visit()).status == 401
    desk.cookies["reach_approver"] = cookie
    desk.url = desk.url.replace(*stack.http)
    for grace, status in ((3600, 200), (0, 401)):
        await asyncio.to_thread(stack.control.rotate_token, created.id, grace_seconds=grace)
        await stack.synced()
        assert (await desk.visit()).status == status


async def test_signing_out_ends_a_copy_of_the_cookie_at_every_router_and_no_other_sign_in(desk, stack):
    token = await desk.approver()
    await desk.sign_in(token)
    other_browser, desk.cookies = desk.cookies, {}
    await desk.sign_in(token)
    copy = dict(desk.cookies)
    assert (await desk.press("sign-out")).status == 303
    for url in (desk.url, desk.url.replace(*stack.http)):
        for cookies, status in ((copy, 401), (other_browser, 200)):
            desk.url, desk.cookies = url, dict(cookies)
            assert (await desk.visit()).status == status


async def test_no_number_of_later_sign_outs_brings_a_copy_back(desk):
    token, copies = await desk.approver(), []
    for _ in range(20):
        await desk.sign_in(token)
        assert "A-1042" in desk.page
        copies.append(dict(desk.cookies))
        await desk.press("sign-out")
    for desk.cookies in copies:
        assert (await desk.visit()).status == 401


async def test_a_broken_link_is_unknown(desk):
    await desk.sign_in()
    link = desk.url
    for desk.url in (link[:-1], f"{link}。", f"{link}/x", link.rpartition("/")[0] + "/"):
        response = await desk.visit()
        assert response.status == 404 and "Unknown link" in response.page


async def test_nobody_decides_their_own_request(desk, stack, name):
    token = await desk.approver(call=[name])
    async with stack.client(token) as client:
        await desk.ask(client)
        await desk.sign_in(token)
        assert "your own request" in desk.page and "value=approve" not in desk.page
        assert (await desk.press("approve")).status == 403
        assert await desk.is_pending()


async def test_withdrawn_and_expired_requests_say_so(desk, reach):
    await desk.task.cancel()
    await desk.sign_in()
    assert "Withdrawn" in desk.page and "value=approve" not in desk.page
    await desk.ask(reach, expires="3s")
    await fails("EXPIRED", desk.task)
    assert "Expired" in (await desk.visit()).page
    assert (await desk.press("approve")).status == 410


async def test_behind_https_the_cookie_is_secure_and_an_outage_loses_no_decision(name):
    async with (
        Stack(settings={"public_url": "https://reach.example/mesh"}) as stack,
        stack.client() as client,
        open_desk(stack, name) as desk,
    ):
        await desk.ask(client)
        cookie = (await desk.sign_in()).cookies["reach_approver"]
        assert cookie["secure"] and cookie["httponly"] and cookie["path"] == "/mesh/approve"
        await stack.processes["ledger"].kill()
        response = await desk.visit()
        assert response.status == 503 and "Unavailable for now" in response.page
        response = await desk.press("reject", comment="too much")
        assert response.status == 503 and 'value="too much"' in response.page
        await stack.processes["ledger"].start()

        async def recorded():
            return (await desk.press("reject", comment="too much")).status == 303

        await eventually(recorded)
        await fails("DENIED", desk.task, "too much")


@pytest.mark.parametrize(
    ("payload", "content_type", "shown"),
    [
        (b'{"a": 1e400, "a": "]\\",<"}', JSON, '{"a": 1e400, "a": "]\\",<"}'),
        (b"{<script>", JSON, "\n{<script>"),
        (b"\n<a>\x00\xff\r</a>", "text/xml", "\n\n<a>U+00000xFFU+000D</a>"),
        ('"\u200b\u3164\U000e0041"', JSON, '"U+200BU+3164U+E0041"'),
        (b"\0" * 20_000, "image/png", base64.b64encode(b"\0" * 20_000).decode()),
    ],
    ids=["json", "broken", "bytes", "invisible", "binary"],
)
def test_a_payload_is_shown_whole_and_as_text(payload, content_type, shown):
    block = payload_html(payload if isinstance(payload, bytes) else payload.encode(), content_type)
    assert html.unescape(re.sub("<[^>]*>", "", block.partition("</pre>")[0])) == shown


# The first run may have to install the browser.
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("scheme", "button", "ending"), [("light", "Approve", "Approved"), ("dark", "Reject", "Rejected")]
)
async def test_an_approver_decides_on_a_phone(desk, agents, tmp_path, scheme, button, ending):
    await agents.http()
    async with browser_page(**PHONE, color_scheme=scheme) as page:
        fetched, complaints = set(), []
        page.on("request", lambda request: fetched.add(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        await page.goto(desk.url)
        await page.screenshot(path=tmp_path / "sign-in.png")
        await page.get_by_label("token").fill(await desk.approver())
        await page.get_by_role("button", name="Sign in").tap()
        assert await page.locator("pre").text_content() == PAYLOAD.replace("\u202e", "U+202E")
        assert await page.locator("[data-reads]").get_attribute("data-reads") == "退款"
        assert "Refund <i>now</i>" in await page.inner_text("main")
        assert await page.evaluate("[document.documentElement.scrollWidth, document.cookie]") == [375, ""]
        await page.get_by_label("Comment").fill("已核对 photos")
        await page.screenshot(path=tmp_path / "request.png", full_page=True)
        await page.get_by_role("button", name=button).tap()
        assert re.search(f"{ending}.*mei.*已核对 photos", await page.get_by_role("status").inner_text(), re.S)
        await page.screenshot(path=tmp_path / "decided.png", full_page=True)
        await page.get_by_role("button", name="Sign out").tap()
        await page.get_by_label("token").wait_for()
        assert "reach_approver" not in {cookie["name"] for cookie in await page.context.cookies()}
        assert (fetched, complaints) == ({desk.url}, [])
    (receipt,) = (await desk.task.status())["receipts"]
    assert (receipt["decision"], receipt["comment"]) == (button.lower(), "已核对 photos")


async def test_a_sign_out_that_etcd_cannot_record_clears_the_cookie_and_says_so(name):
    async with Stack(governors=0) as stack, stack.client() as reach, open_desk(stack, name) as desk:
        await desk.ask(reach)
        await desk.sign_in()
        await stack.processes["etcd"].kill()
        response = await desk.press("sign-out")
        assert (response.status, desk.cookies["reach_approver"]) == (503, "")
        assert "revoke the token" in response.page
