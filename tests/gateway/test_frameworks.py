"""Frameworks' agents behind the gateway, and their own MCP clients in front of it."""

import asyncio
import contextlib

import fastmcp
import mcp_types
import openai
import pytest
from agents.mcp import MCPServerStreamableHttp
from langchain.mcp import MCPAdapter
from pydantic_ai.mcp import MCPToolset

from agentreach.integrations.mcp import GatewayAuth
from tests.gateway import clients
from tests.integrations.conftest import framework, serve  # noqa: F401
from tests.integrations.frameworks import FRAMEWORKS, calling, results
from tests.integrations.test_served_agents import recite
from tests.waiting import eventually

# ruff: noqa: F811


def wave() -> str:
    """Waves."""
    return "waved twice"


async def test_a_served_agent_is_an_mcp_tool_and_an_a2a_agent(framework, serve, stack, name):
    async def agree(context, params):
        asked.append(params.message)
        return mcp_types.ElicitResult(action="accept", content={"text": "yes"})

    asked, gateway = [], stack.gateways[0]
    await serve(framework, framework.agent(recite), description=f"Repeats the {name} story")
    await serve(framework, framework.agent(calling(("wave", {})), guarded=wave), f"{name}-asks")
    token = await stack.create_token(f"{name}-host", call=[f"{name}*"])
    await stack.synced()
    async with clients.mcp_client(gateway, token, elicitation_callback=agree) as mcp:
        assert (await mcp.call_tool(name, {"text": "one two"})).content[0].text == "one two"
        task = f"Repeats the {name} story"
        assert (await mcp.call_tool("reach_ask", {"task": task})).content[0].text == task
        assert (await mcp.call_tool(f"{name}-asks", {"text": "Wave"})).content[0].text == '["waved twice"]'
        assert asked[0].startswith("May I run wave({})?")
    async with clients.a2a_client(gateway, token, name) as a2a:
        assert "".join(clients.reply(await clients.send(a2a, "one two"))) == "one two"
    async with clients.a2a_client(gateway, token, f"{name}-asks") as a2a:
        assert clients.state(task := await clients.send(a2a, "Wave")) == "INPUT_REQUIRED"
        assert "".join(clients.reply(await clients.send(a2a, "yes", taskId=task.id))) == '["waved twice"]'


async def test_a_chat_client_gives_a_served_agent_its_history_and_answers_it(framework, serve, stack, name):
    await serve(framework, framework.agent(recite, system="Rules"))
    await serve(framework, framework.agent(calling(("wave", {})), guarded=wave), f"{name}-asks")
    async with openai.AsyncOpenAI(base_url=f"{stack.gateways[0]}/v1", api_key=stack.token) as client:

        async def chat(model, *texts):
            messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
            return (await client.chat.completions.create(model=model, messages=messages)).choices[0].message.content

        assert await chat(name, "one", "hello", "two") == "Rules one · two"
        assert (question := await chat(f"{name}-asks", "Wave")).startswith("May I run wave({})?")
        assert await chat(f"{name}-asks", "Wave", question, "yes") == '["waved twice"]'


async def test_other_streams_of_strings_stay_apart(agents, stack, name):
    async def files(payload):
        yield "a.txt"
        yield "b.txt"

    await agents.serve(files)
    async with clients.mcp_client(stack.gateways[0], stack.token) as mcp:
        assert (await mcp.call_tool(name, {})).content[0].text == '["a.txt","b.txt"]'


@pytest.fixture
async def with_gateway(stack, name):
    """Builds an agent whose tools are the gateway's, in the lines that the manual gives."""

    async def build(framework, brain):
        url, auth = f"{stack.gateways[0]}/mcp", GatewayAuth(await stack.create_token(name, call=[f"{name}*"]))
        await stack.synced()
        if framework is FRAMEWORKS["pydantic_ai"]:
            return framework.agent(brain, toolsets=[MCPToolset(url, auth=auth)])
        if framework is FRAMEWORKS["langchain"]:
            return framework.agent(brain, await MCPAdapter(fastmcp.Client(url, auth=auth)).list_tools())
        server = MCPServerStreamableHttp({"url": url, "auth": auth})
        connected = asyncio.get_running_loop().create_future()

        async def stay_connected():
            async with server:
                connected.set_result(None)
                await asyncio.Event().wait()

        connection = asyncio.create_task(stay_connected())
        exits.push_async_callback(asyncio.wait, [connection])
        exits.callback(connection.cancel)
        await connected
        return framework.agent(brain, mcp_servers=[server])

    async with contextlib.AsyncExitStack() as exits:
        yield build


async def test_each_calls_context_follows_it_through_a_shared_mcp_client(
    framework, with_gateway, serve, agents, reach, name
):
    third = await agents.sdk("hold", capability=f"{name}-第三", idempotent=True)
    await serve(
        framework,
        await with_gateway(framework, lambda view: calling((next(t for t in view.tools if "--" in t), {}))(view)),
    )
    calls = [asyncio.create_task(reach.call(name, "Plan", timeout=seconds)) for seconds in (20, 40, 30)]
    await eventually(lambda: third.running == 3)
    calls.pop().cancel()
    await eventually(lambda: third.cancelled == 1)
    third.release.set()
    hits = {ctx.trace_id: ctx.envelope.meta for ctx in third.hits}
    for reply, seconds in zip(await asyncio.gather(*calls), (20, 40), strict=True):
        meta = hits[reply.trace_id]
        assert (seconds - 20) * 1000 < meta.timeout_ms < seconds * 1000
        assert list(meta.call_path)[-2:] == [name, f"{name}-第三"]


async def test_a_planner_that_calls_itself_over_mcp_meets_the_hop_limit(with_gateway, serve, reach, name):
    def brain(view):
        return results(view)[0] if results(view) else [("reach_ask", {"capability": name, "task": "Again"})]

    await serve(framework := FRAMEWORKS["openai_agents"], await with_gateway(framework, brain))
    # As if from 13 hops down, since each takes a run.
    said = "".join((await reach.call(name, "Plan", call_path=["planner"] * 13)).payload)
    assert "LOOP: more than 16 hops" in said and "Do not try again" in said
