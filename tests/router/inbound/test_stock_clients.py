"""Programs that know nothing of the SDK: grpcurl, curl, and a browser's event stream."""

import asyncio
import base64
import json

import pytest

from agentreach.testing import programs
from tests.agents import HttpAgent


async def run(program, *arguments):
    child = await asyncio.create_subprocess_exec(
        await programs.find(program), *arguments, stdout=asyncio.subprocess.PIPE
    )
    output, _ = await child.communicate()
    assert child.returncode == 0
    return output.decode()


async def test_grpcurl_calls_send_by_reflection(stack, agents, name):
    await agents.sdk()
    payload = base64.b64encode(b'{"sku":"A-1"}').decode()
    request = {"frames": [{"open": {"header": {"target_capability": name}, "payload": payload}}]}
    flags = ["-plaintext", "-H", f"authorization: Bearer {stack.token}", "-d", json.dumps(request)]
    [frame] = json.loads(await run("grpcurl", *flags, stack.routers[0], "agentreach.v1.Reach/Send"))["frames"]
    assert (frame["end"]["payload"], frame["end"]["agent"]) == (payload, name)


@pytest.mark.parametrize(
    ("process", "service"),
    [("registry", "Registry"), ("registry", "Admin"), ("governor", "Governor"), ("router-1", "Reach")],
)
async def test_grpcurl_finds_each_service_described_and_healthy(stack, process, service):
    address, service = stack.processes[process].address, f"agentreach.v1.{service}"
    assert f"{service} is a service" in await run("grpcurl", "-plaintext", address, "describe")
    request = json.dumps({"service": service})
    health = await run("grpcurl", "-plaintext", "-d", request, address, "grpc.health.v1.Health/Check")
    assert json.loads(health) == {"status": "SERVING"}


async def test_curl_registers_calls_and_removes_a_plain_server(stack, name):
    async def curl(path, *flags):
        token = f"Authorization: Bearer {stack.token}"
        return json.loads(await run("curl", "-sS", "--noproxy", "*", "-H", token, *flags, f"{stack.http[0]}/v1/{path}"))

    async with HttpAgent() as server:
        registered = await curl("agents", "-d", json.dumps({"name": name, "endpoint": server.url}))
        own = f"agents/{registered['instance_id']}"
        assert registered["heartbeat_seconds"] == 30
        assert await curl(f"call/{name}", "-d", '{"q": "a=b"}') == {"q": "a=b"}
        assert (await curl("route", "-d", json.dumps({"capability": name})))["agent"] == name
        assert name in [agent["name"] for agent in (await curl("agents"))["agents"]]
        assert await curl(f"{own}/heartbeat", "-X", "POST") == {}
        assert await curl(own, "-X", "DELETE") == {}
        assert (await curl(f"call/{name}", "-d", "{}"))["error"]["code"] == "NO_INSTANCE"


async def test_an_http_reply_says_who_answered(agents, http, name):
    await agents.sdk(version="v2")
    first, second = [await http.post(f"/v1/call/{name}", json=1, headers={"Idempotency-Key": "k"}) for _ in range(2)]
    assert [first.headers[f"Reach-{key}"] for key in ("Agent", "Version", "Attempts")] == [name, "v2", "1"]
    assert len(first.headers["Reach-Trace-Id"]) == 32
    assert [each.headers.get("Reach-Replayed") for each in (first, second)] == [None, "true"]


async def test_names_may_be_chinese(start, http, name):
    await start(capability=f"查库存{name}", version="第一版")
    response = await http.post(f"/v1/call/查库存{name}", json="苏州")
    assert (await response.json(), response.headers["Reach-Version"]) == ("苏州", "第一版")


@pytest.mark.parametrize("ending", ["done", "error"])
async def test_an_event_stream_has_exactly_one_ending(agents, http, name, ending):
    async def handler(payload, ctx):
        ctx.progress("begun")
        yield "two\nlines"
        assert payload == "done"

    await agents.serve(handler)
    response = await http.post(f"/v1/call/{name}", json=ending, headers={"Accept": "text/event-stream"})
    events = [event.split("\ndata: ") for event in (await response.text()).strip().split("\n\n")]
    assert [kind for kind, _ in events] == ["event: progress", "event: chunk", f"event: {ending}"]
    assert json.loads(events[1][1]) == "two\nlines"


async def test_a_reply_labelled_json_is_json(agents, http, name):
    await agents.serve(lambda payload: {"mean": float("nan")})
    response = await http.post(f"/v1/call/{name}", json={})
    assert json.loads(await response.read(), parse_constant=pytest.fail)
