"""Tools as a program makes them: with no client of its own, at module level or for each request."""

import asyncio
import gc
import re
import sys
from pathlib import Path

import pytest

from agentreach import ReachError
from agentreach.client import loops, stand_ins
from agentreach.integrations.mcp import GatewayAuth
from agentreach.integrations.pydantic_ai import tools
from tests.waiting import eventually


@pytest.fixture
def no_deployment(monkeypatch, tmp_path):
    monkeypatch.setattr(stand_ins, "active", [])
    monkeypatch.setenv("REACH_CONTEXT", str(tmp_path))


async def test_the_manuals_test_passes(no_deployment, monkeypatch, tmp_path):
    page = (Path(__file__).parents[2] / "docs/frameworks.md").read_text()
    sources = {name: source for source, name in re.findall(r"```python\n(# (\w+)\.py\n.*?)```", page, re.DOTALL)}
    (tmp_path / "support.py").write_text(sources["support"])
    monkeypatch.syspath_prepend(tmp_path)
    exec(sources["test_support"], module := {})
    try:
        for name in ("Ada", "Grace"):
            await module["test_ask"](name)
    finally:
        sys.modules.pop("support", None)


def test_without_a_deployment_only_the_list_of_tools_fails_and_says_what_a_test_should_do(no_deployment):
    GatewayAuth()
    with pytest.raises(ReachError, match=r"found no deployment.*import this module inside the Fake"):
        tools("crm.*")


async def test_tools_that_are_dropped_close_their_connections(stack, offer, name, monkeypatch):
    await offer(get=lambda: 1)
    with monkeypatch.context() as patch:
        patch.setattr(stand_ins, "active", [])
        patch.setenv("REACH_CONTEXT", str(stack.context))
        before = asyncio.all_tasks(loops.background())
        [tool] = tools(f"{name}.*")
        assert await tool.function(type("Run", (), {"run_id": None})) == "1"
    assert asyncio.all_tasks(loops.background()) - before
    del tool
    gc.collect()
    await eventually(lambda: not asyncio.all_tasks(loops.background()) - before)
