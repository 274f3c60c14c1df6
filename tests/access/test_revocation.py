"""However a token ends, all that it has open ends with it, and what it registered gets no more calls."""

import asyncio

import aiohttp
import grpc
import pytest

from agentreach import Client, InputRequired
from agentreach.transport import dial
from agentreach.v1.agent_pb2 import AgentDesc
from agentreach.v1.reach_pb2_grpc import ReachStub
from tests.waiting import code_of, ends_with, eventually, fails, gathered, metric_reaches


@pytest.fixture
async def token(control, name):
    return await control().create_token(name, call=["*"], offer=["*"])


@pytest.fixture(params=["revoked", "expired"])
def end(request, control, token):
    async def ending():
        if request.param == "revoked":
            await control().revoke_token(token.id)
        else:
            # Both of its secrets hold until then, so it is the routers' timers that end it.
            await control().rotate_token(token.id, expires_seconds=0.2)

    return ending


@pytest.fixture
async def web(token):
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {token.token}"}) as session:
        yield session


async def test_running_and_queued_calls_end_on_every_router(stack, agents, token, end, name):
    agent = await agents.sdk("hold", idempotent=True, max_concurrency=1)
    async with Client(stack.routers[0], token=token.token) as one, Client(stack.routers[1], token=token.token) as two:
        calls = [asyncio.create_task(code_of(each.call(name, timeout=60))) for each in (one, one, two, two)]
        await metric_reaches(stack, "reach_calls_open", 2)
        await eventually(lambda: agent.running)
        await end()
        assert await asyncio.wait_for(asyncio.gather(*calls), 20) == ["UNAUTHENTICATED"] * 4
    await eventually(lambda: agent.cancelled)
    await metric_reaches(stack, "reach_calls_in_flight", 0)


async def test_a_queued_call_does_not_take_the_place_of_one_that_is_ended(stack, agents, control, token, name):
    agent = await agents.http("hold", idempotent=True, max_concurrency=1)
    async with Client(stack.routers[0], token=token.token) as reach:
        calls = [asyncio.create_task(code_of(reach.call(name))) for _ in range(20)]
        await metric_reaches(stack, "reach_calls_open", 20, ["router-1"])
        await eventually(lambda: agent.running)
        await control().revoke_token(token.id)
        assert set(await asyncio.gather(*calls)) == {"UNAUTHENTICATED"}
    assert len(agent.hits) == 1


async def test_a_write_under_way_is_not_passed_off_as_refused(stack, agents, control, token, name):
    agent = await agents.sdk("hold")
    async with stack.client(token.token) as reach:
        calls = [asyncio.create_task(code_of(reach.call(name, 1, idempotency_key=key))) for key in (None, "k")]
        await eventually(lambda: agent.running == 2)
        await control().revoke_token(token.id)
        assert await asyncio.gather(*calls) == ["OUTCOME_UNKNOWN"] * 2
    agent.release.set()
    async with stack.client(await stack.create_token(name, call=["*"])) as successor:
        assert (await successor.call(name, 1, idempotency_key="k")).replayed
    assert len(agent.hits) == 2


async def test_streams_end(stack, agents, control, web, token, end, name):
    async def drip(payload):
        while True:
            yield 1
            await asyncio.sleep(0.05)

    await agents.serve(drip, idempotent=True)
    await agents.sdk("hold", capability=f"{name}-held", idempotent=True)
    desc = AgentDesc(name=name, endpoint="http://127.0.0.1:1", capabilities=[{"id": f"{name}-x"}], heartbeat_seconds=60)
    instance_id = (await control(token.token).register(desc)).instance_id
    async with stack.client(token.token) as reach, dial.channel(stack.routers[1]) as channel:
        chunks, running, waiting = [], await reach.submit(f"{name}-held"), await reach.submit(labels=[name])
        idle = ReachStub(channel).Send(metadata=dial.bearer(token.token))
        await idle.initial_metadata()
        waits = (
            gathered(reach.stream(name), chunks),
            control(token.token).heartbeat(instance_id, wait=True, timeout=60),
            waiting,
        )
        stream, heartbeat, awaiting = (asyncio.create_task(code_of(each)) for each in waits)
        events = await web.post(f"{stack.http[0]}/v1/call/{name}", json={}, headers={"Accept": "text/event-stream"})
        task_events = await web.get(f"{stack.http[1]}/v1/tasks/{waiting.id}/events")
        await eventually(lambda: chunks)
        await end()
        async with asyncio.timeout(12):
            assert (await stream, await awaiting) == ("UNAUTHENTICATED",) * 2
            assert await heartbeat in ("UNAUTHENTICATED", "NOT_FOUND")
            assert b"UNAUTHENTICATED" in (await events.read()).rpartition(b"event: error")[2]
            assert b"done" not in await task_events.read()
            with pytest.raises(grpc.RpcError):
                await gathered(idle)
            assert await idle.code() == grpc.StatusCode.UNAUTHENTICATED
    async with stack.client() as admin:
        await fails("UNAUTHENTICATED", admin.task(running.id))


@pytest.mark.parametrize("kind", ["sdk", "attached", "checked"])
async def test_its_instances_get_no_more_calls(stack, agents, control, each_router, token, end, name, kind):
    if kind == "checked":
        server = await agents.http(capability=f"{name}-x")
        await control(token.token).register(
            AgentDesc(name=name, endpoint=server.url, health_check=f"{server.url}/health")
        )
    else:
        await agents.serve(lambda payload: payload, token=token.token, attach=kind == "attached", heartbeat_seconds=60)
    for reach in each_router:
        await eventually(lambda reach=reach: reach.call(name))
    await end()
    for reach in each_router:
        await eventually(lambda reach=reach: ends_with("NO_INSTANCE", reach.call(name)))
    assert name not in [each.agent.name for each in await control().instances()]


async def test_an_attach_stream_is_closed(stack, token, end):
    async with dial.channel(stack.routers[0]) as channel:
        metadata = (*dial.bearer(token.token), ("reach-secret", "s" * 32))
        stream = ReachStub(channel).Attach(metadata=metadata)
        await stream.initial_metadata()
        assert not stream.done()
        await end()
        await asyncio.wait_for(stream.code(), 20)


async def test_a_gateway_request_that_waits_for_its_client_is_ended(stack, agents, web, end, name):
    async def ask(text: str):
        raise InputRequired("Where to?")

    await agents.serve(ask)
    headers = {"Accept": "application/json, text/event-stream", "Mcp-Session-Id": "a.elicitation-form"}
    params = {"name": name, "arguments": {"payload": "train"}}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    response = await web.post(f"{stack.gateways[0]}/mcp", json=request, headers=headers)
    assert "Where to?" in (await response.content.readuntil(b"\r\n\r\n")).decode()
    await end()
    await asyncio.wait_for(response.read(), 20)
    assert (await web.post(f"{stack.gateways[0]}/mcp", json=request, headers=headers)).status == 401
