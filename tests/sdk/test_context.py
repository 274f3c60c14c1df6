"""Within a handler, every way of calling carries the call's context."""

import asyncio
import logging
import pickle
import threading

import pytest

import agentreach
from agentreach import Client, SyncClient
from tests.waiting import eventually, fails


@pytest.fixture(params=["Client", "SyncClient", "a loop of its own"])
async def relay_to(request, stack):
    """Makes a handler that calls on through a client that is not the agent's."""
    with SyncClient(context=stack.context) as blocking:
        async with stack.client() as own:

            def make(target):
                async def on_client(payload):
                    return (await own.call(target, payload)).payload

                def on_sync_client(payload):
                    return blocking.call(target, payload).payload

                async def once(payload):
                    async with stack.client() as client:
                        return (await client.call(target, payload)).payload

                handlers = {"Client": on_client, "SyncClient": on_sync_client}
                return handlers.get(request.param, lambda payload: asyncio.run(once(payload)))

            yield make


async def test_trace_deadline_path_and_cancellation_carry_on(agents, reach, relay_to, name):
    inner = await agents.sdk("echo", "hold", capability=f"{name}.inner")
    await agents.serve(relay_to(f"{name}.inner"))
    reply = await reach.call(name, timeout=30)
    [hit] = inner.hits
    assert (hit.trace_id, list(hit.envelope.meta.call_path)) == (reply.trace_id, [name, f"{name}.inner"])
    assert hit.envelope.meta.timeout_ms <= 30_000

    call = asyncio.create_task(reach.call(name))
    await eventually(lambda: inner.running)
    call.cancel()
    await eventually(lambda: inner.cancelled)


async def test_a_handler_that_calls_itself_meets_the_hop_limit(agents, reach, relay_to, name):
    await agents.serve(relay_to(name))
    await fails("LOOP", reach.call(name))


async def test_a_path_that_is_passed_on_by_hand_is_not_doubled(agents, reach, name):
    inner = await agents.sdk(capability=f"{name}.inner")

    async def relay(payload, ctx):
        await reach.call(f"{name}.inner", call_path=list(ctx.envelope.meta.call_path))

    await agents.serve(relay)
    await reach.call(name)
    assert list(inner.hits[0].envelope.meta.call_path) == [name, f"{name}.inner"]


async def test_detached_calls_and_those_after_the_handler_are_on_their_own(agents, reach, name):
    inner, ended, left = await agents.sdk(capability=f"{name}.inner"), asyncio.Event(), []

    async def later():
        await ended.wait()
        await reach.call(f"{name}.inner")

    async def handler(payload, ctx):
        left.append(asyncio.create_task(later()))
        with agentreach.detached():
            await reach.call(f"{name}.inner")
        return agentreach.call_headers()

    await agents.serve(handler)
    reply = await reach.call(name)
    ended.set()
    await left[0]
    assert [list(hit.envelope.meta.call_path) for hit in inner.hits] == [[f"{name}.inner"]] * 2
    assert (reply.payload["Reach-Call-Path"], reply.payload["traceparent"][3:35]) == (name, reply.trace_id)
    assert agentreach.call_headers() == {}


async def test_a_thread_that_outlives_its_deadline_cannot_start_afresh(stack, agents, reach, name):
    inner, codes, go_on = await agents.sdk(capability=f"{name}.inner"), [], threading.Event()
    contexts = []

    def handler(payload, ctx):
        contexts.append(ctx)
        go_on.wait(60)
        with SyncClient(context=stack.context) as own, pytest.raises(agentreach.ReachError) as caught:
            own.call(f"{name}.inner")
        codes.append(caught.value.code)

    await agents.serve(handler)
    call = asyncio.create_task(reach.call(name))
    await eventually(lambda: contexts)
    call.cancel()
    await eventually(lambda: contexts[0].cancelled)
    go_on.set()
    assert (await eventually(lambda: codes), inner.hits) == (["CANCELLED"], [])


async def test_log_records_get_the_trace_id_through_loggings_own_hook(agents, reach, name, caplog):
    def handler(payload):
        logging.getLogger("user").warning("in a handler")
        logging.getLogger("user").warning("its own", extra={"trace_id": "mine"})

    await agents.serve(handler)
    reply = await reach.call(name)
    logging.getLogger("user").warning("outside")
    records = [pickle.loads(pickle.dumps(each)) for each in caplog.records if each.name == "user"]
    for formatter in (logging.Formatter("%(trace_id)s"), logging.Formatter("{trace_id}", style="{")):
        assert list(map(formatter.format, records)) == [reply.trace_id, "mine", ""]
    assert logging.Logger.makeRecord.__module__ == "logging"


async def test_capabilities_lists_what_the_token_may_call(stack, agents, name):
    def price(sku: str, count: int = 1) -> float:
        """What it costs."""

    for capability in ("price", "hidden"):
        await agents.serve(price, f"{name}.{capability}", idempotent=True)
    token = await stack.create_token(name, call=[f"{name}.price"])
    await stack.synced()
    async with Client(stack.routers, token=token) as reach:
        [found] = await reach.capabilities(f"{name}.*")
        assert await reach.capabilities("other.*") == []
    assert (found.id, found.description, found.idempotent) == (f"{name}.price", "What it costs.", True)
    assert (found.input_schema["required"], found.output_schema) == (["sku"], {"type": "number"})
