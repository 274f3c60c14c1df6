import asyncio
import contextlib
import sys

import aiohttp
import pytest

from agentreach.testing.ports import free_port
from tests.gateway.chat import openai_client
from tests.gateway.clients import a2a_client, mcp_client, reply, send
from tests.waiting import eventually

CARD = ".well-known/agent-card.json"


async def status(url, token=None, method="GET", **headers):
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    async with aiohttp.request(method, url, headers=headers) as response:
        return response.status


@contextlib.asynccontextmanager
async def own_gateway(stack, name, prefix="", *flags):
    listen, ops = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    url = f"http://{listen.replace('127.0.0.1', 'localhost')}{prefix}"
    flags = [f"--listen={listen}", f"--ops={ops}", f"--routers={stack.routers[0]}", f"--gateway-url={url}", *flags]
    process = stack.process(name, [sys.executable, "-m", "reach_cli", "serve", "gateway", *flags])
    process.ready_url, process.metrics_url = f"http://{ops}/readyz", f"http://{ops}/metrics"
    await process.start()
    try:
        yield url, process
    finally:
        await stack.processes.pop(name).stop()


@pytest.mark.parametrize("method, path", [("POST", "mcp"), ("POST", "a2a/x"), ("GET", f"a2a/x/{CARD}"), ("GET", "x")])
@pytest.mark.parametrize("token", [None, "reach_wrong", "naïve"])
async def test_every_route_needs_a_token(stack, method, path, token):
    assert await status(f"{stack.gateways[0]}/{path}", token, method) == 401


async def test_a_card_needs_the_right_to_call_a_known_host_and_a_live_token(stack, agents, name):
    await agents.sdk()
    url = f"{stack.gateways[0]}/a2a/{name}/{CARD}"
    made = await asyncio.to_thread(stack.control.create_token, name, call=[name])
    assert await status(url, made.token) == 200
    assert await status(url, await stack.create_token("stranger", call=["other"])) == 404
    for headers in ({"Host": "evil.example"}, {"Origin": "http://evil.example"}, {"Origin": "null"}, {"Host": "[x"}):
        assert await status(url, made.token, **headers) == 403
    (token_id,) = (each.id for each in await asyncio.to_thread(stack.control.tokens) if each.principal.name == name)
    await asyncio.to_thread(stack.control.revoke_token, token_id)
    await stack.synced()
    assert await status(url, made.token) == 401


async def test_behind_a_prefix_with_few_clients_it_serves_and_then_drains(stack, agents, name):
    agent = await agents.http("echo", "echo", "hold")
    async with own_gateway(stack, f"own-{name}", "/edge/reach", "--max-clients=1") as (url, process):
        bearer = {"Authorization": f"Bearer {stack.token}"}
        async with aiohttp.request("GET", f"{url}/a2a/{name}/{CARD}", headers=bearer) as response:
            card = await response.json()
        assert {card["url"], *(each["url"] for each in card["supportedInterfaces"])} == {f"{url}/a2a/{name}"}
        assert "127.0.0.1" not in str(card)
        for version in ("1.0", "0.3"):
            async with a2a_client(url, stack.token, name, version) as client:
                assert reply(await send(client, version)) == [version]
        for base in (url, url.removesuffix("/edge/reach")):
            async with openai_client(base, stack.token) as client:
                assert (await client.models.retrieve(name)).id == name

        async with mcp_client(url, stack.token) as client:
            await client.list_tools()
            call = asyncio.create_task(client.call_tool(name, {"n": 1}))
            await eventually(lambda: agent.running)
            for other in "abc":
                assert await status(f"{url}/a2a/{name}/{CARD}", await stack.create_token(other, call=[name])) == 200
            assert (await stack.metrics(process.name))["reach_gateway_clients"] <= 2
            stopping = asyncio.create_task(process.stop())
            await eventually(lambda: "draining" in process.log.read_text())
            await asyncio.sleep(0.5)  # Long enough for a gateway that does not drain to be gone.
            agent.release.set()
            assert (await call).structured_content == {"n": 1}
            await stopping
