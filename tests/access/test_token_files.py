"""A running program takes up the token that replaces the one in its file."""

import asyncio

import pytest

from agentreach import Client, ReachError
from agentreach.transport.context import ClientConfig
from tests.waiting import eventually, no_call_fails


@pytest.fixture
async def token(control, name):
    return await control().create_token(name, call=["*"], offer=["*"])


@pytest.fixture
def file(token, tmp_path):
    (path := tmp_path / "token").write_text(f"{token.token}\n")
    return path


async def test_streams_move_to_the_new_token_while_the_old_one_holds(stack, agents, file, name):
    agent = await agents.sdk("hold", "echo")
    async with Client(stack.routers, token=file) as reach:
        held = asyncio.create_task(reach.call(name))
        await eventually(lambda: agent.running)
        async with no_call_fails(reach, name):
            file.write_text("")
            await reach.route(name)
            # Another name shows which token a call came with.
            file.write_text(await stack.create_token("successor", call=["*"]))
            await eventually(lambda: agent.hits[-1].source == "successor")
        agent.release.set()
        await held


@pytest.mark.parametrize("attach", [False, True])
@pytest.mark.parametrize("how", ["rotated", "replaced"])
async def test_an_agent_serves_on_once_its_old_token_has_gone(stack, agents, control, token, file, name, attach, how):
    await agents.http(capability=f"{name}-inner")

    async def outer(payload, ctx):
        return (await ctx.call(f"{name}-inner", 7)).payload

    agent = await agents.serve(outer, token=file, attach=attach, heartbeat_seconds=60)
    async with Client(stack.routers, token=file) as reach:
        await reach.call(name)
        if how == "rotated":
            file.write_text((await control().rotate_token(token.id, grace_seconds=0)).token)
        else:
            file.write_text(await stack.create_token(name, call=["*"], offer=["*"]))
            await control().revoke_token(token.id)
        await stack.synced()
        reply = await eventually(lambda: reach.call(name))
    assert (reply.payload, reply.instance_id) == (7, agent.instance_id)


def test_the_variable_names_the_file(monkeypatch, tmp_path):
    monkeypatch.delenv("REACH_TOKEN", raising=False)
    monkeypatch.setenv("REACH_TOKEN_FILE", str(file := tmp_path / "token"))
    with pytest.raises(ReachError, match="cannot read the token's file"):
        ClientConfig().token()
    file.write_text("filed\n")
    assert (ClientConfig().token(), ClientConfig().token("given")) == ("filed", "given")
    monkeypatch.setenv("REACH_TOKEN", "set")
    assert ClientConfig().token() == "set"
