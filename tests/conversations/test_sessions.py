"""A session keeps its version and its instance, whichever router it comes through."""

import asyncio
import contextlib
from collections import Counter

from agentreach import Client
from agentreach.control import Control
from agentreach.testing import Stack
from tests.agents import Agents
from tests.waiting import eventually, fails

# As if the table of sessions were large.
_SLOW_TO_LOAD = """
import asyncio
from reach_router import __main__
from reach_router.limits.affinity import Affinity

async def share_late(*arguments, share=Affinity.share):
    await asyncio.sleep(2)
    await share(*arguments)

Affinity.share = share_late
__main__.main()
"""


async def placed(client, name, count, prefix="chat"):
    replies = await asyncio.gather(*(client.call(name, session_id=f"{prefix}-{number}") for number in range(count)))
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


async def test_no_live_session_moves_when_an_instance_joins(stack, agents, each_router, name):
    await agents.serve(session_of)
    before = await placed(each_router[0], name, 200)
    await agents.serve(session_of)
    await stack.synced()
    assert [await placed(client, name, 200) for client in each_router] == [before] * 3
    assert 60 < (await placed(each_router[1], name, 200, "new")).count(before[0]) < 140


async def test_no_live_session_moves_while_its_version_has_weight(agents, each_router, policy, name):
    _, canary = [await agents.serve(session_of, version=version) for version in ("v1", "v2")]

    def give_the_canary(share):
        return policy(split=[{"version": "v1", "weight": 100 - share}, {"version": "v2", "weight": share}])

    await give_the_canary(10)
    before = await placed(each_router[0], name, 200)
    await give_the_canary(90)
    assert [await placed(client, name, 200) for client in each_router] == [before] * 3
    await give_the_canary(100)
    assert set(await placed(each_router[1], name, 200)) == {canary.instance_id}
    await give_the_canary(10)
    assert [set(await placed(client, name, 200)) for client in each_router] == [{canary.instance_id}] * 3


async def test_no_live_session_moves_when_routers_restart_and_the_governor_fails_over(name):
    async with Stack(routers=2, governors=2) as stack, contextlib.AsyncExitStack() as exits:
        agents, processes = Agents(stack, name, exits), stack.processes

        async def placed_by(index):
            async with Client(stack.routers[index], token=stack.token) as client:
                return await placed(client, name, 200)

        async def has_all(governor):
            return (await stack.metrics(governor))["reach_governor_sessions"] == 200

        async def is_listening():
            with contextlib.suppress(OSError):
                (await asyncio.open_connection(*stack.routers[1].split(":")))[1].close()
                return True

        await agents.serve(session_of)
        before = await placed_by(0)
        await agents.serve(session_of)
        leader, standby = "governor-1", "governor-2"
        if (await stack.metrics(standby))["reach_governor_leading"]:
            leader, standby = standby, leader
        await eventually(lambda: has_all(leader))
        await processes[leader].kill()
        await eventually(lambda: has_all(standby), 60)

        # Only the new governor knows the sessions now, and the calls reach a router before it is ready.
        await asyncio.gather(processes["router-1"].kill(), processes["router-2"].kill())
        processes["router-2"].command[1:] = ["-c", _SLOW_TO_LOAD]
        await processes["router-2"].start(wait=False)
        await eventually(is_listening, 60)
        assert await placed_by(1) == before
        await processes["router-1"].start()
        assert await placed_by(0) == before


async def test_the_sessions_of_a_dead_instance_move_alike_at_every_router(agents, each_router, name):
    dead, *_ = [await agents.sdk(idempotent=True) for _ in range(3)]
    assert dead.instance_id in await placed(each_router[0], name, 60)
    await dead.relay.close()
    first, *others = [await placed(client, name, 60) for client in each_router]
    assert others == [first, first]
    assert dead.instance_id not in first


async def test_no_session_returns_to_an_instance_that_crashed_and_restarted_at_its_address(agents, each_router, name):
    dead, _ = [await agents.sdk(idempotent=True) for _ in range(2)]
    assert dead.instance_id in await placed(each_router[0], name, 60)
    await dead.relay.close()
    moved = await placed(each_router[0], name, 60)
    restarted = await agents.serve(session_of, idempotent=True, listen=dead.relay.address)
    assert restarted.instance_id == dead.instance_id
    assert [await placed(client, name, 60) for client in each_router] == [moved] * 3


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
