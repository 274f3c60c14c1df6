"""The two clients: finding the deployment, threads, and what is sent again when a router is lost."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import agentreach
import agentreach.testing
from agentreach import Client, ReachError, SyncClient
from agentreach.client import stand_ins
from agentreach.testing.ports import free_port
from tests.relay import Relay
from tests.waiting import code_of, eventually, fails, gathered


def test_the_public_names():
    assert set(agentreach.__all__) == {
        "Agent", "CallContext", "CallOptions", "Client", "Progress", "ReachError", "Rejected", "Reply", "Retryable",
        "Stream", "SyncCallContext", "SyncClient", "SyncStream", "Tls", "ApprovalPending",
        "InputRequired", "SyncTask", "Task", "Restart", "TaskRestarted", "Capability", "Tool", "call_headers",
        "SyncTool", "detached",
    }  # fmt: skip
    assert set(agentreach.testing.__all__) == {"Fake", "Process", "Stack"}
    methods = [{name for name in vars(client) if not name.startswith("_")} for client in (Client, SyncClient)]
    assert methods[0] == methods[1]
    assert methods[0] == {
        "call",
        "stream",
        "route",
        "submit",
        "task",
        "signing_secret",
        "capabilities",
        "tools",
        "close",
    }


async def test_a_client_finds_the_context_file_or_says_what_is_missing(stack, agents, name, monkeypatch, tmp_path):
    await agents.sdk()
    monkeypatch.setattr(stand_ins, "active", [])
    for variable in ("REACH_TOKEN", "REACH_ROUTERS"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("REACH_CONTEXT", str(stack.context))
    async with Client() as reach:
        assert (await reach.call(name, 1)).payload == 1
    assert stack.context.stat().st_mode & 0o777 == 0o600

    monkeypatch.setenv("REACH_CONTEXT", str(tmp_path))
    with pytest.raises(ReachError, match="start `reach dev`"):
        await Client().call(name)


async def test_a_sync_client_serves_many_threads_beside_an_asyncio_client(stack, agents, reach, name, caplog):
    await agents.sdk()
    with SyncClient(context=stack.context) as blocking, ThreadPoolExecutor(16) as threads:
        loop = asyncio.get_running_loop()
        calls = [loop.run_in_executor(threads, blocking.call, name, number) for number in range(300)]
        replies = await asyncio.gather(*calls, *(reach.call(name, number) for number in range(300, 400)))
    assert [reply.payload for reply in replies] == list(range(400))
    assert not [record.getMessage() for record in caplog.records if record.levelname == "ERROR"]


async def test_a_sync_client_streams_routes_and_raises(stack, agents, name):
    closed = asyncio.Event()

    async def count(payload):
        try:
            for number in range(payload):
                yield number
        finally:
            if payload > 3:
                closed.set()

    def use():
        with SyncClient(context=stack.context) as blocking:
            assert list(blocking.stream(name, 3)) == [0, 1, 2]
            assert blocking.route(name).agent == name
            with pytest.raises(ReachError, match="UNMATCHED"):
                blocking.call("nothing-at-all")
            for _ in blocking.stream(name, 10**9):
                break
            asyncio.run_coroutine_threadsafe(closed.wait(), loop).result(20)

    loop = asyncio.get_running_loop()
    await agents.serve(count)
    await asyncio.to_thread(use)


async def test_a_dead_router_among_the_addresses_costs_no_call(stack, agents, name):
    await agents.sdk()
    async with Client([f"127.0.0.1:{free_port()}", stack.routers[0]], token=stack.token) as reach:
        assert set(await asyncio.gather(*(code_of(reach.call(name)) for _ in range(50)))) == {"OK"}
        assert (await reach.route(name)).agent == name


async def test_with_no_router_the_error_names_the_address():
    address = f"127.0.0.1:{free_port()}"
    async with Client(address, token="any") as reach:
        assert (await fails("UNAVAILABLE", reach.call("any", timeout=0.5), address)).retryable


@pytest.mark.parametrize(("idempotent", "code", "runs"), [(True, "OK", 2), (False, "OUTCOME_UNKNOWN", 1)])
async def test_after_losing_its_router_a_client_repeats_only_what_is_safe(stack, start, name, idempotent, code, runs):
    agent = await start("hold", "echo", idempotent=idempotent)
    async with Relay(stack.routers[0]) as relay, Client(relay.address, token=stack.token) as reach:
        call = asyncio.create_task(code_of(reach.call(name)))
        await eventually(lambda: agent.running)
        await relay.cut()
        assert (await call, len(agent.hits)) == (code, runs)


@pytest.mark.parametrize(("idempotent", "code"), [(True, "UNAVAILABLE"), (False, "OUTCOME_UNKNOWN")])
async def test_a_stream_that_loses_its_router_never_looks_complete(stack, agents, name, idempotent, code):
    async def chunks(payload):
        yield 1
        await eventually(lambda: got)
        await relay.cut()

    await agents.serve(chunks, idempotent=idempotent)
    async with Relay(stack.routers[0]) as relay, Client(relay.address, token=stack.token) as reach:
        await fails(code, gathered(reach.stream(name), got := []))
    assert got == [1]


async def test_closing_a_client_ends_its_calls(stack, agents, name):
    agent = await agents.sdk("hold")
    async with stack.client() as reach:
        call = asyncio.create_task(reach.call(name))
        await eventually(lambda: agent.running)
    await fails("CANCELLED", call, "closed")
    await fails("CANCELLED", reach.call(name), "closed")
    await eventually(lambda: agent.cancelled)


async def test_a_keyed_write_outlives_the_link_to_its_router(stack, agents, name):
    agent = await agents.sdk("hold")
    async with Relay(stack.routers[0]) as relay, Client(relay.address, token=stack.token) as reach:
        call = asyncio.create_task(reach.call(name, "pay", idempotency_key="k"))
        await eventually(lambda: agent.running)
        await relay.cut()
        await asyncio.wait([call], timeout=0.5)
        agent.release.set()
        assert ((await call).payload, len(agent.hits)) == ("pay", 1)
