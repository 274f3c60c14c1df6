"""Rate and concurrency limits, shared by two routers through the governor."""

import asyncio
from collections import Counter
from time import monotonic

import pytest

from agentreach import Client
from tests.waiting import code_of, eventually, fails, metric_reaches


async def burst(reach, name, calls, **options):
    return Counter(await asyncio.gather(*(code_of(reach.call(name, **options)) for _ in range(calls))))


@pytest.mark.parametrize("routers", [1, 2])
async def test_a_scarce_limit_is_exact(stack, agents, each_router, http, policy, name, routers):
    await agents.sdk()
    await policy(rate_limit={"per_minute": 1, "burst": 10})
    codes = await asyncio.gather(*(burst(reach, name, 30 // routers) for reach in each_router[:routers]))
    assert sum(codes, Counter()) == {"OK": 10, "RATE_LIMITED": 20}
    response = await http.post(f"/v1/call/{name}", json={})
    assert response.status == 429
    assert 30 < int(response.headers["Retry-After"]) <= 60


async def test_a_limit_per_caller_spares_the_others(stack, agents, policy, name):
    await agents.sdk()
    await policy(rate_limit={"per_minute": 3, "per": "caller"})
    for caller in ("greedy", "modest"):
        async with stack.client(await stack.create_token(caller, call=[name])) as reach:
            assert await burst(reach, name, 8) == {"OK": 3, "RATE_LIMITED": 5}


async def test_a_waiting_limit_shapes_calls_and_the_wait_is_no_timeout(agents, reach, policy, name):
    await agents.sdk()
    await policy(rate_limit={"per_second": 40, "burst": 2, "wait": True}, timeout=0.8)
    began = monotonic()
    assert await burst(reach, name, 42) == {"OK": 42}
    assert monotonic() - began >= 1


async def test_a_call_does_not_wait_for_a_token_that_comes_too_late(agents, reach, policy, name):
    await agents.sdk()
    await policy(rate_limit={"per_minute": 1, "wait": True})
    await reach.call(name)
    await fails("RATE_LIMITED", reach.call(name, timeout=3))


async def test_tokens_lent_under_a_loose_limit_do_not_outlive_it(agents, each_router, policy, name):
    await agents.sdk()
    await policy(rate_limit={"per_second": 10_000})
    await each_router[0].call(name)
    await policy(rate_limit={"per_minute": 2})
    assert (await burst(each_router[0], name, 100))["OK"] <= 2


async def test_a_limit_that_is_raised_or_lifted_applies_at_once(agents, reach, policy, name):
    await agents.sdk()
    await policy(rate_limit={"per_minute": 1})
    assert await burst(reach, name, 10) == {"OK": 1, "RATE_LIMITED": 9}
    for limit in ({"per_second": 1000}, None):
        await policy(rate_limit=limit)
        assert await burst(reach, name, 10) == {"OK": 10}


@pytest.mark.parametrize("scope", ["capability", "instance"])
@pytest.mark.parametrize("limit", [1, 3])
async def test_a_concurrency_limit_holds_over_both_routers(stack, agents, each_router, policy, name, scope, limit):
    agent = await agents.sdk("hold", max_concurrency=limit if scope == "instance" else None)
    await policy(max_concurrency=limit if scope == "capability" else None)
    calls = asyncio.gather(*(burst(reach, name, 10) for reach in each_router))
    await eventually(lambda: agent.running == limit)
    await asyncio.sleep(0.25)
    agent.release.set()
    assert await calls == [{"OK": 10}] * 2
    assert agent.most_running == limit


async def test_calls_that_end_badly_give_their_slots_back(stack, start, reach, policy, name):
    agent = await start(*["fail", "hold", "lose", "hold", "reject"] * 4, "hold", max_concurrency=2)
    await policy(max_concurrency=2, circuit_breaker={"failure_threshold": 1})
    calls = [asyncio.create_task(code_of(reach.call(name, timeout=0.05 * (1 + n)))) for n in range(20)]
    await eventually(lambda: agent.hits)
    for call in calls[::3]:
        call.cancel()
    await asyncio.wait(calls)
    for series in ("reach_calls_open", "reach_calls_in_flight", "reach_bytes_in_flight", "reach_calls_queued"):
        await metric_reaches(stack, series, 0)
    await eventually(lambda: not agent.running)

    agent.script = ["hold"]
    calls = asyncio.create_task(burst(reach, name, 2))
    await eventually(lambda: agent.running == 2)
    agent.release.set()
    assert await calls == {"OK": 2}


async def test_high_priority_goes_first_and_late_work_never_starts(stack, agents, each_router, policy, name):
    reach, agent = each_router[0], await agents.sdk("hold")
    await policy(max_concurrency=1)
    calls = [asyncio.create_task(reach.call(name, type="first"))]
    await eventually(lambda: agent.running)
    calls += [asyncio.create_task(reach.call(name, priority=each, type=each)) for each in ["low"] * 5 + ["high"] * 5]
    assert (await fails("TIMEOUT", reach.call(name, timeout=0.2), "slot")).retryable
    agent.release.set()
    await asyncio.gather(*calls)
    assert [hit.envelope.header.type for hit in agent.hits] == ["first"] + ["high"] * 5 + ["low"] * 5


async def test_a_flood_is_shed_and_starves_nobody(stack, agents, each_router, policy, name):
    agent = await agents.sdk("hold")
    await policy(max_concurrency=1)
    first = asyncio.create_task(each_router[0].call(name))
    await eventually(lambda: agent.running)
    flood = asyncio.create_task(burst(each_router[0], name, 2100))
    await metric_reaches(stack, "reach_calls_queued", 2048, ["router-1"])
    async with Client(stack.routers[0], token=await stack.create_token("modest", call=[name])) as modest:
        heard = []
        calls = asyncio.create_task(burst(modest, name, 4, states=True, on_progress=heard.append))
        await eventually(lambda: [progress.state for progress in heard].count("ROUTED") == 4)
        agent.release.set()
        assert await calls == {"OK": 4}
    await first
    assert await flood == {"OK": 2044, "OVERLOADED": 56}
    assert [hit.source for hit in agent.hits[:10]].count("modest") == 4


async def test_calls_that_wait_for_an_instance_move_when_it_leaves(stack, agents, each_router, name):
    leaving = await agents.http("hold", max_concurrency=1)
    calls = asyncio.create_task(burst(each_router[0], name, 4))
    await eventually(lambda: leaving.running)
    staying = await agents.http()
    await asyncio.to_thread(stack.control.drain, leaving.instance_id)
    await eventually(lambda: len(staying.hits) == 3)
    leaving.release.set()
    assert await calls == {"OK": 4}
