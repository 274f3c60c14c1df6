"""The MCP conformance suite, through the gateway, a router and the adapter to the official server."""

import asyncio
import json
import os
import re
import subprocess
from pathlib import Path

import httpx2
import pytest
from google.protobuf.json_format import ParseDict
from starlette.requests import Request
from starlette.responses import StreamingResponse

from agentreach.testing import programs
from agentreach.testing.ports import free_port
from agentreach.v1.agent_pb2 import AgentDesc
from reach_cli import discovery
from tests.asgi import serving
from tests.gateway import conformance_server

SUITE = "@modelcontextprotocol/conformance@0.2.0-alpha.12"
# How many scenarios of each protocol version are left, and must have run.
SCENARIOS = {"2025-11-25": 21, "2026-07-28": 28}
# The last one asks for a prompt.
NOT_OFFERED = ("prompts-", "resources-", "sep-2164-resource", "completion-", "input-required-result-non-tool-request")
NOT_OFFERED_CHECKS = [f"sep-2549-{each}-list-caching-hints" for each in ("prompts", "resources", "resources-templates")]


async def suite_command():
    # A name with a slash is not looked for on PATH, whose Node may be too old.
    node = await programs.find("./node", "nodejs")
    home = node.parents[2] / SUITE.rpartition("/")[2]
    environment = os.environ | {"PATH": f"{node.parent}{os.pathsep}{os.environ['PATH']}"}
    if not (home / "installed").exists():
        install = [node.with_name("npm"), "install", "--silent", "--ignore-scripts", f"--prefix={home}", SUITE]
        await asyncio.to_thread(subprocess.run, install, env=environment, check=True)
        (home / "installed").touch()
    return [node, home / "node_modules/.bin/conformance", "server"]


def with_token(gateway, token, http):
    """The suite cannot send a token. This adds one, and passes all else on as it is, the Host header too."""

    async def proxy(scope, receive, send):
        if scope["type"] == "http":
            request = Request(scope, receive)
            headers = [*request.headers.raw, (b"authorization", f"Bearer {token}".encode())]
            onward = httpx2.Request(request.method, f"{gateway}/mcp", headers=headers, content=await request.body())
            answer = await http.send(onward, stream=True)
            try:
                await StreamingResponse(answer.aiter_raw(), answer.status_code, answer.headers)(scope, receive, send)
            finally:
                await answer.aclose()

    return proxy


@pytest.mark.timeout(600)
@pytest.mark.parametrize("version", SCENARIOS)
async def test_the_gateway_conforms(stack, tmp_path, version):
    command, behind, front = await suite_command(), free_port(), free_port()
    token = await stack.create_token("conformance", call=["test_*", "json_schema_*"])
    async with (
        httpx2.AsyncClient(trust_env=False, timeout=60) as http,
        serving(conformance_server.application(), behind),
        serving(with_token(stack.gateways[0], token, http), front),
    ):
        system = await discovery.system_at(f"http://127.0.0.1:{behind}/mcp", ["mcp"], None, "", None, Path(), [])
        await asyncio.to_thread(stack.control.register, ParseDict(system, AgentDesc()))
        await stack.synced()
        flags = [f"--url=http://127.0.0.1:{front}/mcp", "--suite=all", f"--spec-version={version}", f"-o{tmp_path}"]
        await asyncio.to_thread(subprocess.run, [*command, *flags], capture_output=True)
    folders = {re.sub(r"^server-|-\d{4}-\d\d-\d\dT.*", "", each.name): each for each in tmp_path.iterdir()}
    offered = {name: each for name, each in folders.items() if not name.startswith(NOT_OFFERED)}
    checks = {name: json.loads((each / "checks.json").read_text()) for name, each in offered.items()}
    failed = [(name, check) for name in checks for check in checks[name] if check["status"] == "FAILURE"]
    assert [each for each in failed if each[1]["id"] not in NOT_OFFERED_CHECKS] == []
    assert len(offered) == SCENARIOS[version], sorted(offered)
