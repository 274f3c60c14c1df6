"""An observer that is absent, paused or killed holds no call up, and what it missed is kept or counted."""

import asyncio

import pytest

from agentreach.testing import Stack
from tests.waiting import code_of, eventually, fails, metric_reaches


@pytest.fixture(scope="module")
async def stack():
    stack = Stack(observers=1, ledgers=0)
    stack.processes["router-1"].environment["REACH_DRAIN_SECONDS"] = "0.5"
    async with stack:
        yield stack


async def counted(ask, name, count):
    async def all_there():
        return sum(flow.calls for flow in (await ask("traffic")).flows if flow.capability == name) == count

    await eventually(all_there, 60)


async def test_calls_go_on_while_it_is_paused_or_dead_and_each_event_arrives_once(stack, reach, ask, agents, name):
    await agents.sdk()
    observer = stack.processes["observer"]

    async def calls():
        # Long enough for the router to try it meanwhile. It cannot answer, so a call that waited would fail.
        for _ in range(20):
            await asyncio.gather(asyncio.sleep(0.04), *(reach.call(name, {}, timeout=8) for _ in range(10)))

    observer.pause()
    await calls()
    observer.resume()
    await counted(ask, name, 200)
    observer.pause()
    await calls()
    await observer.kill()
    await calls()
    await fails("UNAVAILABLE", ask("traffic"), "observer")
    await observer.start()
    await counted(ask, name, 600)
    assert (await stack.metrics("router-1"))["reach_events_dropped_total"] == 0


async def test_a_call_that_outlasts_its_routers_drain_says_so(stack, reach, ask, agents, name):
    begun = asyncio.Event()

    async def hang(payload, ctx):
        begun.set()
        await asyncio.Event().wait()

    await agents.serve(hang, name, idempotent=False)
    await metric_reaches(stack, "reach_observer_linked", 1)
    cut = asyncio.create_task(code_of(reach.call(name, {})))
    await begun.wait()
    await stack.processes["router-1"].stop()
    cut.cancel()
    await stack.processes["router-1"].start()
    [call] = await eventually(lambda: ask("search", capability=name))
    assert (call.code, call.faults) == ("CANCELLED", ["router stopped"])


async def test_without_an_observer_queries_say_so_and_drops_are_counted(stack, reach, ask, agents, name):
    await agents.sdk()
    await stack.processes["observer"].stop()
    await stack.processes["router-1"].stop()
    await stack.processes["router-1"].start()
    for _ in range(3):
        await eventually(lambda: reach.call(name, {}))
    await fails("UNAVAILABLE", ask("search"), "events need an observer")
    await metric_reaches(stack, "reach_events_dropped_total", 3)
    await stack.processes["observer"].start()
    await metric_reaches(stack, "reach_observer_linked", 1)
    await reach.call(name, {})
    await counted(ask, name, 1)


async def test_a_second_observer_takes_events_until_the_first_is_back(name):
    async with Stack(observers=2, ledgers=0, governors=0) as stack, stack.client() as reach:
        first, second = sorted(("observer-1", "observer-2"), key=lambda each: stack.processes[each].address)
        await stack.processes[first].kill()
        await fails("UNMATCHED", reach.call(name))
        await metric_reaches(stack, "reach_observer_events_stored_total", 1, [second])
        await stack.processes[first].start()
        await metric_reaches(stack, "reach_observer_routers", 1, [first])
        await fails("UNMATCHED", reach.call(name))
        await metric_reaches(stack, "reach_observer_events_stored_total", 1, [first])
        assert (await stack.metrics("router-1"))["reach_events_dropped_total"] == 0
