"""A bug in one call, or too many calls, harms no other call and no healthy agent."""

import asyncio
import os

import pytest

from agentreach.testing import Stack
from tests.ledger.people import linked
from tests.waiting import code_of, eventually, fails, metric_reaches

_PLUG_IN = """
from reach_router.adapters.base import Adapter


class Buggy(Adapter):
    def __init__(self, record, context):
        super().__init__(record)

    def deliver(self, attempt):
        if b"deliver" in attempt.payload:
            raise RuntimeError("a bug in deliver")
        return Silent()

    async def probe(self):
        return True


class Silent:
    def credit(self, size):
        pass

    def cancel(self):
        raise RuntimeError("a bug in cancel")
"""
_MAX_WAITING = 8


@pytest.fixture(scope="module")
async def stack(tmp_path_factory):
    """One router, with little room to wait in and an adapter that has bugs."""
    folder = tmp_path_factory.mktemp("plug-in")
    (folder / "acme_buggy.py").write_text(_PLUG_IN)
    (metadata := folder / "acme_reach-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-reach\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[agent_reach_mesh.adapters]\nbuggy = acme_buggy:Buggy\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        running = await Stack(settings={"max_queued": _MAX_WAITING}).__aenter__()
    yield running
    await running.__aexit__()


@pytest.fixture(autouse=True)
async def router_survives(stack):
    yield
    if (router := stack.processes["router-1"]).pid is None:
        await router.start()
        await linked(stack)
        pytest.fail("the router exited")


@pytest.fixture
async def buggy(stack, agents, name):
    """The name of a capability that the adapter serves."""
    server = await agents.http(capability=f"{name}-unused")
    await stack.apply({"systems": [{"name": f"{name}-buggy", "endpoint": f"buggy://127.0.0.1:{server.port}"}]})
    return f"{name}-buggy"


@pytest.fixture
async def bystanders(stack, agents, reach, name):
    """Writes that are under way on the same stream. Awaiting it ends them, and checks that all went well."""
    agent = await agents.sdk("hold")
    calls = asyncio.gather(*(code_of(reach.call(name)) for _ in range(5)))
    await eventually(lambda: agent.running == 5)

    async def finish():
        agent.release.set()
        assert await calls == ["OK"] * 5
        for series in ("reach_calls_open", "reach_calls_in_flight", "reach_bytes_in_flight"):
            await metric_reaches(stack, series, 0)

    yield finish
    calls.cancel()


@pytest.mark.parametrize("options", [{}, {"idempotency_key": "k"}], ids=["plain", "keyed"])
async def test_an_adapter_that_raises_in_deliver_fails_only_that_call(reach, buggy, bystanders, options):
    assert await asyncio.wait_for(code_of(reach.call(buggy, "deliver", **options)), 10) != "OK"
    await bystanders()


async def test_an_adapter_that_raises_for_a_task_fails_only_that_task(reach, buggy, bystanders):
    assert await asyncio.wait_for(code_of(await reach.submit(buggy, "deliver")), 10) != "OK"
    await bystanders()


async def test_an_adapter_that_raises_in_cancel_harms_no_other_call(stack, reach, buggy, bystanders):
    reports = []
    call = asyncio.create_task(reach.call(buggy, states=True, on_progress=reports.append))
    await eventually(lambda: any(each.state == "PROCESSING" for each in reports))
    call.cancel()
    await metric_reaches(stack, "reach_calls_open", 5)
    await bystanders()


async def test_a_timeout_that_raises_stops_no_other_timeout(agents, reach, rules, buggy, bystanders, name):
    """The calls start together, so their timers are due in the same tick."""
    await agents.http("hold", capability=f"{name}-slow")
    await rules({each: {"timeout": 0.3} for each in (buggy, f"{name}-slow")})
    calls = asyncio.gather(*(code_of(reach.call(each)) for each in (buggy, f"{name}-slow") * 8))
    codes = await asyncio.wait_for(calls, 10)
    assert "OK" not in codes
    assert codes[1::2] == ["OUTCOME_UNKNOWN"] * 8
    await bystanders()


async def test_overload_that_a_handler_lets_through_leaves_its_breaker_closed(stack, agents, reach, rules, name):
    async def relay(payload, ctx):
        return (await ctx.call(f"{name}-inner")).payload

    inner = await agents.sdk("hold", capability=f"{name}-inner", max_concurrency=1)
    await agents.serve(relay)
    await rules({name: {"circuit_breaker": {"min_calls": 2, "open_seconds": 60}}})
    first = asyncio.create_task(code_of(reach.call(name)))
    await eventually(lambda: inner.running)
    admitted = asyncio.gather(first, *(code_of(reach.call(name)) for _ in range(_MAX_WAITING)))
    await metric_reaches(stack, "reach_calls_queued", _MAX_WAITING)
    try:
        for _ in range(6):
            await fails("AGENT_ERROR", reach.call(name), "OVERLOADED")
    finally:
        inner.release.set()
        assert set(await admitted) == {"OK"}
    await reach.call(name)
