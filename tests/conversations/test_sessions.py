"""A session keeps its version and its instance, whichever router it comes through."""

import asyncio
from collections import Counter

from agentreach.control import Control
from tests.waiting import fails


async def placed(client, name, count):
    replies = await asyncio.gather(*(client.call(name, session_id=f"chat-{number}") for number in range(count)))
    return [reply.instance_id for reply in replies]


async def session_of(payload, ctx):
    return ctx.session_id


async def test_a_thousand_sessions_stay_and_only_those_of_a_leaving_instance_move(stack, agents, each_router, name):
    instances = [await agents.serve(session_of) for _ in range(5)]
    before, *others = [await placed(client, name, 1000) for client in each_router * 2]
    assert all(other == before for other in others)

    leaver = instances[0].instance_id
    await instances[0].__aexit__()
    await stack.synced()
    after, *others = [await placed(client, name, 1000) for client in each_router * 2]
    assert all(other == after for other in others)
    moved = Counter(old for old, new in zip(before, after, strict=True) if old != new)
    print(f"{moved.total()} of 1,000 sessions moved")
    assert moved.keys() == {leaver}
    assert 130 < moved[leaver] < 270


async def test_a_session_keeps_its_version_under_a_split(agents, each_router, policy, name):
    for version in ("v1", "v2"):
        await agents.serve(session_of, version=version)
    await policy(strategy="round_robin", split=[{"version": "v1", "weight": 50}, {"version": "v2", "weight": 50}])
    first, *others = [await placed(client, name, 60) for client in each_router]
    assert others == [first, first]
    assert len(set(first)) == 2


async def test_the_sessions_of_a_dead_instance_move_alike_at_every_router(agents, each_router, name):
    dead, *_ = [await agents.sdk(idempotent=True) for _ in range(3)]
    assert dead.instance_id in await placed(each_router[0], name, 60)
    await dead.relay.close()
    first, *others = [await placed(client, name, 60) for client in each_router]
    assert others == [first, first]
    assert dead.instance_id not in first


async def test_an_sdk_agent_gets_the_session_and_a_conversation_that_no_other_caller_has(stack, agents, reach, name):
    await agents.serve(lambda payload, ctx: [ctx.session_id, ctx.conversation])
    session, mine = (await reach.call(name, session_id="对话-1")).payload
    assert session == "对话-1"
    async with stack.client(await stack.create_token("other", call=[name])) as other:
        assert (await other.call(name, session_id=session)).payload[1] != mine
    assert (await reach.call(name)).payload[1] != (await reach.call(name)).payload[1]
    await fails("INVALID", reach.call(name, session_id="x" * 513), "512")


async def test_over_http_the_session_arrives_as_a_header_and_the_reply_names_the_instance(agents, http, name):
    server = await agents.http()
    async with http.post(f"/v1/call/{name}", json={}, headers={"Reach-Session": "chat-7"}) as response:
        assert response.headers["Reach-Instance"] == server.instance_id
    assert server.hits[0].headers["Reach-Session"] == "chat-7"


async def test_an_http_agent_gets_a_conversation_that_no_other_caller_or_tenant_has(stack, agents, name):
    server = await agents.http()
    abroad = await stack.create_token("admin", tenant=name, roles=["admin"])
    with Control(stack.registry, token=abroad) as control:
        await asyncio.to_thread(control.apply, {"systems": [{"name": name, "endpoint": server.url}]})
    for tenant, caller in (("default", "ann"), ("default", "ann"), ("default", "bob"), (name, "ann")):
        token = await stack.create_token(caller, tenant=tenant, call=[name])
        await stack.synced()
        async with stack.client(token) as client:
            await client.call(name, session_id="1")
    first, again, *others = [hit.headers["Reach-Conversation"] for hit in server.hits]
    assert first == again
    assert len({first, *others}) == 3


async def test_a_deliverys_headers_keep_callers_apart_when_they_are_passed_on(stack, agents, http, name):
    """As when the agent is another installation's HTTP API or gateway, where all callers have one token."""
    front = await agents.http(capability=f"{name}-front")
    await agents.serve(lambda payload, ctx: ctx.conversation)
    conversations = set()
    for caller in ("ann", "bob"):
        async with stack.client(await stack.create_token(caller, call=["*"])) as client:
            await client.call(f"{name}-front", session_id="1")
        passed_on = {key: value for key, value in front.hits[-1].headers.items() if key.startswith("Reach-")}
        async with http.post(f"/v1/call/{name}", json={}, headers=passed_on) as response:
            conversations.add(await response.json(content_type=None))
            assert response.ok
    assert len(conversations) == 2
