"""One breaker for the whole fleet: who may open it, and how it closes again."""

import asyncio

import pytest

from tests.waiting import code_of, eventually, fails, metric_reaches


@pytest.fixture
def trip(stack, each_router, policy, name):
    """Opens the breaker through the first router, for an agent whose next three runs fail."""

    async def run(open_seconds, version=""):
        await policy(circuit_breaker={"min_calls": 2, "open_seconds": open_seconds})
        for _ in range(3):
            await fails("AGENT_ERROR", each_router[0].call(name))
        await metric_reaches(stack, "reach_governor_routers", 2, ["governor"])
        labels = f'agent="{name}",capability="{name}",tenant="default",version="{version}"'
        await each_router[1].route(name)
        await metric_reaches(stack, f"reach_breaker_open{{{labels}}}", 1)

    return run


async def test_one_routers_trip_stops_every_router(agents, each_router, trip, name):
    agent = await agents.http("fail")
    await trip(60)
    for reach in each_router:
        error = await fails("BREAKER_OPEN", reach.call(name))
        assert error.retryable
        assert 30 < error.retry_after <= 60
    assert len(agent.hits) == 3


async def test_by_default_it_opens_after_more_than_twenty_calls(agents, each_router, name):
    await agents.http("fail")
    assert [await code_of(each_router[0].call(name)) for _ in range(22)] == ["AGENT_ERROR"] * 21 + ["BREAKER_OPEN"]


async def test_the_fleet_sends_one_probe(agents, reach, each_router, trip, name):
    agent = await agents.http("fail", "fail", "fail", "hold")
    await trip(1.5)
    await asyncio.sleep(1.6)
    calls = [asyncio.create_task(code_of(reach.call(name))) for _ in range(20)]
    await eventually(lambda: sum(call.done() for call in calls) >= 19)
    agent.release.set()
    assert sorted(await asyncio.gather(*calls)) == ["BREAKER_OPEN"] * 19 + ["OK"]
    for client in each_router:
        await eventually(lambda client=client: client.call(name))


@pytest.mark.parametrize("fate", ["failed", "throttled", "rejected", "cancelled", "hung"])
async def test_another_probe_follows_one_that_shows_nothing_good(agents, each_router, trip, name, fate):
    step = {"failed": 503, "throttled": 429, "rejected": 400}.get(fate, "hold")
    agent = await agents.http("fail", "fail", "fail", step, "echo")
    await trip(0.5)

    async def probe():
        while await code_of(each_router[0].call(name)) == "BREAKER_OPEN":
            await asyncio.sleep(0.02)

    probing = asyncio.create_task(probe())
    await eventually(lambda: len(agent.hits) == 4)
    if fate == "cancelled":
        probing.cancel()
    await eventually(lambda: each_router[1].call(name), 10)
    probing.cancel()


async def test_an_open_version_leaves_its_calls_to_the_other(agents, reach, trip, name):
    await agents.http("fail", version="v1")
    await trip(60, "v1")
    await agents.http(version="v2")
    assert {(await reach.call(name)).version for _ in range(10)} == {"v2"}


async def test_one_callers_mistakes_do_not_open_it(start, reach, policy, name):
    agent = await start("reject", idempotent=True)
    await policy(circuit_breaker={"min_calls": 0, "failure_threshold": 0})
    for _ in range(50):
        await fails("REJECTED", reach.call(name))
    assert len(agent.hits) == 50

    agent.script = ["hold"]
    await asyncio.gather(*(fails("TIMEOUT", reach.call(name, timeout=0.001)) for _ in range(50)))
    agent.release.set()
    for _ in range(2):
        await reach.call(name)
    assert len(agent.hits) <= 102
