"""An attached agent serves like any other, through its own router and through the rest."""

import asyncio
import os

import psutil
import pytest

from agentreach import Agent
from agentreach.transport.framing import ATTACH, DELIVER, SECRET_KEY, WINDOW, streams
from tests.agents import SdkAgent
from tests.relay import Relay
from tests.waiting import ends_with, eventually, fails


@pytest.fixture
def attach(stack, agents):
    """Attaches a handler to the first router."""
    return lambda handler, **options: agents.serve(handler, attach=True, **{"routers": stack.routers[0]} | options)


@pytest.fixture(params=["own router", "relayed"])
def client(request, each_router):
    return each_router[request.param == "relayed"]


async def echo(payload):
    return payload


def ports():
    return {each.laddr for each in psutil.Process().net_connections() if each.status == psutil.CONN_LISTEN}


async def test_it_needs_one_address_and_a_token_and_opens_no_port(stack, each_router, name, tmp_path):
    token, before = await stack.create_token(name, offer=[name]), ports()
    agent = Agent(name, attach=True, routers=stack.routers[0], token=token, context=tmp_path / "none.json")
    agent.capability(name)(echo)
    async with agent:
        await stack.synced()
        assert ports() == before
        assert [(await client.call(name, 7)).payload for client in each_router] == [7, 7, 7]


async def test_ten_mebibytes_pass_each_way(attach, client, name):
    await attach(echo)
    payload = os.urandom(10 << 20)
    assert (await client.call(name, payload)).payload == payload


async def test_progress_rejections_and_crashes_come_through(attach, client, name):
    async def report(payload, ctx):
        ctx.progress("half", 0.5)

    await attach(SdkAgent([report, "reject", "fail", "decline", "echo"]).handle)
    reports = []
    await client.call(name, on_progress=reports.append)
    assert [(each.message, each.fraction) for each in reports] == [("half", 0.5)]
    assert (await fails("REJECTED", client.call(name, 7))).payload == 7
    await fails("AGENT_ERROR", client.call(name))
    assert (await client.call(name)).attempts == 2


async def test_a_stalled_reader_holds_back_only_its_own_stream(attach, client, name):
    made, size = [], WINDOW // 4

    async def chunks(count):
        for number in range(count):
            made.append(count)
            yield bytes([number]) * size

    await attach(chunks)
    stalled = aiter(client.stream(name, 100))
    await anext(stalled)
    assert len((await client.call(name, 50)).payload) == 50
    assert made.count(100) < 10
    assert [chunk[0] async for chunk in stalled] == list(range(1, 100))


async def test_the_handler_is_cancelled_when_its_caller_leaves(attach, client, name):
    script = SdkAgent(["hold"])
    await attach(script.handle)
    call = asyncio.create_task(client.call(name))
    await eventually(lambda: script.running)
    call.cancel()
    await eventually(lambda: script.cancelled, 10)


async def test_it_makes_nested_calls(attach, client, name):
    async def outer(payload, ctx):
        return (await ctx.call(f"{name}-inner")).payload

    await attach(lambda payload, ctx: ctx.trace_id, capability=f"{name}-inner")
    await attach(outer)
    reply = await client.call(name)
    assert reply.payload == reply.trace_id


async def test_a_write_rejoins_its_run_when_the_agent_attaches_again(stack, attach, client, name):
    async with Relay(stack.routers[0]) as relay:
        script = SdkAgent(["hold"])
        agent = await attach(script.handle, routers=relay.address)
        call = asyncio.create_task(client.call(name, 7))
        await eventually(lambda: script.running)
        await relay.close()
        script.release.set()
        reply = await call
        assert (reply.payload, reply.attempts, len(script.hits)) == (7, 2, 1)
        await agent.__aexit__()


async def test_a_revoked_token_ends_the_attachment(stack, attach, each_router, name):
    created = await asyncio.to_thread(stack.control.create_token, name, offer=[name])
    await attach(echo, token=created.token)
    for client in each_router:
        await client.call(name)
    token_id = next(token.id for token in stack.control.tokens() if token.principal.name == name)
    await asyncio.to_thread(stack.control.revoke_token, token_id)
    for client in each_router:
        await eventually(lambda client=client: ends_with("NO_INSTANCE", client.call(name, timeout=1)))


async def test_only_a_token_that_may_offer_attaches(stack, attach, name):
    await fails("UNAUTHENTICATED", attach(echo, token="reach_wrong"))
    await fails("FORBIDDEN", attach(echo, token=await stack.create_token(name, call=["*"])), "offer")
    metadata = (("authorization", f"Bearer {stack.token}"), (SECRET_KEY, "short"))
    await fails("INVALID", streams.connect(stack.routers[0], ATTACH, metadata, "the router"), SECRET_KEY)


async def test_the_relay_takes_no_secret_but_the_agents(stack, attach):
    await attach(echo)
    for secret in ("", "x" * 32, stack.token):
        metadata = (("authorization", f"Bearer {secret}"),)
        await fails("UNAUTHENTICATED", streams.connect(stack.routers[0], DELIVER, metadata, "the router"))


@pytest.mark.parametrize("option", ["listen", "advertise"])
def test_an_address_of_its_own_is_a_mistake(option):
    with pytest.raises(ValueError, match="opens no port"):
        Agent("laptop", attach=True, **{option: "127.0.0.1:0"})
