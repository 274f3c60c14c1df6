"""What one caller does cannot take the router, or an agent's stream, from the others."""

import asyncio
import contextlib
import json

import pytest

from agentreach import ReachError, Rejected
from agentreach.testing import Stack
from agentreach.transport import dial
from agentreach.transport.framing.outbox import Outbox
from agentreach.v1.frame_pb2 import Frame
from agentreach.v1.reach_pb2 import SendRequest
from agentreach.v1.reach_pb2_grpc import ReachStub
from tests.agents import Agents
from tests.waiting import eventually


async def test_a_caller_who_fills_the_router_shuts_no_other_out(name):
    async with Stack(ledgers=0, settings={"max_in_flight": 64}) as stack, contextlib.AsyncExitStack() as exits:
        agent = await Agents(stack, name, exits).sdk("hold")
        hog, other = [
            await exits.enter_async_context(stack.client(token))
            for token in (None, await stack.create_token("other", call=["*"]))
        ]
        calls = [asyncio.create_task(hog.call(name)) for _ in range(100)]
        await eventually(lambda: agent.running == 65)
        calls.append(asyncio.create_task(other.call(name)))
        await eventually(lambda: agent.running == 66)
        agent.release.set()
        assert len(await asyncio.gather(*calls)) == 101
        metrics = await stack.metrics("router-1")
        assert metrics["reach_calls_in_flight"] == metrics["reach_calls_queued"] == 0


async def test_a_rejection_that_quotes_a_huge_payload_harms_no_other_call(agents, name, each_router):
    async def quote(payload, ctx):
        raise Rejected(f"cannot read {payload!r}")

    agent, reach = await agents.sdk("hold", quote), each_router[0]
    bystander = asyncio.create_task(reach.call(name, 1))
    await eventually(lambda: agent.running)
    with pytest.raises(ReachError, match="REJECTED: cannot read") as raised:
        await reach.call(name, bytes(16 << 20))
    assert len(raised.value.message) <= 4096
    agent.release.set()
    assert (await bystander).payload == 1


async def test_a_stream_that_leaves_its_replies_unread_is_closed(stack, agents, name):
    async def large(payload, ctx):
        await asyncio.sleep(0.1 * payload)
        return bytes(12 << 20)

    agent = await agents.sdk(large)
    frames = [Frame(id=n, open={"header": {"target_capability": name}, "payload": b"%d" % n}) for n in range(200)]
    async with dial.channel(stack.routers[0]) as channel:
        stream = ReachStub(channel).Send(metadata=dial.bearer(stack.token))
        await stream.write(SendRequest(frames=frames))
        await eventually(lambda: agent.cancelled, 90)
        stream.cancel()


async def test_a_waiting_call_is_not_retried_on_a_write_that_took_the_place_of_a_read(
    stack, agents, name, policy, reach
):
    await policy(max_concurrency=1)
    read = await agents.http("hold", version="v1", idempotent=True)
    first = asyncio.create_task(reach.call(name))
    await eventually(lambda: read.running)
    waiting = asyncio.create_task(reach.call(name))

    async def is_queued():
        return any([(await stack.metrics(router))["reach_calls_queued"] for router in ("router-1", "router-2")])

    await eventually(is_queued)
    write = await agents.http("fail", version="v2")
    await asyncio.to_thread(stack.control.drain, read.instance_id)
    await stack.synced()
    read.release.set()
    await first
    with pytest.raises(ReachError, match="AGENT_ERROR"):
        await waiting
    assert len(write.hits) == 1


async def test_send_keeps_every_digit_of_the_payload(agents, name, http):
    agent, payload = await agents.http(), '{"amount": 12345678901234567.89, "rate": 1.10}'
    response = await http.post("/v1/send", data=f'{{"capability": "{name}", "payload": {payload}}}')
    assert (response.status, agent.hits[0].body) == (200, payload.encode())


@pytest.mark.parametrize("route", ["/v1/agents", "/v1/send"])
async def test_a_key_that_is_no_unicode_is_invalid(http, route):
    assert (await http.post(route, data=json.dumps({"\ud800": 1}))).status == 400


@pytest.mark.parametrize("word", ["मौसम", "น้ำ"])
async def test_a_name_may_have_combining_marks(stack, reach, name, word):
    agent = stack.agent(word + name)
    agent.capability(word + name)(lambda payload: payload)
    async with agent:
        assert (await reach.call(word + name, 1)).agent == word + name


def test_recalled_calls_leave_no_frame_behind():
    outbox = Outbox(lambda: None, slicing=True)
    for call_id, size in enumerate([10, 20_000, 10, 20_000], start=1):
        outbox.put(call_id, "open", bytes(size))
    assert (outbox.recall_open(1), outbox.drop(2), outbox.recall_open(1)) == (True, True, False)
    assert [frame.id for frame in outbox.take()[0].frames] == [3, 4]
    assert not (outbox.recall_open(3) or outbox.drop(4) or outbox.backlog)
