"""Agent-Reach as users run it: the public SDK, scoped tokens, a rate limit, the breaker, metrics, events and traces."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from time import monotonic
from typing import Any

from agentreach import Agent, CallContext, Client
from agentreach.testing import Stack
from benchmarks import payloads
from benchmarks.subjects import debian
from benchmarks.subjects.base import Connection, Deployment, pid_of, server_command, until

AGENT = "bench-agent"
# The breaker is on by default. The limit is counted on every call, and never reached.
_LIMITED = {"rate_limit": {"per_second": 1_000_000}}
_CHAIN = ["echo", *(f"echo-{hop}" for hop in range(2, 6))]
_CAPABILITIES = [*_CHAIN, "chunks", "clock", "hold"]


class Ours:
    """`server` names the subject whose `serve` is the agent."""

    def __init__(self, *, server: str = "ours", **settings: object) -> None:
        self._server, self._settings = server, settings

    def version(self) -> str:
        return f"Agent-Reach {version('agent-reach-mesh')}"

    @asynccontextmanager
    async def deploy(self, directory: Path, bulk: bool) -> AsyncIterator[Deployment]:
        async with self.services(directory) as (stack, deployment):
            await self.start_agents(stack)
            yield deployment

    @asynccontextmanager
    async def services(
        self, directory: Path, *, gateways: int = 0, **settings: object
    ) -> AsyncIterator[tuple[Stack, Deployment]]:
        stack = Stack(directory, observers=1, gateways=gateways, settings=self._settings | settings)
        async with debian.serving("collector", directory) as collector:
            self._tracing = {
                "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{collector.address}",
                "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
            }
            stack.processes["router-1"].environment |= self._tracing
            async with stack:
                services = {name: pid_of(process) for name, process in stack.processes.items()}
                scraper = asyncio.create_task(_scrape(stack, list(services)))
                try:
                    token = await stack.create_token("bench-caller", call=_CAPABILITIES)
                    await stack.apply({"capabilities": dict.fromkeys(_CAPABILITIES, _LIMITED)})
                    middle = [services.pop("router-1"), services.pop("governor")]
                    yield stack, Deployment(stack.routers[0], middle, list(services.values()), token)
                    if scraper.done():
                        scraper.result()
                    if dropped := (await stack.metrics("router-1"))["reach_events_dropped_total"]:
                        raise OSError(f"{dropped:.0f} events were dropped, so their cost was not measured")
                finally:
                    scraper.cancel()

    async def start_agents(self, stack: Stack) -> None:
        await self._start_agent(stack, AGENT)

    async def _start_agent(self, stack: Stack, name: str) -> None:
        token = await stack.create_token(name, offer=_CAPABILITIES, call=_CHAIN)
        agent = stack.process(name, server_command(self._server, name), REACH_TOKEN=token, **self._tracing)
        await agent.start()
        await until(agent, lambda: any(each.agent.name == name for each in stack.control.instances()))
        await stack.synced()

    def serve(self, address: str) -> None:
        agent = Agent(AGENT, attach=self._server == "attached")

        @agent.capability("echo")
        async def echo(payload: bytes) -> bytes:
            return payload

        @agent.capability("clock")
        async def clock(payload: object) -> float:
            return monotonic()

        @agent.capability("hold")
        async def hold(payload: bytes, ctx: CallContext) -> None:
            ctx.progress()
            await asyncio.Event().wait()

        agent.capability("chunks")(payloads.chunks)
        agent.run()

    @asynccontextmanager
    async def connect(self, deployment: Deployment) -> AsyncIterator[Connection]:
        async with Client(deployment.address, token=deployment.token) as client:

            async def echo(payload: bytes) -> Any:
                return (await client.call("echo", payload)).payload

            yield Connection(echo, lambda request: client.stream("chunks", request))


class JsonEcho(Ours):
    """The agent behind the doors that carry only JSON."""

    def serve(self, address: str) -> None:
        agent = Agent(AGENT)

        @agent.capability("echo")
        async def echo(payload: Any) -> object:
            return {"text": payload["text"]}

        agent.run()


class Chain(Ours):
    """Five agents in processes of their own, each of which calls the next."""

    def __init__(self) -> None:
        super().__init__(server="chain")

    async def start_agents(self, stack: Stack) -> None:
        for name in _CHAIN:
            await self._start_agent(stack, name)

    def serve(self, address: str) -> None:
        agent, later = Agent(address), _CHAIN[_CHAIN.index(address) + 1 :]

        @agent.capability(address)
        async def pass_on(payload: bytes, ctx: CallContext) -> Any:
            return (await ctx.call(later[0], payload)).payload if later else payload

        agent.run()


async def _scrape(stack: Stack, names: list[str]) -> None:
    while True:
        await asyncio.sleep(1)
        for name in names:
            await stack.metrics(name)
