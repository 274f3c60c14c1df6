"""Each kind of caller sees a nested call's wait for approval as ordinary progress."""

import asyncio

import pytest

from tests.cli.conftest import Command
from tests.gateway.clients import mcp_client
from tests.ledger.people import Person
from tests.waiting import eventually


@pytest.fixture
async def approve(stack, agents, name):
    async def outer(payload, ctx):
        return (await ctx.call(f"{name}-pay", "paid")).payload

    async def approve():
        async def waiting():
            return [each for each in (await boss.ask("ListApprovals")).approvals if each.capability == f"{name}-pay"]

        await boss.ask("Decide", token=(await eventually(waiting))[0].token, decision="approve")

    await agents.serve(outer)
    await agents.sdk(capability=f"{name}-pay")
    await stack.apply({"capabilities": {f"{name}-pay": {"approval": {}}}})
    async with Person(stack.routers, await stack.create_token(f"boss-{name}", roles=["approver"])) as boss:
        yield approve


async def test_over_http(http, approve, name):
    response = await http.post(f"/v1/call/{name}", json={}, headers={"Accept": "text/event-stream"})
    first = await response.content.readuntil(b"\n\n")
    await approve()
    assert first.startswith(b"event: progress\n") and f"{name}-pay".encode() in first
    assert b'event: chunk\ndata: "paid"' in await response.content.read()


async def test_in_the_command(stack, approve, name):
    done, _ = await asyncio.gather(Command(REACH_CONTEXT=str(stack.context)).run("call", name, "--stream"), approve())
    assert done.stdout == '"paid"\n' and f"{name}-pay" in done.stderr and all(done.stderr.splitlines())


async def test_through_the_gateway(stack, approve, name):
    messages = []

    async def note(progress, total, message):
        messages.append(message)

    async with mcp_client(stack.gateways[0], stack.token) as client:
        result, _ = await asyncio.gather(client.call_tool(name, {}, progress_callback=note), approve())
    assert result.content[0].text == "paid" and f"{name}-pay" in messages[0]
