"""A graceful stop never does worse than kill -9, and a service that hangs or dies loses no answer."""

import asyncio
import contextlib
from time import monotonic

import pytest

from agentreach.testing import Stack
from tests.agents import HttpAgent
from tests.ledger.people import killed, linked
from tests.waiting import code_of, eventually, fails

_INSTANCES = 64


@pytest.fixture(scope="module")
async def stack():
    async with Stack(routers=2, settings={"drain_seconds": 1}) as running:
        yield running


@pytest.fixture
def outlast_drain(agents):
    """Starts work on one instance, which then stops with a second one ready. Gives the work and the second's runs."""

    async def run(send, *, idempotent, chunks=False):
        started, runs = asyncio.Event(), []

        async def stuck(payload):
            started.set()
            await asyncio.Event().wait()

        async def stuck_stream(payload):
            yield 1
            await stuck(payload)

        async def ready(payload):
            runs.append(payload)
            return "done"

        async def ready_stream(payload):
            yield 1
            yield await ready(payload)

        leaving = await agents.serve(stuck_stream if chunks else stuck, idempotent=idempotent)
        work = asyncio.ensure_future(send())
        await eventually(started.is_set)
        await agents.serve(ready_stream if chunks else ready, idempotent=idempotent)
        await leaving.__aexit__()
        return work, runs

    return run


@pytest.fixture(params=["call", "task"])
def send(request, reach, name):
    async def as_task():
        return await (await reach.submit(name))

    return as_task if request.param == "task" else lambda: reach.call(name)


async def test_idempotent_work_that_outlasts_a_drain_runs_elsewhere(outlast_drain, send):
    work, runs = await outlast_drain(send, idempotent=True)
    assert ((await work).payload, len(runs)) == ("done", 1)


async def test_a_write_that_outlasts_a_drain_does_not_run_again(outlast_drain, send):
    work, runs = await outlast_drain(send, idempotent=False)
    await fails("OUTCOME_UNKNOWN", work)
    assert runs == []


@pytest.mark.parametrize("send", ["task"], indirect=True)
async def test_an_idempotent_streaming_task_that_outlasts_a_drain_gives_its_reply_once(outlast_drain, send):
    work, _ = await outlast_drain(send, idempotent=True, chunks=True)
    assert (await work).payload == [1, "done"]


@pytest.mark.parametrize("how", ["stop", "kill"])
async def test_idempotent_streaming_tasks_outlive_their_router(stack, agents, reach, name, how):
    release = asyncio.Event()

    async def write(number):
        yield [number, "first"]
        await release.wait()
        yield [number, "last"]

    await agents.serve(write, idempotent=True)
    tasks = [await reach.submit(name, number) for number in range(8)]
    for task in tasks:
        assert (await reach.ask("ReadEvents", id=task.id, wait_seconds=15)).events
    routers = [each for each in stack.processes.values() if each.name.startswith("router")]
    busy = [(await stack.metrics(each.name))["reach_calls_open"] for each in routers]
    router = routers[busy.index(max(busy))]
    await getattr(router, how)()
    await router.start()
    await linked(stack)
    release.set()
    for number, task in enumerate(tasks):
        assert (await task).payload == [[number, "first"], [number, "last"]]


async def test_a_deadline_holds_while_the_ledger_is_frozen(stack, agents, http, name):
    """Over HTTP, since the SDK would end the call by itself."""

    async def seconds(capability, headers):
        began = monotonic()
        response = await http.post(f"/v1/call/{capability}", json={}, headers={"Reach-Timeout": "0.3", **headers})
        assert response.status >= 500
        return monotonic() - began

    agent = await agents.http()
    async with HttpAgent(200) as desk:
        entries = {"gated": {"forward_to": name, "approval": {}}, "notify": {"notify": name}, "human": {"human": name}}
        capabilities = {f"{name}-{kind}": entry for kind, entry in entries.items()}
        await stack.apply({"channels": {name: {"type": "webhook", "url": desk.url}}, "capabilities": capabilities})
        calls = {name: {"Idempotency-Key": "k"}} | {capability: {} for capability in capabilities}
        stack.processes["ledger"].pause()
        try:
            taken = await asyncio.gather(*(seconds(*call) for call in calls.items()))
        finally:
            stack.processes["ledger"].resume()
            await linked(stack)
    assert max(taken) < 2.5, dict(zip(calls, taken, strict=True))
    assert not agent.hits


@contextlib.asynccontextmanager
async def _fleet(stack, name, handler):
    fleet = [stack.agent(name, drain_seconds=0.2, heartbeat_seconds=60) for _ in range(_INSTANCES)]
    for agent in fleet:
        agent.capability(name)(handler)
    try:
        await asyncio.gather(*(agent.__aenter__() for agent in fleet))
        await stack.synced()
        yield
    finally:
        await asyncio.gather(*(agent.__aexit__() for agent in fleet))


async def test_a_lost_routers_runs_are_found_among_many_instances(stack, each_router, reach, policy, name):
    runs, release = [], asyncio.Event()

    async def write(number):
        runs.append(number)
        await release.wait()
        return number

    def keyed(client, number):
        return client.call(name, number, idempotency_key=f"k{number}", timeout=120)

    await policy(strategy="round_robin", timeout=120)
    numbers = range(2 * _INSTANCES)
    async with _fleet(stack, name, write):
        calls = asyncio.gather(*(code_of(keyed(each_router[0], number)) for number in numbers[:_INSTANCES]))
        tasks = await asyncio.gather(*(reach.submit(name, number) for number in numbers[_INSTANCES:]))
        await eventually(lambda: len(runs) == len(numbers), 60)
        async with killed(stack, "router"):
            release.set()
        await calls
        await eventually(lambda: reach.route(name))
        repeats = [keyed(reach, number) for number in numbers[:_INSTANCES]]
        replies = await asyncio.gather(*repeats, *(task.result() for task in tasks), return_exceptions=True)
    assert [getattr(reply, "code", None) or reply.payload for reply in replies] == list(numbers)
    assert sorted(runs) == list(numbers)
