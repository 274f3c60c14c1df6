"""Runs the tests of clients/typescript/test against the shared stack, beside a Python agent."""

import asyncio
import json
import re
import shutil

import pytest

from agentreach import InputRequired, Rejected
from agentreach.testing.certificates import Authority
from tests.typescript import node

BYTES = bytes([0, 255, 10])
FILES = sorted(path.name.removesuffix(".test.ts") for path in node.PACKAGE.glob("test/*.test.ts"))
AGENT_TLS = {"ca_ref": "ts-ca.crt", "certificate_ref": "ts-tls.crt", "key_ref": "ts-tls.key"}
POLICY = {
    "agents": {
        "ts-tls": {"endpoints": ["127.0.0.1"], "auth": {"tls": AGENT_TLS}},
        "ts-tls-anonymous": {"endpoints": ["127.0.0.1"], "auth": {"tls": {"ca_ref": "ts-ca.crt"}}},
    },
    "capabilities": {
        "py.gated": {"forward_to": "py.echo", "approval": {}},
        "py.limited": {"forward_to": "py.echo", "rate_limit": {"per_second": 0.01, "burst": 1}},
        "py.spare": {"fallback": {"message": "Ask later", "payload": {"n": 0}}},
    },
}


def python_agent(stack):
    agent, trips = stack.agent("py", version="第一版", drain_seconds=0.1), {}

    @agent.capability("py.echo", labels=["mirror"])
    async def echo(payload):
        return payload

    @agent.capability("py.查看")
    async def look(payload, ctx):
        seen = {"trace": ctx.trace_id, "remaining": ctx.remaining, "session": ctx.session_id}
        return seen | {"path": list(ctx.envelope.meta.call_path), "type": ctx.envelope.content_type}

    @agent.capability("py.relay")
    async def relay(payload, ctx):
        return (await ctx.call(payload)).payload

    @agent.capability("py.mixed")
    async def mixed(payload, ctx):
        ctx.progress("half", 0.5)
        for chunk in ("two\nlines", BYTES, 2**64):
            yield chunk

    @agent.capability("py.reject")
    async def reject(payload):
        raise Rejected("not so", payload)

    @agent.capability("py.ask")
    async def ask(payload, ctx):
        if ctx.conversation not in trips:
            trips[ctx.conversation] = payload
            yield BYTES
            raise InputRequired("Which day?", ["Monday"])
        yield f"{trips[ctx.conversation]}, {payload}"

    @agent.capability("py.typed")
    async def typed(payload: int):
        """Doubles."""
        return 2 * payload

    return agent


def issue_certificates(stack, folder):
    authority = Authority(folder)
    for holder, name in (("service", "localhost"), ("client", "client.reach.test"), ("agent", "127.0.0.1")):
        authority.issue(holder, name)
    Authority(folder).issue("stranger", "localhost")
    (secrets := stack.directory / "secrets/default").mkdir(parents=True, exist_ok=True)
    for file in authority.files("client"):
        shutil.copy(file, secrets / f"ts-{file.name}")


@pytest.fixture(scope="module")
async def variables(stack, tmp_path_factory):
    await asyncio.to_thread(node.install_tools)
    await asyncio.to_thread(node.tsc, "--noCheck")  # `make lint` checks the types.
    issue_certificates(stack, certificates := tmp_path_factory.mktemp("certificates"))
    await stack.apply(POLICY)
    return {
        "REACH_CONTEXT": str(stack.context),
        "CERTIFICATES": str(certificates),
        "APPROVER_TOKEN": await stack.create_token("ts-approver", roles=["approver"]),
        "NARROW_TOKEN": await stack.create_token("ts-narrow", call=["py.typed"], offer=["ts.narrow"]),
    }


@pytest.mark.parametrize("file", FILES)
async def test_in_node(stack, variables, file):
    command = "node", "--test", "--test-reporter=spec", "--test-timeout=200000", f"build/test/{file}.test.js"
    async with python_agent(stack):
        await stack.synced()
        output = await asyncio.to_thread(node.run, *command, **variables)
    written = re.findall(r"^test\(", (node.PACKAGE / f"test/{file}.test.ts").read_text(), re.MULTILINE)
    assert f" pass {len(written)}\n" in output


def test_the_lock_file_names_no_registry_and_the_package_needs_nothing_at_run_time():
    packages = json.loads((node.PACKAGE / "package-lock.json").read_text())["packages"]
    assert [name for name, each in packages.items() if "resolved" in each or (name and not each.get("dev"))] == []
