"""Blocking handlers share a bounded number of threads."""

import asyncio
import itertools
import threading
from collections import Counter

import pytest

from agentreach.agent import deliveries
from tests.waiting import code_of, eventually


@pytest.fixture
def two_threads(monkeypatch):
    monkeypatch.setattr(deliveries, "_THREADS", 2)


async def test_handlers_that_call_their_own_agent_never_wait_for_each_other(stack, reach, name):
    agent, all_busy, arrivals = stack.agent(name), threading.Barrier(256), itertools.count()

    @agent.capability(name)
    def outer(number, ctx):
        if next(arrivals) < 256:
            all_busy.wait(60)
        return ctx.call(f"{name}.inner", number).payload

    agent.capability(f"{name}.inner")(lambda number: -number)
    async with agent:
        await stack.synced()
        replies = await asyncio.gather(*(reach.call(name, number) for number in range(300)))
    assert [reply.payload for reply in replies] == [-number for number in range(300)]


@pytest.mark.usefixtures("two_threads")
async def test_a_write_that_never_started_says_so_and_its_key_is_free(agents, reach, policy, name):
    release, ran = threading.Event(), []

    def write(number):
        ran.append(number)
        release.wait(60)

    await agents.serve(write)
    await policy(timeout=0.2)
    holding = [asyncio.create_task(code_of(reach.call(name, number, timeout=60))) for number in (-1, -2)]
    await eventually(lambda: len(ran) == 2)

    def send(timeout):
        return asyncio.gather(
            *(code_of(reach.call(name, n, idempotency_key=str(n), timeout=timeout)) for n in range(30))
        )

    try:
        assert Counter(await send(5)) == {"UNAVAILABLE": 30}
    finally:
        release.set()
    await asyncio.gather(*holding)
    assert len(ran) == 2
    await policy(timeout=20)
    assert Counter(await send(60)) == {"OK": 30}
    assert sorted(ran) == list(range(-2, 30))


@pytest.mark.usefixtures("two_threads")
async def test_a_cancelled_call_keeps_its_thread_and_one_that_waited_never_runs(agents, reach, name):
    release, ran = threading.Event(), []

    def work(number):
        ran.append(number)
        release.wait(60)

    await agents.serve(work, idempotent=True)
    codes = await asyncio.gather(*(code_of(reach.call(name, number, timeout=1)) for number in range(6)))
    assert "OK" not in codes
    assert await code_of(reach.call(name, "waits", timeout=0.5)) != "OK"
    started = list(ran)
    release.set()
    await eventually(lambda: reach.call(name, "last"))
    assert (len(started), ran) == (2, [*started, "last"])
