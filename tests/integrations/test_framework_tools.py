"""Each framework's agent calls capabilities as its tools."""

import asyncio
import json
import subprocess
import sys

import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import RetryPolicy

from agentreach import InputRequired, ReachError, Rejected
from tests.integrations.frameworks import FRAMEWORKS, calling
from tests.integrations.test_tool_schemas import SCHEMAS
from tests.integrations.test_tools import echo, ticket_in


async def test_an_agent_calls_tools_in_async_and_blocking_runs(framework, tools, offer, reach, name):
    await offer(echo=echo)
    # Names that the frameworks use for themselves.
    arguments = {"self": 1, "run": 2, "config": 3, "run_manager": 4, "runtime": 5, "type": "tool_call", "ctx": 6}
    brain, expected = calling((f"{name}_echo", arguments)), json.dumps([json.dumps(arguments, separators=",:")])
    for given in (tools(), framework.module.adapt(await reach.tools(f"{name}.*"))):
        assert await framework.run(framework.agent(brain, given)) == expected
        assert await asyncio.to_thread(framework.run_sync, framework.agent(brain, given)) == expected


async def test_the_model_acts_on_a_rejection_and_a_question(framework, tools, offer, name):
    async def book(city: str, day: str = "", ctx=None):
        if city == "Atlantis":
            raise Rejected("no such city")
        return f"Booked for {day}" if ctx.session_id else InputRequired("Which day?")

    await offer(book=book)
    tool = f"{name}_book"
    brain = calling(
        (tool, {"day": 5}),
        (tool, {"city": "Atlantis"}),
        (tool, {"city": "Oslo"}),
        lambda had: (tool, {"city": "Oslo", "day": "Monday", "reach_resume": ticket_in(had[-1])}),
    )
    *failures, booked = json.loads(await framework.run(framework.agent(brain, tools())))
    assert [each.partition(":")[0] for each in failures] == ["INVALID", "REJECTED", "INPUT_REQUIRED"]
    assert booked == "Booked for Monday"


async def test_bytes_and_large_replies_do_not_end_the_run(framework, tools, offer, name):
    async def scan(payload):
        return b"\x89PNG\xff"

    async def dump(payload):
        return "x" * 5_000_000

    await offer(scan=scan, dump=dump)
    agent = framework.agent(calling((f"{name}_scan", {}), (f"{name}_dump", {})), tools(max_characters=100))
    assert json.loads(await framework.run(agent)) == [
        "[5 bytes of application/octet-stream, which cannot be shown]",
        "x" * 100 + "\n[Cut: the first 100 of 5000000 characters are shown.]",
    ]


async def test_every_kind_of_schema_reaches_the_model(framework, tools, agents, stack, name):
    offered = [{"id": f"{name}.天{n}", "input_schema": schema} for n, (schema, *_) in enumerate(SCHEMAS.values())]
    server = await agents.http(agent=f"{name}-host", capability=f"host-{name}")
    await stack.apply({"systems": [{"name": name, "endpoint": server.url, "capabilities": offered}]})
    agent = framework.agent(lambda view: json.dumps([each["type"] for each in view.tools.values()]), tools())
    assert json.loads(await framework.run(agent)) == ["object"] * len(SCHEMAS)


async def test_the_model_searches_and_then_calls(framework, tools, offer, name):
    await offer(weather=(echo, {"description": "Forecasts rain"}), other=echo)
    brain = calling(
        ("reach_search", {"query": "rain"}),
        lambda had: ("reach_call", {"name": json.loads(had[0].splitlines()[0])["name"], "arguments": {"city": "Oslo"}}),
    )
    found, reply = json.loads(await framework.run(framework.agent(brain, tools(search=True))))
    assert (f"{name}.weather" in found, reply) == (True, '{"city":"Oslo"}')


async def test_the_same_write_in_another_run_or_step_runs_again(framework, tools, agents, name):
    """LangChain's test model uses the same call ids in each run."""
    orders = await agents.sdk()
    agent = framework.agent(calling((name, {"n": 1}), (name, {"n": 1})), tools())
    for _ in range(2):
        await framework.run(agent)
    assert len(orders.hits) == 4


async def test_a_node_that_langgraph_retries_does_not_write_again(agents, sync_reach, name):
    orders, tries = await agents.sdk(), []
    node = ToolNode(FRAMEWORKS["langchain"].module.tools(name, client=sync_reach))

    async def act(state):
        tries.append(await node.ainvoke(state))
        if len(tries) < 3:
            raise ConnectionError
        return tries[-1]

    retry = RetryPolicy(initial_interval=0, jitter=False)
    graph = StateGraph(MessagesState).add_node(act, retry_policy=retry).add_edge(START, "act").compile()
    state = await graph.ainvoke({"messages": [AIMessage("", tool_calls=[{"name": name, "args": {"n": 1}, "id": "1"}])]})
    assert (state["messages"][-1].text, len(tries), len(orders.hits)) == ('{"n":1}', 3, 1)


async def test_a_pattern_that_matches_nothing_is_an_error(tools, offer, reach, framework, name):
    await offer(echo=echo)
    with pytest.raises(ReachError, match=r"matches 'typo\.\*': .*start its agent first"):
        tools(f"{name}.*", "typo.*")
    with pytest.raises(TypeError, match="adapt"):
        framework.module.tools(client=reach)


def test_a_framework_is_imported_only_when_used_and_a_missing_one_names_its_package():
    script = """
import importlib, sys
import agentreach.integrations, agentreach.client.tools
modules = {"pydantic_ai", "langchain_core", "langgraph", "agents"}
assert not modules & sys.modules.keys()
sys.modules.update(dict.fromkeys(modules))
for name in sys.argv[1:]:
    try:
        importlib.import_module(f"agentreach.integrations.{name}")
    except ImportError as error:
        print(str(error).rpartition("pip install -U ")[2])
"""
    printed = subprocess.run([sys.executable, "-c", script, *FRAMEWORKS], capture_output=True, text=True, check=True)
    assert printed.stdout.split() == ["pydantic-ai-slim", "langchain", "openai-agents"]
