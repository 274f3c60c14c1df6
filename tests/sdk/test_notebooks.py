"""An agent in a loop that is already running, whose handlers change while it serves."""

import pytest

from agentreach import Agent, Client, ReachError
from agentreach.testing import Stack


async def test_run_says_what_to_use_in_a_running_loop():
    with pytest.raises(RuntimeError, match=r"await agent\.start\(\)"):
        Agent("shop").run()


async def test_a_cell_that_is_run_again_replaces_its_handler(stack, reach, name, caplog):
    agent = stack.agent(name)

    def cell(answer, id=name):
        @agent.capability(id, description=answer)
        def handler(payload):
            return answer

    cell("first")
    cell("second")
    await agent.start()
    try:
        await agent.start()
        cell("third")
        cell("new", f"{name}.new")
        with pytest.raises(ReachError, match="is not a name"):
            cell("refused", "no name")
        await stack.synced()
        assert [(await reach.call(id)).payload for id in (name, f"{name}.new")] == ["third", "new"]
        assert [each.description for each in await reach.capabilities(f"{name}*")] == ["third", "new"]
        assert [each.instance_id for each in stack.control.instances() if each.agent.name == name] == [
            agent.instance_id
        ]
    finally:
        await agent.stop()
    assert name not in {each.agent.name for each in stack.control.instances()}
    assert "replaces" not in caplog.text
    agent.capability(name)(lambda payload: "by another name")
    assert "replaces" in caplog.text


async def test_what_a_module_made_joins_each_stack_and_never_the_real_deployment(stack, name, monkeypatch):
    """The shared stack plays the real deployment."""
    monkeypatch.setenv("REACH_CONTEXT", str(stack.context))
    monkeypatch.setenv("REACH_TOKEN", stack.token)
    agent, reach = Agent(name), Client()

    @agent.capability(name)
    async def down(depth):
        return depth and (await reach.call(name, depth - 1)).payload

    async with Stack() as own, agent:
        await own.synced()
        assert (await reach.call(name, 2)).payload == 0
        assert name not in {each.agent.name for each in stack.control.instances()}
    async with agent, reach:
        await stack.synced()
        assert (await reach.call(name, 2)).payload == 0
