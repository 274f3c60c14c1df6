"""A tenant other than `default` reaches only the private addresses that the operator gave it."""

import asyncio

import pytest

from agentreach.control import Control
from agentreach.transport import dial
from agentreach.v1.reach_pb2 import PingRequest, SendRequest
from agentreach.v1.reach_pb2_grpc import ReachStub
from tests.waiting import eventually, fails

RULE = "REACH_TENANT_ADDRESSES"


@pytest.fixture
async def acme(stack):
    return await stack.create_token("admin", tenant="acme", roles=["admin"], call=["*"], offer=["*"])


@pytest.fixture
async def beta(stack):
    return await stack.create_token("admin", tenant="beta", roles=["admin"], call=["*"], offer=["*"])


async def apply(stack, token, policy):
    with Control(stack.registry, token=token) as control:
        await asyncio.to_thread(control.apply, policy)
    await stack.synced()


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.4", "0x7f.1", "0.0.0.0", "[::1]", "[::ffff:127.0.0.1]"])
async def test_a_literal_address_is_refused_as_it_is_given(stack, acme, register, server, name, host):
    url, own = f"http://{host}:{(await server()).port}", (await server("127.0.0.3")).url
    assert "acme" in (await fails("FORBIDDEN", register(acme, url), RULE)).message
    await fails("FORBIDDEN", register(acme, own, health_check=url), RULE)
    auth = {"oauth2": {"token_url": url, "client_id": "reach", "client_secret_ref": name}}
    for policy in [
        {"systems": [{"name": name, "endpoint": url}]},
        {"systems": [{"name": name, "endpoint": own, "auth": auth}]},
        {"channels": {name: {"type": "slack", "url": url}}},
    ]:
        await fails("FORBIDDEN", apply(stack, acme, policy), RULE)


async def test_a_tenant_that_is_not_named_has_no_private_address(stack, register, server, name):
    token = await stack.create_token("admin", tenant=name, roles=["admin"], offer=["*"])
    await fails("FORBIDDEN", register(token, (await server()).url), f"{RULE}={name}=")


async def test_a_literal_callback_is_refused_as_it_is_given(stack, acme, server, name):
    async with stack.client(acme) as reach:
        await fails("FORBIDDEN", reach.submit(name, callback=(await server()).url), RULE)


async def test_no_adapter_follows_a_name_to_such_an_address(stack, acme, server, described, name):
    payroll = await server()
    await apply(stack, acme, {"systems": [{"name": name, **described(payroll)}]})
    async with stack.client(acme) as reach:
        await fails("NO_INSTANCE", reach.call(name, {"a": 1}), RULE)
    async with dial.channel(stack.routers[0]) as channel:
        pinged = await ReachStub(channel).Ping(PingRequest(), metadata=dial.bearer(acme))
    assert [each.problem for each in pinged.results if each.agent == name] == ["cannot be reached"]
    assert payroll.connections == 0


async def test_another_tenants_open_connection_is_not_borrowed(stack, acme, reach, register, server, name):
    payroll = await server()
    for token in (stack.token, acme):
        await register(token, payroll.named, idempotent=True)
    await reach.call(name, 1)
    async with stack.client(acme) as other:
        await fails("NO_INSTANCE", other.call(name, 2), RULE)
    assert len(payroll.requests) == 1


async def test_health_checks_pings_and_token_urls_are_held_to_it(stack, acme, register, server, name):
    payroll, own = await server(), await server("127.0.0.3")
    (folder := stack.directory / "secrets" / "acme").mkdir(parents=True, exist_ok=True)
    (folder / name).write_text("secret")
    auth = {"oauth2": {"token_url": payroll.named, "client_id": "reach", "client_secret_ref": name}}
    await apply(stack, acme, {"agents": {name: {"endpoints": ["127.0.0.3"], "auth": auth}}})
    await register(acme, own.url, health_check=payroll.named)
    await eventually(lambda: "the tenant acme" in stack.processes["registry"].log.read_text())
    async with stack.client(acme) as reach:
        await fails("UNAVAILABLE", reach.call(name), RULE)
    async with dial.channel(stack.routers[0]) as channel:
        pinged = await ReachStub(channel).Ping(PingRequest(), metadata=dial.bearer(acme))
    assert [each.problem for each in pinged.results if each.agent == name] == ["fails its health check"]
    assert payroll.connections == 0


async def test_callbacks_and_channels_are_held_to_it(stack, acme, register, server, name):
    payroll = await server()
    await register(acme, (await server("127.0.0.3")).url)
    channels = {name: {"type": "webhook", "url": payroll.named}}
    await apply(stack, acme, {"channels": channels, "capabilities": {f"{name}-tell": {"notify": name}}})
    async with stack.client(acme) as reach:
        await reach.submit(name, 1, callback=payroll.named)
        await reach.submit(f"{name}-tell", {"text": "hello"})
    await eventually(lambda: stack.processes["ledger"].log.read_text().count(RULE) == 2)
    assert payroll.connections == 0


async def test_an_sdk_agent_needs_no_grant(stack, acme, agents, name):
    await agents.serve(lambda payload: payload, token=acme)
    async with stack.client(acme) as reach:
        assert (await reach.call(name, 1)).payload == 1


async def test_neither_a_caller_nor_policy_can_name_another_tenant(stack, beta, server, name):
    agent = await server()
    (folder := stack.directory / "secrets" / "beta").mkdir(parents=True, exist_ok=True)
    (folder / name).write_text("default")
    auth = {"api_key": {"header": "reach-tenant", "secret_ref": name}}
    await apply(stack, beta, {"systems": [{"name": name, "endpoint": agent.url, "auth": auth}]})
    request = SendRequest(frames=[{"id": 1, "open": {"header": {"target_capability": name, "tenant": "default"}}}])
    async with dial.channel(stack.routers[0]) as channel:
        stream = ReachStub(channel).Send(metadata=dial.bearer(beta))
        await stream.write(request)
        await eventually(lambda: agent.requests)
        stream.cancel()
    assert agent.requests[0].getall("Reach-Tenant") == ["beta"]


async def test_a_health_check_a_callback_and_a_notice_say_their_tenant(stack, beta, register, server, name):
    agent, *others = [await server() for _ in range(4)]
    check, callback, channel = (each.named for each in others)
    await register(beta, agent.url, health_check=check)
    channels = {name: {"type": "webhook", "url": channel}}
    await apply(stack, beta, {"channels": channels, "capabilities": {f"{name}-tell": {"notify": name}}})
    async with stack.client(beta) as reach:
        await reach.submit(name, 1, callback=callback)
        await reach.submit(f"{name}-tell", {"text": "hello"})
    await eventually(lambda: all(each.requests for each in others))
    assert [each.requests[0]["Reach-Tenant"] for each in others] == ["beta"] * 3
