"""What the console's routes let through."""

import asyncio
import contextlib

import aiohttp
import pytest

from agentreach.testing import Stack
from tests.agents import Agents, SdkAgent
from tests.waiting import eventually


@pytest.fixture
async def session(stack):
    """`await session(token)` is an HTTP client that has signed in as the page does."""
    async with contextlib.AsyncExitStack() as exits:

        async def signed_in(token, url=stack.consoles[0]):
            http = await exits.enter_async_context(
                aiohttp.ClientSession(url, cookie_jar=aiohttp.CookieJar(unsafe=True))
            )
            response = await http.post("/api/session", json={"token": token}, headers={"Reach-Console-Key": ""})
            http.headers["Reach-Console-Key"] = (await response.json())["key"]
            return http

        yield signed_in


async def test_neither_half_of_a_session_opens_anything(session, admin):
    http = await session(admin)
    assert (await http.get("/api/agents")).status == 200
    assert (await http.get("/api/agents", headers={"Reach-Console-Key": "0" * 32})).status == 401
    key = http.headers.pop("Reach-Console-Key")
    assert (await http.get("/api/agents")).status == 401
    for path in ("/api/call", "/api/session"):
        assert (await http.post(path, json={"token": admin})).status == 403
    http.cookie_jar.clear()
    assert (await http.get("/api/agents", headers={"Reach-Console-Key": key})).status == 401


async def test_signing_out_ends_a_copy_of_the_session_and_no_other(session, admin):
    http, other = await session(admin), await session(admin)
    copy = {cookie.key: cookie.value for cookie in http.cookie_jar}
    assert (await http.get("/api/agents", cookies=copy)).status == 200
    assert (await http.delete("/api/session")).status == 200
    assert (await http.get("/api/agents", cookies=copy)).status == 401
    assert (await other.get("/api/agents")).status == 200


async def test_the_cookie_is_secure_under_https_and_the_page_has_a_strict_policy(session, admin):
    http = await session(admin)
    for scheme in ("http", "https"):
        response = await http.post("/api/session", json={"token": admin}, headers={"Origin": f"{scheme}://console"})
        assert ("Secure" in response.headers["Set-Cookie"]) == (scheme == "https")
    policy = (await http.get("/")).headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy


async def test_requests_have_the_roles_and_tenant_of_their_token(session, stack, tenant, shop):
    agent = await tenant.serve(SdkAgent([]).handle, "own")
    await tenant.control("apply", {"capabilities": {"own": {"timeout": 5}}})
    trace = f"/api/trace?id={(await shop.call('own')).trace_id}"
    drain, viewer = f"/api/agents/{agent.instance_id}/drain", await tenant.token("vera", "viewer")
    await tenant.has_events(1)

    http = await session(await tenant.token("nobody"))
    for path in (trace, "/api/traffic", "/api/search", "/api/in-flight", "/api/health", "/api/policy"):
        assert (await http.get(path)).status == 403
    http = await session(viewer)
    assert [(await each).status for each in (http.get(trace), http.get("/api/approvals"), http.post(drain))] == [
        200,
        403,
        403,
    ]
    http = await session(stack.token)
    assert [(await each).status for each in (http.get(trace), http.post(drain))] == [404, 404]
    assert '"own"' not in await (await http.get("/api/policy")).text()


async def test_bad_input_is_refused_with_its_cause(session, admin):
    http = await session(admin)
    for request, cause in (
        (lambda: http.get("/api/search?seconds=soon"), "seconds"),
        (lambda: http.get("/api/traffic?colour=red"), "colour"),
        (lambda: http.post("/api/call", data=b"\xff"), "not valid"),
        (lambda: http.post("/api/route", json={"labels": 5}), "labels"),
        (lambda: http.post("/api/call", data=b" " * (2 << 20)), "1 MiB"),
    ):
        response = await request()
        assert response.status in (400, 413)
        assert cause in (await response.json())["error"]["message"]


async def test_every_replica_lists_the_open_calls(session):
    async with Stack(ledgers=0, governors=0, observers=2) as stack, contextlib.AsyncExitStack() as exits:
        stuck = await Agents(stack, "slow", exits).sdk("hold", timeout_seconds=300)
        call = asyncio.create_task((await exits.enter_async_context(stack.client())).call("slow"))
        for url in stack.consoles:
            http = await session(stack.token, url)

            async def listed(http=http):
                return (await (await http.get("/api/in-flight")).json()).get("calls")

            assert [each["capability"] for each in await eventually(listed)] == ["slow"]
        stuck.release.set()
        await call
