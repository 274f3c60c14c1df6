"""Streamed replies, large payloads, cancellation and time, from a caller through a router to an agent."""

import asyncio
import os

import pytest
from aiohttp import web

from tests.waiting import eventually, fails, gathered, metric_reaches

MIB = 1024 * 1024


@pytest.fixture(params=["sdk", "http"])
def serve_chunks(request, agents):
    """Serves an async generator function of no arguments, by each kind of agent."""

    async def serve(chunks, **options):
        async def handler(payload):
            async for chunk in chunks():
                yield chunk

        async def step(request):
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Reach-Events": "json"})
            await response.prepare(request)
            async for chunk in chunks():
                await response.write(f"data: {chunk}\n\n".encode())
            return response

        await (agents.serve(handler, **options) if request.param == "sdk" else agents.http(step, **options))

    return serve


@pytest.mark.parametrize("door", ["grpc", "http"])
async def test_nothing_buffers_a_chunk(serve_chunks, reach, http, name, door):
    heard = asyncio.Event()

    async def chunks():
        yield 1
        await heard.wait()
        yield 2

    async def events():
        response = await http.post(f"/v1/call/{name}", json={}, headers={"Accept": "text/event-stream"})
        while event := await response.content.readuntil(b"\n\n"):
            if event.startswith(b"event: chunk"):
                yield int(event.split()[-1])

    await serve_chunks(chunks)
    got = []
    async for chunk in reach.stream(name) if door == "grpc" else events():
        got.append(chunk)
        heard.set()
    assert got == [1, 2]


async def test_an_agent_that_dies_after_two_chunks_is_not_replaced(serve_chunks, reach, name):
    runs, got = [], []

    async def chunks():
        runs.append(1)
        yield 1
        yield 2
        await eventually(lambda: len(got) == 2)
        raise RuntimeError

    for _ in range(2):
        await serve_chunks(chunks, idempotent=True)
    await fails("AGENT_ERROR", gathered(reach.stream(name), got))
    assert (got, runs) == ([1, 2], [1])


async def test_a_chunk_restarts_the_attempt_timeout(serve_chunks, reach, policy, name):
    async def chunks():
        for number in range(12):
            yield number
            await asyncio.sleep(0.1)

    await serve_chunks(chunks)
    await policy(timeout=0.8)
    assert await gathered(reach.stream(name)) == list(range(12))


async def test_a_stalled_reader_stalls_only_itself_and_is_no_timeout(agents, each_router, policy, name):
    reach, made = each_router[0], []

    async def chunks(count):
        for _ in range(count):
            made.append(count)
            yield bytes(64 * 1024)

    await agents.serve(chunks)
    await policy(timeout=0.8)
    stalled = aiter(reach.stream(name, 200))
    await anext(stalled)
    assert len(await gathered(reach.stream(name, 100))) == 100
    await asyncio.sleep(1)
    assert made.count(200) < 10
    assert len(await gathered(stalled)) == 199


@pytest.mark.parametrize("door", ["grpc", "http"])
async def test_the_agent_sees_a_caller_leave_before_the_reply(start, reach, http, name, door):
    agent = await start("hold")
    call = asyncio.ensure_future(reach.call(name) if door == "grpc" else http.post(f"/v1/call/{name}", json={}))
    await eventually(lambda: agent.running)
    call.cancel()
    await eventually(lambda: agent.cancelled, 5)


@pytest.mark.parametrize(("kind", "count"), [("sdk", 5000), ("http", 100)])
async def test_abandoned_streams_do_not_stay_open(stack, agents, reach, name, kind, count):
    serving = set()

    async def forever():
        serving.add(task := asyncio.current_task())
        try:
            await asyncio.Event().wait()
        finally:
            serving.remove(task)

    async def handler(payload):
        yield 1
        await forever()

    async def step(request):
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        await response.prepare(request)
        await response.write(b"1\n")
        await forever()

    async def abandon():
        async for _ in reach.stream(name):
            break

    await (agents.serve(handler) if kind == "sdk" else agents.http(step))
    for _ in range(10):
        await asyncio.gather(*(abandon() for _ in range(count // 10)))
    await eventually(lambda: not serving)
    await metric_reaches(stack, "reach_calls_open", 0)


async def test_ten_mebibytes_pass_each_way(start, reach, http, name):
    await start()
    payload = os.urandom(10 * MIB)
    assert (await reach.call(name, payload)).payload == payload
    async with http.post(f"/v1/call/{name}", data=bytearray(payload)) as response:
        assert await response.read() == payload


async def test_an_oversized_reply_is_not_retried(agents, start, reach, name):
    async def step(*_):
        return bytes(17 * MIB) if start == agents.sdk else web.Response(body=bytes(17 * MIB))

    agent = await start(step, idempotent=True)
    assert not (await fails("TOO_LARGE", reach.call(name), "16 MiB")).retryable
    assert len(agent.hits) == 1


@pytest.mark.parametrize(("idempotent", "code"), [(True, "TIMEOUT"), (False, "OUTCOME_UNKNOWN")])
async def test_the_deadline_ends_the_call_and_the_run(start, reach, name, idempotent, code):
    agent = await start("hold", idempotent=idempotent)
    await fails(code, reach.call(name, timeout=0.4), "deadline")
    await eventually(lambda: agent.cancelled)
    assert len(agent.hits) == 1


@pytest.mark.parametrize(("by_policy", "by_agent"), [(0.1, 60), (None, 0.1)])
async def test_the_attempt_timeout_is_the_policys_or_else_the_agents(agents, reach, policy, name, by_policy, by_agent):
    await agents.http("hold", idempotent=True, timeout_seconds=by_agent)
    await policy(timeout=by_policy, retry={"max_retries": 0})
    await fails("TIMEOUT", reach.call(name), "silent for 0.1 s")


@pytest.mark.parametrize(("timeout", "deadline"), [(None, 45), ("fast", 45), ("background", 60), (120, 120)])
async def test_the_default_deadline_is_45_seconds_or_the_attempt_timeout(
    agents, reach, policy, name, timeout, deadline
):
    async def remaining(payload, ctx):
        before = ctx.remaining
        ctx.progress()
        return before, ctx.remaining

    await agents.serve(remaining)
    await policy(timeout=timeout)
    assert (await reach.call(name)).payload == pytest.approx([deadline, 3600], abs=5)


async def test_a_caller_may_ask_for_the_states(agents, reach, name):
    await agents.sdk("decline", "echo")
    heard = []
    await reach.call(name, states=True, on_progress=heard.append)
    states = [progress.state for progress in heard]
    assert states == ["PENDING", "ROUTED", "ACCEPTED", "PROCESSING", "RETRYING", "PROCESSING", "COMPLETED"]
