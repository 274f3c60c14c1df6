"""A schema reaches every listing as it was written, and a bad one harms no other."""

import asyncio
import json

import pytest
from aiohttp import web
from pydantic import BaseModel, Field, create_model
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from agentreach.testing.ports import free_port
from agentreach.v1.agent_pb2 import AgentDesc
from tests import forks
from tests.agents import HttpAgent
from tests.asgi import serving
from tests.gateway.clients import mcp_client
from tests.waiting import fails

PROPERTIES = (
    '{"zeta":{"enum":[1234567890123456789]},"alpha":{"multipleOf":0.1234567890123456789012,"maximum":1.10},'
    '"mid":{"default":null},"beta":{"minimum":1.0},"omega":{},"gamma":{}}'
)
SCHEMA = f'{{"type":"object","properties":{PROPERTIES}}}'


def nested(levels):
    """Four levels of JSON for each object."""
    inner = {"type": "string"}
    for _ in range(levels):
        inner = {"type": "object", "properties": {"next": {"anyOf": [inner, {"type": "null"}]}}}
    return inner


def described(name, url, schema, options="{}", more=""):
    capability = f'{{"id":"{name}","input_schema":{schema},"options":{options}}}'
    return f'{{"name":"{name}","endpoint":"{url}",{more}"capabilities":[{capability}]}}'


async def cli(stack, *arguments, stdin=""):
    done = await forks.run("reach_cli", *arguments, "--context", stack.context, stdin=stdin.encode())
    assert done.returncode == 0, done.stderr
    await stack.synced()
    return done


@pytest.fixture
async def server():
    async with HttpAgent() as running:
        yield running


@pytest.fixture
async def register(stack, http):
    """Over HTTP. Gives the error, if there is one."""
    ids = []

    async def register(description):
        answer = await (await http.post("/v1/agents", data=description)).json()
        ids.extend([answer["instance_id"]] if "instance_id" in answer else [])
        await stack.synced()
        return answer.get("error")

    yield register
    for id in ids:
        await http.delete(f"/v1/agents/{id}")


async def schemas_listed(stack, mode="auto"):
    async with mcp_client(stack.gateways[0], stack.token, mode) as client:
        return {tool.name: tool.input_schema for tool in (await client.list_tools()).tools}


async def assert_listed_as_written(stack, http, name):
    token = {"Authorization": f"Bearer {await stack.create_token(f'{name}-reader', call=[name])}"}
    assert SCHEMA in await (await http.get("/v1/agents", headers=token)).text()
    meta = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
    for version, params in (("2025-11-25", {}), ("2026-07-28", {"_meta": meta})):
        headers = token | {"Accept": "application/json, text/event-stream", "Mcp-Method": "tools/list"}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": params}
        response = await http.post(
            f"{stack.gateways[0]}/mcp", json=request, headers=headers | {"MCP-Protocol-Version": version}
        )
        assert PROPERTIES in await response.text()
    for mode in ("auto", "legacy"):
        assert repr((await schemas_listed(stack, mode))[name]["properties"]) == repr(json.loads(PROPERTIES))


async def test_a_schema_that_is_registered_over_http_is_listed_as_written(stack, http, name, register, server):
    assert await register(described(name, server.url, SCHEMA)) is None
    await assert_listed_as_written(stack, http, name)
    assert SCHEMA in "".join((await cli(stack, "agents", "--json")).stdout.split())


async def test_a_systems_schema_is_kept_as_written_through_policy(stack, http, name, server):
    await cli(stack, "apply", "-f", "-", stdin=f'{{"systems":[{described(name, server.url, SCHEMA)}]}}')
    await assert_listed_as_written(stack, http, name)
    assert SCHEMA in "".join((await cli(stack, "policy", "show", "--json")).stdout.split())
    shown = (await cli(stack, "policy", "show")).stdout
    assert "No changes" in (await cli(stack, "apply", "-f", "-", stdin=shown)).stdout


async def test_a_change_of_order_alone_reaches_the_listing(stack, name, server):
    for order in ("ab", "ba"):
        schema = json.dumps({"properties": {key: {} for key in order}})
        await stack.apply({"systems": [json.loads(described(name, server.url, schema))]})
        assert "".join((await schemas_listed(stack))[name]["properties"]) == order


@pytest.mark.parametrize("media", ["application/json", "text/event-stream"])
async def test_an_mcp_servers_schema_is_added_as_written_and_a_bad_one_is_mended_aloud(stack, http, name, media):
    odd = '{"type":"object","properties":{"a":{"type":"string","required":true}}}'
    schemas = {name: SCHEMA, f"o{name}": odd, f"p{name}": '{"type":"object","properties":[]}'}
    tools = ",".join(f'{{"name":"{tool}","inputSchema":{schema}}}' for tool, schema in schemas.items())
    results = {
        "initialize": '{"protocolVersion":"2025-11-25","capabilities":{},"serverInfo":{"name":"s","version":"1"}}',
        "tools/list": f'{{"tools":[{tools}]}}',
    }

    async def answer(request):
        """By hand, since the official server would round the numbers."""
        asked = await request.json()
        if asked["method"] not in results:
            return Response(status_code=400 if "id" in asked else 202)
        body = f'{{"jsonrpc":"2.0","id":{json.dumps(asked["id"])},"result":{results[asked["method"]]}}}'
        return Response(body if "json" in media else f"event: message\r\ndata: {body}\r\n\r\n", media_type=media)

    async with serving(Starlette(routes=[Route("/mcp", answer, methods=["POST"])]), port := free_port()):
        done = await cli(stack, "agents", "add", f"http://127.0.0.1:{port}/mcp", "--protocol=mcp", f"--name={name}")
    await assert_listed_as_written(stack, http, name)
    assert "input_schema.properties.a.required" in done.stderr and f"p{name}: input_schema.properties" in done.stderr
    assert (await schemas_listed(stack))[f"o{name}"]["properties"] == {"a": {"type": "string"}}


async def test_a_handlers_schema_keeps_its_order_and_digits_and_loses_what_json_lacks(stack, http, agents, name):
    class Order(BaseModel):
        zeta: int = 1234567890123456789
        limit: float = Field(float("inf"), ge=0)
        alpha: float = float("nan")
        mid: str = ""
        beta: str = ""

    async def order(payload: Order):
        return str(payload.limit)

    await agents.serve(order)
    properties = (await schemas_listed(stack))[name]["properties"]
    assert list(properties) == list(Order.model_fields)
    assert properties["zeta"]["default"] == 1234567890123456789
    assert properties["limit"] == {"minimum": 0, "title": "Limit", "type": "number"}
    assert "default" not in properties["alpha"]
    assert (await http.get("/v1/agents")).status == 200
    assert await (await http.post(f"/v1/call/{name}", json={})).json() == "inf"


async def test_a_handler_may_have_a_deep_schema(stack, agents, name):
    async def take(payload: create_model("Deep", __config__={"json_schema_extra": nested(20)})):
        return "ok"

    await agents.serve(take)
    assert (await schemas_listed(stack))[name]["properties"] == nested(20)["properties"]


@pytest.mark.parametrize("levels", [7, 8, 15, 24])
async def test_a_deep_schema_works(stack, http, name, register, server, levels):
    schema = json.dumps(nested(levels))
    assert await register(described(name, server.url, schema, more='"health_check":"/health",')) is None
    await stack.apply({"systems": [json.loads(described(f"{name}-system", server.url, schema))]})
    for mode in ("auto", "legacy"):
        listed = await schemas_listed(stack, mode)
        assert listed[name] == listed[f"{name}-system"] == nested(levels)
    agents = (await (await http.get("/v1/agents")).json())["agents"]
    assert [each["capabilities"][0]["input_schema"] for each in agents if each["name"] == name] == [nested(levels)]
    assert (await http.post(f"/v1/call/{name}", json={})).status == 200


@pytest.mark.parametrize(
    ("schema", "naming"),
    [
        (json.dumps(nested(25)), "it is nested more than 100 levels"),
        ('{"properties":[]}', "input_schema.properties: expected"),
        ('{"properties":{"a":"string"}}', "input_schema.properties.a: expected"),
        ('{"required":"a"}', "input_schema.required: expected"),
        ('{"$schema":7}', "input_schema.$schema: expected"),
        ('{"anyOf":[{"items":{"type":"text"}}]}', "input_schema.anyOf.0.items.type: expected"),
        ('{"properties":{"a":{"default":[1e400]}}}', "input_schema.properties.a.default: "),
        ('{"properties":{"a":{"default":Infinity}}}', "input_schema.properties.a.default: "),
        ("[]", "input_schema: "),
    ],
    ids=lambda text: text[:30],
)
async def test_a_bad_schema_is_refused_by_its_field(stack, name, register, server, schema, naming):
    error = await register(described(name, server.url, schema))
    assert error["code"] == "INVALID" and naming in error["message"], error
    system = json.loads(described(name, server.url, schema.replace("1e400", "1" + "0" * 400)))
    await fails("INVALID", stack.apply({"systems": [system]}), naming)


@pytest.mark.parametrize("text", ["{", '{"default":NaN}', '{"title":"\\ud800"}', "[" * 100_000], ids=lambda t: t[:9])
@pytest.mark.parametrize("field", ["input_schema", "options"])
async def test_text_that_is_no_json_is_refused_over_grpc(stack, name, server, field, text):
    agent = AgentDesc(name=name, endpoint=server.url, capabilities=[{"id": name, f"{field}_json": text}])
    await fails("INVALID", asyncio.to_thread(stack.control.register, agent), f"capabilities.0.{field}")


@pytest.mark.parametrize("bad", [{"properties": []}, {"required": [1]}, {"properties": {"a": {"default": 1e999}}}])
async def test_a_bad_schema_in_a_struct_is_mended_and_all_are_listed(stack, http, agents, name, server, bad):
    await agents.http(capability=f"{name}-good")
    agent = AgentDesc(name=name, endpoint=server.url, capabilities=[{"id": name, "input_schema": bad | {"title": "T"}}])
    await asyncio.to_thread(stack.control.register, agent)
    await stack.synced()
    assert (await http.get("/v1/agents")).status == 200
    for mode in ("auto", "legacy"):
        listed = await schemas_listed(stack, mode)
        assert listed[name]["title"] == "T" and f"{name}-good" in listed


async def test_options_keep_their_order_and_digits_and_only_viewers_see_them(stack, http, name, register, server):
    async def query(request):
        return web.json_response(request.query_string)

    server.script = [query]
    options = '{"query":{"z":1234567890123456789,"a":1,"m":2,"b":3,"y":4}}'
    assert await register(described(name, server.url, "{}", options)) is None
    assert options in await (await http.get("/v1/agents")).text()
    token = {"Authorization": f"Bearer {await stack.create_token(f'{name}-caller', call=[name])}"}
    assert "query" not in await (await http.get("/v1/agents", headers=token)).text()
    assert await (await http.post(f"/v1/call/{name}", json={})).json() == "z=1234567890123456789&a=1&m=2&b=3&y=4"
