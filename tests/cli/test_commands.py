"""The commands that talk to a running deployment."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

from agentreach import Rejected
from agentreach.testing.ports import free_port


@pytest.fixture
async def agent(cli, stack):
    agent = stack.agent("shop", version="v1", token=cli.token)
    agent.go_on = asyncio.Event()

    @agent.capability("echo")
    async def echo(payload):
        return payload

    @agent.capability("raw")
    async def raw(payload: bytes):
        return payload

    @agent.capability("about")
    async def about(payload, ctx):
        return [ctx.session_id, ctx.envelope.header.priority, ctx.remaining]

    @agent.capability("refuse")
    async def refuse(payload):
        raise Rejected("no\n\x1b[31m[bold]way", {"why": "closed"})

    @agent.capability("count")
    async def count(payload):
        yield {"n": 1}
        await agent.go_on.wait()
        raise RuntimeError("broke")

    async with agent:
        await stack.synced()
        yield agent


def test_loading_the_commands_imports_nothing_slow():
    program = "import sys, atexit, reach_cli.__main__ as m; atexit.register(lambda: print(*sys.modules)); m.main()"
    loaded = subprocess.check_output([sys.executable, "-c", program, "--help"], text=True).split()
    assert "reach_cli.commands.call" in loaded
    assert not {"agentreach", "grpc", "pydantic", "rich", "asyncio"} & set(loaded)


async def test_serve_leaves_its_flags_to_the_service(bare):
    assert "--max-hops" in await bare.ok("serve", "router", "--help")
    assert "host:port" in await bare.fails("serve", "governor", "--listen", "nowhere")


async def test_a_missing_deployment_is_one_line(bare):
    assert "start `reach dev`" in await bare.fails("agents")
    assert "UNAVAILABLE" in await bare.fails("agents", "--token", "t", "--registry", f"127.0.0.1:{free_port()}")


async def test_a_payload_stays_exact_from_wherever_it_comes(cli, agent, tmp_path):
    text = '[9007199254740993, 1.0, 1, "苏州"]'
    (tmp_path / "payload.json").write_text(text, encoding="utf-16")
    for source in (text, "-", f"@{tmp_path / 'payload.json'}"):
        assert "".join((await cli.ok("call", "echo", source, stdin=text.encode())).split()) == text.replace(" ", "")
    assert await cli.ok("call", "raw", "0.10000000000000000001") == "0.10000000000000000001"


async def test_call_passes_its_options_and_shows_the_reply(cli, agent):
    reply = await cli.json("call", "about", "--agent=shop", "--session=s1", "--priority=high", "--timeout=300")
    session, priority, remaining = reply["payload"]
    assert (reply["agent"], reply["version"], session) == ("shop", "v1", "s1")
    assert priority and 200 < remaining <= 300


async def test_a_failed_call_is_one_harmless_line_with_its_code(cli, agent):
    assert "INVALID: the payload is not valid JSON" in await cli.fails("call", "echo", "{sku: 1}")
    assert "INVALID: the payload is not valid JSON" in await cli.fails("call", "echo", "-")
    assert "UNMATCHED" in await cli.fails("call", "nothing-like-it")
    done = await cli.run("call", "refuse")
    assert done.stderr.startswith("reach: REJECTED: no \\u001b[31m[bold]way")
    assert (done.returncode, json.loads(done.stdout)) == (1, {"why": "closed"})


async def test_a_stream_is_printed_as_it_comes_and_its_break_is_a_failure(cli, agent):
    process = await cli.start("call", "count", "--stream")
    assert json.loads(await process.stdout.readline()) == {"n": 1}
    agent.go_on.set()
    assert b"AGENT_ERROR" in (await process.communicate())[1]
    assert process.returncode == 1


async def test_agents_are_listed_and_drained(cli, agent):
    _, row = (await cli.ok("agents")).splitlines()
    assert row.split()[:4] == ["shop", "v1", agent.instance_id, "serving"]
    assert "did you mean 'shop'?" in await cli.fails("drain", "shp")
    assert await cli.json("drain", "shop") == {"draining": [agent.instance_id]}
    assert agent.instance_id in await cli.ok("drain", agent.instance_id)
    assert [each["draining"] for each in (await cli.json("agents"))["agents"]] == [True]
    assert await cli.json("drain", "--undo", "shop") == {"undrained": [agent.instance_id]}
    assert await cli.json("drain", "--undo", agent.instance_id) == {"undrained": []}
    assert [each["draining"] for each in (await cli.json("agents"))["agents"]] == [False]
    assert "no instance or agent" in await cli.fails("drain", "--undo", "shp")


async def test_a_token_has_its_scopes_until_it_is_revoked(cli, agent):
    made = await cli.json("token", "create", "--agent", "till", "--call", "ec*", "--call", "count")
    assert await cli.ok("call", "echo", "7", "--token", made["token"]) == "7\n"
    assert "FORBIDDEN" in await cli.fails("token", "list", REACH_TOKEN=made["token"])
    listing = await cli.ok("token", "list")
    assert made["id"] in listing and "ec*, count" in listing and made["token"] not in listing
    await cli.ok("token", "revoke", made["id"])
    assert "UNAUTHENTICATED" in await cli.fails("agents", "--token", made["token"])


async def test_apply_shows_its_changes_and_makes_all_or_none(cli):
    first = b"capabilities:\n  007: {timeout: fast, split: [{version: 1.10, weight: 1}]}\n  other:\n"
    assert "Changed 2 entries. Revision 1" in await cli.ok("apply", "-f", "-", stdin=first)
    shown = await cli.ok("policy", "show")
    assert "No changes" in await cli.ok("apply", "-f", "-", "--prune", stdin=shown.encode())

    diff = await cli.ok("apply", "-f", "-", "--dry-run", stdin=first.replace(b"fast", b"slow"))
    assert "  capabilities.007:\n-   timeout: fast\n+   timeout: slow\n" in diff
    wrong = first.replace(b"fast", b"slow") + b"    timout: 1\n"
    assert "INVALID: stdin:4:" in await cli.fails("apply", "-f", "-", stdin=wrong)
    assert "is empty" in await cli.fails("apply", "-f", "-", "--prune", stdin=b"capabilities:\n# none\n")
    assert await cli.ok("policy", "show") == shown

    pruned = await cli.json("apply", "-f", "-", "--prune", stdin=b"capabilities: {other: }")
    assert [(each["entry"], each["after"]) for each in pruned["changes"]] == [("capabilities.007", None)]
    assert await cli.json("policy", "show") == {"capabilities": {"other": {}}}


async def test_settle_says_when_there_is_nothing_newer_to_keep(bare, stack):
    assert "nothing newer" in await bare.fails("settle", "--keep", "running", "--context", stack.directory)


async def test_the_published_schema_is_current(bare):
    published = Path(__file__).parents[2] / "docs" / "policy.schema.json"
    assert await bare.ok("policy", "schema") == published.read_text(), "run `make schema`"
