"""One hop in another protocol: bare, through an adapter, or through a door.

The middle is every process that has a part in that hop, so the far server or the caller counts on both sides alike.
"""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from agentreach import Client
from agentreach.testing import Process
from benchmarks import hops
from benchmarks.subjects import debian
from benchmarks.subjects.base import Connection, Deployment, pid_of, until
from benchmarks.subjects.ours import Ours
from tests.rabbitmq import RabbitMQ


def _as_text(echo: hops.Echo) -> Connection:
    async def echo_bytes(payload: bytes) -> bytes:
        # As large as the payload, and as distinct, since its serial number comes first.
        half = len(payload) // 2
        return bytes.fromhex(await echo(payload[:half].hex())) + payload[half:]

    return Connection(echo_bytes)


@asynccontextmanager
async def _library_client(hop: str, deployment: Deployment) -> AsyncIterator[Connection]:
    async with hops.load(hop).client(deployment.address, deployment.token or "none") as echo:
        yield _as_text(echo)


@asynccontextmanager
async def _far_end(hop: str, directory: Path) -> AsyncIterator[Process]:
    if hop != "amqp":
        async with debian.serving(hop, directory) as server:
            yield server
        return
    async with RabbitMQ() as broker, debian.running(hop, debian.hop_command(hop, broker.address), directory) as worker:
        await until(worker, lambda: "consuming" in worker.log.read_text())
        worker.address = broker.address
        yield worker


class Bare:
    """The library's own client and server, with nothing between."""

    def __init__(self, hop: str) -> None:
        self._hop = hop

    def version(self) -> str:
        return ", ".join(f"{name} {version(name)}" for name in ("aiohttp", "aio-pika", "a2a-sdk", "mcp"))

    @asynccontextmanager
    async def deploy(self, directory: Path, bulk: bool) -> AsyncIterator[Deployment]:
        async with _far_end(self._hop, directory) as server:
            yield Deployment(server.address, [pid_of(server)], counts_caller=True)

    def serve(self, address: str) -> None:
        raise NotImplementedError("its server is `python -m benchmarks.hops`")

    def connect(self, deployment: Deployment) -> AbstractAsyncContextManager[Connection]:
        return _library_client(self._hop, deployment)


class PassThrough(Bare):
    """Here the middle is the proxy alone."""

    def __init__(self) -> None:
        super().__init__("http")

    def version(self) -> str:
        return f"aiohttp {version('aiohttp')}"

    @asynccontextmanager
    async def deploy(self, directory: Path, bulk: bool) -> AsyncIterator[Deployment]:
        async with (
            debian.serving("http", directory) as server,
            debian.serving("pass_through", directory, UPSTREAM=server.address) as proxy,
        ):
            yield Deployment(proxy.address, [pid_of(proxy)])


class Adapted(Ours):
    """An SDK caller, the router, and the library's server."""

    def __init__(self, hop: str, *, counts_server: bool = True) -> None:
        super().__init__()
        self._hop, self._counts_server = hop, counts_server

    @asynccontextmanager
    async def deploy(self, directory: Path, bulk: bool) -> AsyncIterator[Deployment]:
        async with _far_end(self._hop, directory) as server, self.services(directory) as (stack, deployment):
            await stack.apply({"systems": [{"name": "far-end", **hops.load(self._hop).system(server.address)}]})
            yield (
                replace(deployment, middle=[*deployment.middle, pid_of(server)]) if self._counts_server else deployment
            )

    @asynccontextmanager
    async def connect(self, deployment: Deployment) -> AsyncIterator[Connection]:
        fields = getattr(hops.load(self._hop), "FIELDS", {})
        async with Client(deployment.address, token=deployment.token) as client:

            async def echo(text: str) -> Any:
                return (await client.call("echo", {"text": text, **fields})).payload["text"]

            yield _as_text(echo)


class Gateway(Ours):
    """The library's client, the gateway, the router, and an SDK agent."""

    def __init__(self, hop: str, *, counts_caller: bool = True) -> None:
        super().__init__(server="ours-json")
        self._hop, self._counts_caller = hop, counts_caller

    @asynccontextmanager
    async def deploy(self, directory: Path, bulk: bool) -> AsyncIterator[Deployment]:
        async with self.services(directory, gateways=1) as (stack, deployment):
            await self.start_agents(stack)
            gateway = stack.processes["gateway"]
            middle = [pid_of(gateway), *deployment.middle]
            yield replace(deployment, address=gateway.address, middle=middle, counts_caller=self._counts_caller)

    @asynccontextmanager
    async def connect(self, deployment: Deployment) -> AsyncIterator[Connection]:
        async with _library_client(self._hop, deployment) as connection:
            yield connection


class HttpDoor(Gateway):
    """An aiohttp client, the router, and an HTTP or SDK agent. The middle is the router and the governor."""

    def __init__(self, *, to_http: bool) -> None:
        super().__init__("http")
        self._to_http = to_http

    @asynccontextmanager
    async def deploy(self, directory: Path, bulk: bool) -> AsyncIterator[Deployment]:
        async with debian.serving("http", directory) as server, self.services(directory) as (stack, deployment):
            if self._to_http:
                await stack.apply({"systems": [{"name": "far-end", **hops.load("http").system(server.address)}]})
            else:
                await self.start_agents(stack)
            yield replace(deployment, address=stack.http[0].removeprefix("http://"))
