"""Which version and which instance get a call."""

import asyncio
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reach_router.routing.hashing import Rotation
from tests.waiting import eventually, fails


def split(**weights):
    return [{"version": version, "weight": weight} for version, weight in weights.items()]


async def tally(reach, name, calls, field="version"):
    replies = await asyncio.gather(*(reach.call(name) for _ in range(calls)))
    return Counter(getattr(reply, field) for reply in replies)


async def test_a_split_is_exact_and_its_change_reaches_both_routers(stack, agents, each_router, policy, name):
    await agents.sdk(version="v1")
    await agents.http(version="v2")
    await policy(split=split(v1=90, v2=10))
    for reach in each_router:
        assert await tally(reach, name, 100) == {"v1": 90, "v2": 10}

    await asyncio.to_thread(stack.control.apply, {"capabilities": {name: {"split": split(v1=25, v2=75)}}})

    for reach in each_router:

        async def changed(reach=reach):
            return await tally(reach, name, 20) == {"v1": 5, "v2": 15}

        await eventually(changed)


async def test_a_split_holds_while_instances_come_and_go(agents, each_router, policy, name):
    for version in ("v1", "v2"):
        await agents.sdk(version=version)
    await policy(split=split(v1=1, v2=1, absent=8))
    assert await tally(each_router[0], name, 20) == {"v1": 10, "v2": 10}
    await agents.sdk(version="v1")
    assert await tally(each_router[0], name, 20) == {"v1": 10, "v2": 10}


async def test_a_version_without_weight_gets_nothing(agents, reach, policy, name):
    await agents.sdk(version="v2")
    await policy(split=split(v1=100, v2=0))
    await fails("NO_INSTANCE", reach.call(name), "split")


@pytest.mark.parametrize(("strategy", "slack"), [("round_robin", 0), ("weighted_random", 60)])
async def test_instances_get_calls_by_weight(agents, each_router, policy, name, strategy, slack):
    light, _ = await agents.sdk(weight=1), await agents.sdk(weight=3)
    await policy(strategy=strategy)
    await tally(each_router[0], name, 400)
    assert len(light.hits) == pytest.approx(100, abs=slack)


async def test_by_default_a_busy_instance_is_passed_over(agents, each_router, name):
    reach, busy = each_router[0], await agents.sdk("hold")
    held = asyncio.create_task(reach.call(name))
    await eventually(lambda: busy.running)
    idle = await agents.sdk()
    assert {(await reach.call(name, timeout=10)).instance_id for _ in range(10)} == {idle.instance_id}
    busy.release.set()
    await held


@pytest.mark.parametrize("by", ["hash_on", "session_id"])
async def test_routers_agree_on_a_keys_instance_and_only_a_hash_moves_to_a_newcomer(
    agents, each_router, policy, name, by
):
    async def places(reach):
        calls = (
            reach.call(name, {"id": key}, session_id=str(key) if by == "session_id" else None) for key in range(90)
        )
        return [reply.instance_id for reply in await asyncio.gather(*calls)]

    for version in ("v1", "v1", "v2"):
        await agents.sdk(version=version)
    if by == "hash_on":
        await policy(strategy="consistent_hash", hash_on="id")
    else:
        await policy(strategy="round_robin", split=split(v1=2, v2=1))
    before = await places(each_router[0])
    assert before == await places(each_router[1])
    assert len(set(before)) == 3

    newcomer = await agents.sdk(version="v1")
    after = await places(each_router[1])
    moved_to = {new for old, new in zip(before, after, strict=True) if old != new}
    assert moved_to == ({newcomer.instance_id} if by == "hash_on" else set())


async def test_a_payload_on_which_hash_on_fails_harms_no_other_call(agents, each_router, policy, name):
    agent = await agents.sdk("hold", "echo")
    await policy(strategy="consistent_hash", hash_on="floor(to_number(amount))")
    bystander = asyncio.create_task(each_router[0].call(name, {"amount": "1.5"}))
    await eventually(lambda: agent.running)
    for amount in (None, "much", "nan", "inf"):
        await each_router[0].call(name, {"amount": amount}, timeout=5)
    agent.release.set()
    await bystander


async def test_a_call_may_name_the_agent(agents, reach, name):
    for agent in ("a", "b"):
        await agents.sdk(agent=name + agent)
    assert {(await reach.call(name, agent=name + "b")).agent for _ in range(6)} == {name + "b"}
    assert (await reach.call(agent=name + "a")).agent == (await reach.route(agent=name + "a")).agent == name + "a"

    await agents.sdk(agent=name + "a", capability=name + "-other")
    error = await fails("AMBIGUOUS", reach.call(agent=name + "a"))
    assert {candidate.capability for candidate in error.candidates} == {name, name + "-other"}


@given(st.lists(st.integers(1, 50), min_size=1, max_size=6))
def test_each_turn_of_a_rotation_deals_exactly_the_weights(weights):
    rotation = Rotation(weights)
    assert Counter(rotation.next() for _ in range(sum(weights))) == dict(enumerate(weights))
