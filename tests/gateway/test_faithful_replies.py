"""Neither protocol's library may round a number or mix the chunks of two runs."""

import asyncio

import aiohttp
import pytest
from aiohttp import web
from mcp_types import CallToolResult, TextContent

from agentreach.testing.ports import free_port
from agentreach.wire import exact_json
from reach_common.wire import mcp_results
from tests.asgi import serving
from tests.gateway.clients import a2a_client, contents, mcp_client, message, reply, send
from tests.gateway.far_ends import stock_server
from tests.ledger.people import killed
from tests.waiting import fails

NUMBERS = '{"n":[1.000000000000000001,1e400,3.3333333333333333]}'


@pytest.fixture
async def exact(agents):
    async def answer(request):
        return web.json_response(text=NUMBERS)

    return await agents.http(answer)


async def test_a_reply_that_floats_cannot_hold_comes_as_text(stack, exact, name):
    async with mcp_client(stack.gateways[0], stack.token) as client:
        result = await client.call_tool(name, {})
    assert (result.content[0].text, result.structured_content) == (NUMBERS, None)
    async with a2a_client(stack.gateways[0], stack.token, name) as client:
        assert reply(await send(client, "go")) == [NUMBERS]


@pytest.mark.parametrize("version", ["2025-06-18", "2026-07-28"])
async def test_a_tools_arguments_keep_their_digits(stack, exact, name, version):
    meta = f'"io.modelcontextprotocol/protocolVersion":"{version}","io.modelcontextprotocol/clientCapabilities":{{}}'
    params = f'{{"name":"{name}","arguments":{NUMBERS},"_meta":{{{meta if version > "2026" else ""}}}}}'
    headers = {
        "Authorization": f"Bearer {stack.token}",
        "Accept": "application/json, text/event-stream",
        "Content-Type": "application/json",
        "MCP-Protocol-Version": version,
        "Mcp-Method": "tools/call",
        "Mcp-Name": name,
    }
    async with aiohttp.ClientSession(headers=headers) as session:
        body = f'{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}'
        answer = await (await session.post(f"{stack.gateways[0]}/mcp", data=body)).text()
    assert [hit.body.decode() for hit in exact.hits] == [NUMBERS], answer


async def test_a_task_that_begins_again_replaces_its_artifact(stack, agents, policy, name):
    runs = []

    async def tell(payload):
        runs.append(payload)
        yield f"run {len(runs)}"
        if len(runs) == 1:
            await asyncio.Event().wait()

    seen = []
    await policy(idempotent=True)
    await agents.serve(tell)
    async with a2a_client(stack.gateways[0], stack.token, name, streaming=True) as client:
        async for event in client.send_message(message("go")):
            if event.HasField("artifact_update"):
                seen.append((*contents(event.artifact_update.artifact.parts), event.artifact_update.append))
                if len(seen) == 1:
                    async with killed(stack, "router"):
                        pass
            elif "began again" in "".join(contents(event.status_update.status.message.parts)):
                seen.append("told")
    assert seen == [("run 1", False), "told", ("run 2", False)]


def test_a_tools_text_gives_the_digits_that_its_structured_content_has_lost():
    def payload(text):
        result = CallToolResult(content=[TextContent(text=text)], structured_content={"n": [1.0]})
        return mcp_results.to_payload(result)[0].decode()

    assert payload('{"n": [1.000000000000000001]}') == '{"n": [1.000000000000000001]}'
    assert payload('{"other": 1.000000000000000001}') == payload("words") == '{"n":[1.0]}'


async def test_arguments_that_mcps_library_would_round_are_refused(agents, reach, name):
    port = free_port()
    await agents.register(f"http://127.0.0.1:{port}/mcp", protocol="mcp")
    async with serving(stock_server(name), port):
        await fails("INVALID", reach.call(name, exact_json.loads(NUMBERS) | {"sku": "A"}), "exactly")
