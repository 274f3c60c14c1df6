"""A call that never ran gives back what it took, and a limit that is gone holds nobody."""

import asyncio

import pytest

from tests.promises.observing import gauges, until_waiting
from tests.waiting import code_of, eventually, fails

TWO_CALLS = {"per_minute": 1, "burst": 2}


@pytest.mark.parametrize("scope", ["capability", "instance"])
@pytest.mark.parametrize("fate", ["timed out", "cancelled"])
async def test_a_call_that_ends_in_a_queue_gives_back_its_token(stack, agents, each_router, policy, name, scope, fate):
    reach = each_router[0]
    agent = await agents.sdk("hold", max_concurrency=1 if scope == "instance" else None)
    await policy(rate_limit=TWO_CALLS, max_concurrency=1 if scope == "capability" else None)
    first = asyncio.create_task(reach.call(name))
    await eventually(lambda: agent.running)
    if fate == "timed out":
        await fails("TIMEOUT", reach.call(name, timeout=0.5))
    else:
        second = asyncio.create_task(reach.call(name))
        await until_waiting(stack, name, 1)
        second.cancel()
    await until_waiting(stack, name, 0)
    agent.release.set()
    await first
    assert [await code_of(reach.call(name)) for _ in range(2)] == ["OK", "RATE_LIMITED"]


async def test_a_call_that_a_later_limit_refuses_gives_back_its_token(agents, each_router, rules, name):
    reach, front = each_router[0], f"{name}-front"
    await agents.sdk()
    await rules({front: {"forward_to": name, "rate_limit": TWO_CALLS}, name: {"rate_limit": {"per_minute": 1}}})
    assert [await code_of(reach.call(front)) for _ in range(3)] == ["OK", "RATE_LIMITED", "RATE_LIMITED"]
    await rules({name: {}})
    assert [await code_of(reach.call(front)) for _ in range(2)] == ["OK", "RATE_LIMITED"]


async def test_a_replayed_write_gives_back_its_token(agents, each_router, policy, name):
    reach = each_router[0]
    await agents.sdk()
    await policy(rate_limit=TWO_CALLS)
    for _ in range(3):
        await reach.call(name, idempotency_key="k")
    assert [await code_of(reach.call(name)) for _ in range(2)] == ["OK", "RATE_LIMITED"]


@pytest.mark.parametrize("limit", [None, {"per_second": 1000, "wait": True}], ids=["removed", "raised"])
async def test_a_lifted_rate_limit_frees_its_waiters(stack, agents, reach, policy, name, limit):
    await agents.sdk()
    await policy(rate_limit={"per_minute": 1, "wait": True})
    await reach.call(name)
    calls = asyncio.gather(*(code_of(reach.call(name, timeout=600)) for _ in range(3)))
    await until_waiting(stack, name, 3)
    await policy(rate_limit=limit)
    assert await asyncio.wait_for(calls, 5) == ["OK"] * 3
    assert set(await gauges(stack, "reach_limit_size", name)) == ({1000} if limit else set())


@pytest.mark.parametrize("limit", [None, 4], ids=["removed", "raised"])
async def test_a_lifted_concurrency_limit_frees_its_waiters(stack, agents, reach, policy, name, limit):
    agent = await agents.sdk("hold")
    await policy(max_concurrency=1)
    calls = asyncio.gather(*(code_of(reach.call(name)) for _ in range(4)))
    await until_waiting(stack, name, 3)
    await policy(max_concurrency=limit)
    await eventually(lambda: agent.running == 4, 5)
    assert set(await gauges(stack, "reach_limit_size", name)) == ({limit} if limit else set())
    agent.release.set()
    assert await calls == ["OK"] * 4
