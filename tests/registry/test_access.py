"""Every door needs a token, and a token opens only what its scopes name."""

import asyncio
import json

import grpc
import pytest

from agentreach import ReachError
from agentreach.control import Control
from agentreach.transport import dial
from agentreach.v1 import admin_pb2, agent_pb2, governor_pb2, reach_pb2, registry_pb2
from tests.waiting import fails

METHODS = [
    (service.name, method.name)
    for module in (admin_pb2, agent_pb2, governor_pb2, reach_pb2, registry_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
]


async def refusal(address, service, method, token):
    """The code with which an empty request is turned away."""
    async with dial.channel(address) as channel:
        call = channel.unary_unary(f"/agentreach.v1.{service}/{method}")
        with pytest.raises(grpc.RpcError) as caught:
            await call(b"", metadata=dial.bearer(token) if token else (), timeout=20)
    return ReachError.from_rpc(caught.value, address).code


@pytest.fixture
def acting_as(stack):
    """Calls one method of Control with a new token."""

    async def call(principal, method, *arguments, **options):
        with Control(stack.registry, token=await stack.create_token(**principal)) as control:
            return await asyncio.to_thread(getattr(control, method), *arguments, **options)

    return call


@pytest.mark.parametrize(("service", "method"), METHODS)
async def test_every_rpc_needs_a_token(stack, agents, service, method):
    doors = {"Reach": stack.routers[0], "Governor": stack.processes["governor"].address}
    if service == "Agent":
        doors[service] = (await agents.serve(lambda payload: None)).endpoint
    # These are for routers alone, so even an admin's token is the wrong one.
    internal = method in ("Deliver", "Govern", "Status")
    for token in ("", "wrong", *[stack.token] * internal):
        code = await refusal(doors.get(service, stack.registry), service, method, token)
        assert code == ("UNAVAILABLE" if method == "Status" else "UNAUTHENTICATED")


@pytest.mark.parametrize("method", [method for service, method in METHODS if service == "Admin"])
async def test_administration_needs_a_role(stack, method):
    only_reads = method.startswith(("Get", "List")) and method != "ListTokens"
    roles = [] if only_reads else ["viewer", "approver"]
    token = await stack.create_token("clerk", call=["*"], offer=["*"], roles=roles)
    assert await refusal(stack.registry, "Admin", method, token) == "FORBIDDEN"


@pytest.mark.parametrize(
    "route",
    ["POST call/a", "POST send", "POST route", "GET agents", "POST agents", "POST agents/a/heartbeat",
     "POST agents/a/drain", "DELETE agents/a"],
)  # fmt: skip
async def test_every_http_route_needs_a_token(http, route):
    method, path = route.split()
    for authorization in ("", "Bearer", "Bearer wrong"):
        response = await http.request(method, f"/v1/{path}", json={}, headers={"Authorization": authorization})
        assert (response.status, (await response.json())["error"]["code"]) == (401, "UNAUTHENTICATED")


@pytest.mark.parametrize(
    ("caller", "scope", "allowed"), [("shop-1", "t*", True), ("shop-1", "other", False), ("stranger", "*", False)]
)
async def test_a_call_needs_its_scope_and_the_agents_consent(stack, agents, http, name, caller, scope, allowed):
    agent = await agents.sdk(allowed_callers=["shop-*"])
    token = await stack.create_token(caller, call=[scope])
    headers = {"Authorization": f"Bearer {token}"}
    for path in ("send", "route"):
        for target in ({"capability": name}, {"agent": name}):
            assert (await http.post(f"/v1/{path}", json=target, headers=headers)).status == (200 if allowed else 403)
    async with stack.client(token) as reach:
        for call in (reach.call(name), reach.route(name)):
            await (call if allowed else fails("FORBIDDEN", call, caller))
    assert [hit.source for hit in agent.hits] == [caller] * 3 * allowed
    listing = await (await http.get("/v1/agents", headers=headers)).json()
    assert [each["endpoint"] for each in listing["agents"] if each["name"] == name] == [""] * allowed


async def test_a_token_registers_only_its_own_name_and_offers(stack, agents, name):
    token = await stack.create_token(name, offer=[f"{name}-*"])
    await agents.sdk(capability=f"{name}-a", agent=name, token=token)
    await fails("FORBIDDEN", agents.sdk(capability="refund", agent=name, token=token), "refund")
    await fails("FORBIDDEN", agents.sdk(capability=f"{name}-a", agent="bank", token=token), "bank")


@pytest.mark.parametrize("method", ["heartbeat", "drain", "deregister"])
async def test_an_instance_belongs_to_its_agent(agents, acting_as, name, method):
    instance_id = (await agents.http()).instance_id
    await fails("FORBIDDEN", acting_as({"agent": "rival", "offer": ["*"], "roles": ["viewer"]}, method, instance_id))
    await fails("FORBIDDEN", acting_as({"agent": name, "call": ["*"]}, method, instance_id), "offers")
    await fails("NOT_FOUND", acting_as({"agent": "boss", "tenant": "far", "roles": ["admin"]}, method, instance_id))
    await acting_as({"agent": name, "offer": [name]}, method, instance_id)


async def test_tenants_share_no_agents_and_no_policy(stack, agents, reach, policy, name):
    token = await stack.create_token(name, tenant=name, call=["*"], offer=["*"])
    ours = await agents.sdk()
    await policy(rate_limit={"per_minute": 1})
    async with stack.client(token) as theirs:
        await fails("UNMATCHED", theirs.call(name))
        own = await agents.sdk(token=token)
        assert {(await theirs.call(name)).instance_id for _ in range(4)} == {own.instance_id}
    assert (await reach.call(name)).instance_id == ours.instance_id


async def test_a_tenants_admin_rules_that_tenant_alone(stack, acting_as, name):
    boss = {"agent": "boss", "tenant": name, "roles": ["admin"]}
    assert {token.principal.tenant for token in await acting_as(boss, "tokens")} == {name}
    assert await acting_as(boss, "instances") == []
    assert await acting_as(boss, "policy") == (0, {})
    await fails("FORBIDDEN", acting_as(boss, "create_token", "spy", tenant="default"))
    await fails("FORBIDDEN", acting_as(boss, "settle", keep_running=False))
    await fails("NOT_FOUND", acting_as(boss, "revoke_token", stack.control.create_token("ours").id))


async def test_revoking_a_token_ends_its_use_on_an_open_stream(stack, agents, name):
    await agents.sdk()
    created = stack.control.create_token("brief", call=[name])
    async with stack.client(created.token) as reach:
        await asyncio.gather(*(reach.call(name) for _ in range(4)))
        stack.control.revoke_token(created.id)
        await stack.synced()
        for _ in range(4):
            await fails("UNAUTHENTICATED", reach.call(name), "revoked")


@pytest.mark.parametrize(
    ("scopes", "naming"), [({"roles": ["root"]}, "root"), ({"call": ["a b"]}, "a b"), ({"tenant": "a/b"}, "a/b")]
)
async def test_a_bad_scope_is_named(stack, scopes, naming):
    await fails("INVALID", stack.create_token("any", **scopes), naming)


async def test_secrets_are_never_listed_or_logged(stack, agents, reach, http, policy, name):
    token, server = await stack.create_token(name, call=["*"]), await agents.http(capability=f"{name}-http")
    await server.stop()
    await agents.register(f"{server.url}/?key=hush-query")
    desc = agent_pb2.AgentDesc(name=name, endpoint=f"127.0.0.1:{server.port}")
    instance_id = stack.control.register(desc, "hush-secret").instance_id
    await policy(retry={"max_retries": 0})
    error = await fails("NO_INSTANCE", reach.call(name))
    await http.get("/v1/agents", headers={"Authorization": "Bearer hush-wrong"})

    shown = [error, stack.control.tokens(), stack.control.instances(), await (await http.get("/v1/agents")).text()]
    shown += [process.log.read_text() for process in stack.processes.values()]
    shown.append(json.dumps(await stack.metrics("router-1")))
    stack.control.deregister(instance_id)
    for secret in (token, stack.token, "hush"):
        assert secret not in repr(shown)
