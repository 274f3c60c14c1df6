"""A person chats with a framework's agent."""

from tests.gateway.chat import FrontEnd
from tests.gateway.test_frameworks import wave
from tests.integrations.conftest import framework, serve  # noqa: F401
from tests.integrations.frameworks import calling
from tests.integrations.test_served_agents import recite

# ruff: noqa: F811


async def test_a_served_agent_answers_and_asks(framework, serve, stack, client, name):
    await serve(framework, framework.agent(recite))
    await serve(framework, framework.agent(calling(("wave", {})), guarded=wave), f"{name}-asks")
    await stack.synced()
    assert await FrontEnd(client, name).say("one two", temperature=0.5, user="u1") == "one two"
    chat = FrontEnd(client, f"{name}-asks", stream=True)
    assert (await chat.say("Wave")).startswith("May I run wave({})?")
    assert await chat.say("yes") == '["waved twice"]'
