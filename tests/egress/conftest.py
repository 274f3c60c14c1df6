"""Every address that these tests dial is a loopback server of their own."""

import asyncio
import contextlib
import re
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web

from agentreach import ReachError
from agentreach.testing import Stack
from agentreach.testing.ports import free_port

MANUAL = (Path(__file__).parents[2] / "docs" / "adapters.md").read_text()


@pytest.fixture(scope="package")
async def stack(tmp_path_factory):
    """`beta` is given 127.0.0.1, and `acme` 127.0.0.3. The manual's plug-in is installed."""
    folder = tmp_path_factory.mktemp("plugin")
    (folder / "acme_lines.py").write_text(re.search(r"## Adding a protocol.*?```python\n(.*?)```", MANUAL, re.S)[1])
    (metadata := folder / "acme_reach-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-reach\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[agent_reach_mesh.adapters]\nlines = acme_lines:LinesAdapter\n")
    running = Stack(governors=0, settings={"tenant_addresses": "acme=127.0.0.3 127.0.0.4:80,beta=127.0.0.1"})
    for process in running.processes.values():
        process.environment["PYTHONPATH"] = str(folder)
    async with running:
        yield running
        for name, process in running.processes.items():
            assert '"exception"' not in process.log.read_text(), name


class Server:
    """Echoes over HTTP, and notes each connection and each request's headers."""

    def __init__(self, host):
        self.host, self.port = host, free_port()
        self.url, self.named = f"http://{host}:{self.port}", f"http://localhost:{self.port}"
        self.connections, self.requests = 0, []
        self.handlers = web.Server(self._echo)

    def accept(self):
        self.connections += 1
        return self.handlers()

    async def _echo(self, request):
        self.requests.append(request.headers)
        return web.Response(body=await request.read(), content_type="application/json")


@pytest.fixture
async def server():
    async def start(host="127.0.0.1"):
        made = Server(host)
        listening = await asyncio.get_running_loop().create_server(made.accept, host, made.port)
        exits.push_async_callback(made.handlers.shutdown, 0.1)
        exits.callback(listening.close)
        return made

    async with contextlib.AsyncExitStack() as exits:
        yield start


@pytest.fixture
async def register(stack, name):
    """`await register(token, url, source=…)` registers through the router's HTTP API, from that address."""

    async def ask(token, method, path, source="127.0.0.1", headers=None, **options):
        headers = {"Authorization": f"Bearer {token}", **(headers or {})}
        async with (
            aiohttp.ClientSession(connector=aiohttp.TCPConnector(local_addr=(source, 0))) as session,
            session.request(method, stack.http[0] + path, headers=headers, **options) as response,
        ):
            return await response.json()

    async def register(token, endpoint, *, source="127.0.0.1", headers=None, **fields):
        description = {"name": name, "endpoint": endpoint, **fields}
        answer = await ask(token, "POST", "/v1/agents", source, headers, json=description)
        if "error" in answer:
            raise ReachError(answer["error"]["code"], answer["error"]["message"])
        exits.push_async_callback(ask, token, "DELETE", f"/v1/agents/{answer['instance_id']}")
        await stack.synced()
        return answer["instance_id"]

    async with contextlib.AsyncExitStack() as exits:
        yield register


PROTOCOLS = [
    ("http", "http+json", {}),
    ("http", "http+xml", {}),
    ("grpc", "grpc", {"method": "a.B/C"}),
    ("ws", "websocket", {}),
    ("amqp", "amqp", {}),
    ("http", "a2a", {}),
    ("http", "mcp", {}),
    ("lines", "lines", {}),
]


@pytest.fixture(params=PROTOCOLS, ids=lambda each: each[1])
def described(request, name):
    """`described(server)` gives the fields of an agent at its name, once for each protocol."""
    scheme, protocol, options = request.param
    fields = {"protocol": protocol, "capabilities": [{"id": name, "options": options}]}
    return lambda server: {"endpoint": f"{scheme}://localhost:{server.port}", **fields}
