"""Bad input gets its code and a message that names the cause, and harms no other call."""

import asyncio
import io
import json

import pytest

from agentreach import ReachError
from agentreach.transport import dial
from agentreach.v1.frame_pb2 import Frame
from agentreach.v1.reach_pb2 import SendRequest
from agentreach.v1.reach_pb2_grpc import ReachStub
from tests.waiting import eventually, fails

OVERSIZED = 17 * 1024 * 1024


def opening(call_id, capability, payload=b"{}", **meta):
    return Frame(id=call_id, open={"header": {"target_capability": capability}, "meta": meta, "payload": payload})


@pytest.fixture
async def send(stack):
    """Reach.Send as a stock gRPC client has it."""
    async with dial.channel(stack.routers[0]) as channel:
        stream = ReachStub(channel).Send(metadata=dial.bearer(stack.token))
        yield stream
        stream.cancel()


@pytest.mark.parametrize(
    ("frame", "code", "naming"),
    [
        (lambda name: opening(2, name, b'{"a":'), "INVALID", "not valid JSON"),
        (lambda name: opening(2, ""), "INVALID", "target"),
        (lambda name: opening(2, "nobody-offers-this"), "UNMATCHED", "nobody-offers-this"),
        (lambda name: opening(2, name, bytes(OVERSIZED)), "TOO_LARGE", "16 MiB"),
        (lambda name: opening(2, name, accept="x" * 40_000), "TOO_LARGE", "envelope"),
        (lambda name: opening(2, name, session_id="a\r\nb"), "INVALID", "session_id"),
        (lambda name: opening(2, name, timeout_policy="soon"), "INVALID", "timeout_policy"),
        (lambda name: opening(2, name, call_path=["a"] * 16), "LOOP", "; --max-hops raises the limit"),
        (lambda name: Frame(id=2), "INVALID", "expected open"),
    ],
)
async def test_on_a_grpc_stream(start, send, name, frame, code, naming):
    agent = await start("hold")
    await send.write(SendRequest(frames=[opening(1, name, b"7"), frame(name)]))
    await send.done_writing()

    [refusal] = (await send.read()).frames
    agent.release.set()
    [answer] = (await send.read()).frames

    assert (refusal.id, refusal.end.error.code, refusal.end.error.retryable) == (2, code, False)
    assert naming in refusal.end.error.message
    assert (answer.id, answer.end.payload, len(agent.hits)) == (1, b"7", 1)


async def test_a_frame_that_reuses_an_open_id_does_not_make_its_write_look_refused(agents, send, name):
    agent = await agents.sdk("hold")
    await send.write(SendRequest(frames=[opening(1, name)]))
    await eventually(lambda: agent.running)
    await send.write(SendRequest(frames=[opening(1, name), opening(2, "")]))
    await send.done_writing()
    frames = list((await send.read()).frames)
    agent.release.set()
    while message := await send.read():
        frames += message.frames
    assert len([frame for frame in frames if frame.id == 1 and frame.HasField("end")]) == 1


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "code", "naming"),
    [
        ("call/NAME", '{"a":', {}, 400, "INVALID", "not valid JSON"),
        ("call/NAME", "NaN", {}, 400, "INVALID", "not valid JSON"),
        ("call/NAME", OVERSIZED, {}, 413, "TOO_LARGE", "16 MiB"),
        ("call/NAME", "{}", {"Authorization": "Bearer wrong"}, 401, "UNAUTHENTICATED", "token"),
        ("call/NAME", "{}", {"Reach-Timeout": "soon"}, 400, "INVALID", "Reach-Timeout"),
        ("call/NAME", "{}", {"Reach-Timeout": "nan"}, 400, "INVALID", "timeout"),
        ("call/NAME", "{}", {"Reach-Timeout": "-1"}, 400, "INVALID", "timeout"),
        ("call/NAME", "{}", {"Reach-Priority": "urgent"}, 400, "INVALID", "priority"),
        ("call/NAMEy", "{}", {}, 404, "UNMATCHED", "did you mean"),
        ("send", "{", {}, 400, "INVALID", "not valid JSON"),
        ("send", "[]", {}, 400, "INVALID", "object"),
        ("send", "{}", {}, 400, "INVALID", "target"),
        ("send", '{"capability": 7}', {}, 400, "INVALID", "capability"),
        ("send", '{"capability": "\\ud800"}', {}, 400, "INVALID", "surrogate"),
        ("send", '{"capability": "NAME", "paylod": 1}', {}, 400, "INVALID", "paylod"),
        ("send", '{"capability": "NAME", "labels": "a"}', {}, 400, "INVALID", "labels"),
        ("send", '{"capability": "NAME", "payload": "\\ud800"}', {}, 400, "INVALID", "surrogate"),
        ("send", '{"capability": "NAME", "payload": NaN}', {}, 400, "INVALID", "JSON"),
        ("send", '{"payload": ' + "[" * 99_000 + "]" * 99_000 + "}", {}, 400, "INVALID", "JSON"),
        ("send", '{"agent": "nobody"}', {}, 404, "UNMATCHED", "nobody"),
        ("route", '{"capability": "nothing"}', {}, 404, "UNMATCHED", "nothing"),
        ("nowhere", "{}", {}, 404, "NOT_FOUND", "/v1/nowhere"),
        ("agents/unknown/heartbeat", "", {}, 404, "NOT_FOUND", "register again"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_on_the_http_door(agents, http, name, path, body, headers, status, code, naming):
    agent = await agents.http()
    data = io.BytesIO(bytes(body) if body == OVERSIZED else body.replace("NAME", name).encode())
    headers = {"Content-Type": "application/json"} | headers
    async with http.post(f"/v1/{path.replace('NAME', name)}", data=data, headers=headers) as response:
        error = json.loads(await response.read())["error"]
    assert (response.status, error["code"], error["retryable"], len(error["trace_id"])) == (status, code, False, 32)
    assert naming in error["message"]
    assert not agent.hits


@pytest.mark.parametrize(
    ("fields", "naming"),
    [
        ({"name": ""}, "name"),
        ({"name": "a/b"}, "name"),
        ({"endpoint": ""}, "endpoint"),
        ({"endpoint": "ftp://127.0.0.1:1"}, "endpoint"),
        ({"endpoint": "http://user:word@127.0.0.1:1"}, "password"),
        ({"endpoint": "127.0.0.1:1"}, "http://"),
        ({"protocol": "pigeon"}, "pigeon"),
        ({"heartbeat_seconds": -1}, "heartbeat_seconds"),
        ({"weight": "heavy"}, "weight"),
        ({"wieght": 1}, "wieght"),
        ({"auth": {"api_key": {"secret_ref": "another's"}}}, "auth"),
        ({"capabilities": [{"id": "a"}, {"id": "a"}]}, "twice"),
        ({"schema_version": 99}, "schema_version"),
    ],
)
async def test_in_a_registration(http, name, fields, naming):
    response = await http.post("/v1/agents", json={"name": name, "endpoint": "http://127.0.0.1:1"} | fields)
    error = (await response.json())["error"]
    assert (response.status, error["code"]) == (400, "INVALID")
    assert naming in error["message"]


@pytest.mark.parametrize(
    ("arguments", "code", "naming"),
    [
        ({"payload": object()}, "INVALID", "JSON"),
        ({"payload": float("nan")}, "INVALID", "JSON"),
        ({"payload": bytes(OVERSIZED)}, "TOO_LARGE", "16 MiB"),
        ({"timeout": 0}, "INVALID", "timeout"),
        ({"sesion_id": "a"}, "INVALID", "sesion_id"),
    ],
    ids=lambda value: str(list(value))[:20],
)
async def test_in_the_sdk(agents, reach, name, arguments, code, naming):
    await agents.sdk()
    await fails(code, reach.call(name, **arguments), naming)


async def test_invented_names_and_passing_instances_make_no_new_series(stack, agents, each_router, name):
    reach = each_router[0]

    async def churn(names, instances):
        for first in range(0, names, 1000):
            calls = (reach.call(f"invented-{number}") for number in range(first, min(names, first + 1000)))
            assert all(isinstance(each, ReachError) for each in await asyncio.gather(*calls, return_exceptions=True))
        for number in range(instances):
            instance_id = await agents.register(f"{server.url}/{number}")
            await reach.call(name)
            await asyncio.to_thread(stack.control.deregister, instance_id)
        return (await stack.metrics("router-1")).keys()

    server = await agents.http()
    before = await churn(1, 1)
    assert await churn(10_000, 20) <= before
