import asyncio

import pytest

from agentreach import SyncClient
from agentreach.client.calls import Call
from agentreach.v1.envelope_pb2 import Meta
from tests.ledger.people import Person, on_both_databases
from tests.waiting import eventually, fails, gathered

KEY = {"idempotency_key": "k"}


@on_both_databases
async def test_repeats_at_once_share_one_run(agents, each_router, name):
    agent = await agents.http("hold")
    calls = asyncio.gather(*(client.call(name, {"n": 1}, **KEY) for client in each_router * 20))
    await eventually(lambda: agent.hits)
    agent.release.set()
    replies = await calls
    assert [reply.payload for reply in replies] == [{"n": 1}] * 40
    assert sum(reply.replayed for reply in replies) == 39
    await fails("KEY_CONFLICT", each_router[0].call(name, {"n": 2}, **KEY))
    assert len(agent.hits) == 1


async def test_every_door_shares_the_key(stack, start, reach, http, name):
    agent = await start()
    assert not (await reach.call(name, 1, **KEY)).replayed
    response = await http.post(f"/v1/call/{name}", json=1, headers={"Idempotency-Key": "k"})
    assert (await response.json(), response.headers["Reach-Replayed"]) == (1, "true")
    assert (await http.post("/v1/send", json={"capability": name, "payload": 2, **KEY})).status == 409
    assert (await (await reach.submit(name, 1, **KEY))).replayed

    def blocking():
        with SyncClient(stack.routers, token=stack.token) as client:
            return client.call(name, 1, **KEY)

    assert (await asyncio.to_thread(blocking)).replayed
    assert len(agent.hits) == 1


async def test_a_key_is_scoped_by_caller_capability_and_tenant(stack, agents, person, name):
    first, second = await agents.http(), await agents.http(capability=f"{name}-2")
    ann, bob = await person("ann"), await person("bob")
    abroad = await person("ann", tenant="abroad", offer=["*"])

    async def foreign(payload, ctx):
        return "foreign"

    await agents.serve(foreign, agent=f"ann-{name}", token=abroad.token)
    for caller, capability in ((ann, name), (bob, name), (ann, f"{name}-2")):
        assert not (await caller.call(capability, 1, **KEY)).replayed
    assert (await abroad.call(name, 1, **KEY)).payload == "foreign"
    assert len({hit.headers["Idempotency-Key"] for hit in first.hits + second.hits} - {"k"}) == 3


@pytest.mark.parametrize(("step", "code"), [("reject", "REJECTED"), ("fail", "AGENT_ERROR")])
async def test_a_failure_that_ran_is_replayed(start, each_router, policy, name, step, code):
    await policy(fallback={"payload": "instead"})
    agent = await start(step, "echo")
    first, second = [await fails(code, client.call(name, {"n": 1}, **KEY)) for client in each_router]
    assert (first.message, first.payload, len(agent.hits)) == (second.message, second.payload, 1)


@on_both_databases
async def test_answers_are_kept_up_to_one_mebibyte(agents, reach, name):
    agent = await agents.http()
    fits, beyond = bytes(1 << 20), bytes((1 << 20) + 1)
    for _ in range(2):
        assert (await reach.call(name, fits, **KEY)).payload == fits
    assert (await reach.call(name, beyond, idempotency_key="big")).payload == beyond
    await fails("TOO_LARGE", reach.call(name, beyond, idempotency_key="big"), "ran")
    assert len(agent.hits) == 2


async def test_a_stream_is_replayed_up_to_the_same_limit(agents, reach, name):
    runs = []

    async def write(count, ctx):
        runs.append(count)
        for number in range(count):
            yield f"{number:10000}"

    await agents.serve(write)
    first = await gathered(reach.stream(name, 90, **KEY))
    assert await gathered(repeat := reach.stream(name, 90, **KEY)) == first
    assert (len(first), repeat.reply.replayed) == (90, True)
    assert len(await gathered(reach.stream(name, 200, idempotency_key="big"))) == 200
    await fails("TOO_LARGE", gathered(reach.stream(name, 200, idempotency_key="big")))
    assert runs == [90, 200]


async def test_a_caller_that_leaves_does_not_cancel_the_run(stack, start, reach, name):
    agent = await start("hold")
    async with Person(stack.routers, stack.token) as leaver:
        call = asyncio.create_task(leaver.call(name, 1, **KEY))
        await eventually(lambda: agent.hits)
    await fails("CANCELLED", call)
    await fails("OUTCOME_UNKNOWN", reach.call(name, 1, timeout=0.3, **KEY))
    agent.release.set()
    assert (await reach.call(name, 1, **KEY)).replayed
    assert (len(agent.hits), agent.cancelled) == (1, 0)


async def test_a_stream_whose_reader_leaves_runs_to_its_end(agents, reach, name):
    async def write(payload, ctx):
        for number in range(80):
            yield f"{number:10000}"

    await agents.serve(write)
    async for _ in reach.stream(name, **KEY):
        break
    reply = await reach.call(name, **KEY)
    assert (len(reply.payload), reply.replayed) == (80, True)


async def test_a_chunk_stretches_a_default_deadline(agents, reach, name):
    async def write(payload, ctx):
        yield 1
        await asyncio.sleep(1.3)
        yield 2

    await agents.serve(write)
    # As a handler would call with one second of its default deadline left.
    call = Call(reach._routers(), name, None, KEY, Meta(timeout_ms=1000, timeout_extends=True))
    assert (await call.reply()).payload == [1, 2]


@on_both_databases
async def test_an_attempt_that_did_not_run_frees_the_key(agents, reach, name):
    await agents.http(429, "echo")
    await fails("RATE_LIMITED", reach.call(name, 1, **KEY))
    reply = await reach.call(name, 2, **KEY)
    assert (reply.payload, reply.replayed) == (2, False)


async def test_a_late_answer_settles_the_key(start, reach, name):
    agent = await start("hold")
    await fails("OUTCOME_UNKNOWN", reach.call(name, 1, timeout=0.7, **KEY))
    agent.release.set()
    reply = await reach.call(name, 1, **KEY)
    assert (reply.payload, reply.replayed, len(agent.hits)) == (1, True, 1)


@on_both_databases
async def test_an_operator_settles_an_unknown_key(agents, reach, person, name):
    agent = await agents.http("lose", "lose", "echo")
    for key in ("ran", "not", "ran", "not"):
        await fails("OUTCOME_UNKNOWN", reach.call(name, 1, idempotency_key=key))
    ids = {key.key: key.id for key in await reach.unknown_keys(name)}
    ann, abroad = await person("ann"), await person("bob", tenant="abroad", roles=["admin"])
    await fails("FORBIDDEN", ann.ask("SettleKey", id=ids["ran"]))
    await fails("NOT_FOUND", abroad.ask("SettleKey", id=ids["ran"]))
    assert not await abroad.unknown_keys(name)
    await fails("INVALID", reach.ask("SettleKey", id=ids["ran"], ran=True, reply=b"{"))
    await reach.ask("SettleKey", id=ids["ran"], ran=True, reply=b'"by hand"')
    await reach.ask("SettleKey", id=ids["not"], ran=False)
    assert (await reach.call(name, 1, idempotency_key="ran")).payload == "by hand"
    assert (await reach.call(name, 1, idempotency_key="not")).payload == 1
    assert (len(agent.hits), await reach.unknown_keys(name)) == (3, [])


async def test_a_fallback_stands_in_only_for_a_key_that_never_ran(agents, reach, policy, name):
    await policy(fallback={"payload": "instead"}, retry={"max_retries": 0})
    agent = await agents.http("echo", "lose")
    await reach.call(name, 1, idempotency_key="answered")
    await fails("OUTCOME_UNKNOWN", reach.call(name, 1, idempotency_key="unknown"))
    await agent.stop()
    assert (await reach.call(name, 1, idempotency_key="fresh")).degraded
    assert (await reach.call(name, 1, idempotency_key="answered")).payload == 1
    await fails("OUTCOME_UNKNOWN", reach.call(name, 1, idempotency_key="unknown"))
