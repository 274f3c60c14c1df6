"""Reach.Ping finds instances that cannot answer, and leaves no mark on those that can."""

import asyncio
import contextlib
import math
import sys

import psutil
import pytest

from agentreach.control import Control
from agentreach.testing.ports import free_port
from agentreach.transport.replicas import Replicas
from agentreach.v1.agent_pb2 import AgentDesc
from agentreach.v1.reach_pb2 import PingRequest
from agentreach.v1.reach_pb2_grpc import ReachStub
from reach_router.inbound.ping import AT_ONCE
from tests.agents import HttpAgent
from tests.waiting import eventually, fails

FREEZER = """
import os, sys, time
from agentreach import Agent

agent = Agent(sys.argv[1], attach=sys.argv[2] == "True", drain_seconds=0.1)

@agent.capability(sys.argv[1], idempotent=True)
async def freeze(until_exists):
    while not os.path.exists(until_exists):
        time.sleep(0.01)

agent.run()
"""


class Tenant:
    """One of the test's own, so that it pings nothing else."""

    def __init__(self, stack, name, token):
        self.stack, self.name, self.token = stack, name, token
        self.control = Control(stack.registry, token=token)

    async def register(self, endpoint, **fields):
        await asyncio.to_thread(self.control.register, AgentDesc(name=self.name, endpoint=endpoint, **fields))
        await self.stack.synced()

    async def ping(self, seconds=20, router=0, token=None):
        replicas = Replicas([self.stack.routers[router]], "router")
        try:
            request = PingRequest(timeout_seconds=seconds)
            return await replicas.call(ReachStub, "Ping", request, token or self.token, 120)
        finally:
            await replicas.close()

    async def problems(self, seconds=20, router=0):
        return [result.problem for result in (await self.ping(seconds, router)).results]

    async def each_router_finds(self, problem, seconds):
        async def found():
            return await asyncio.gather(*(self.problems(seconds, router) for router in (0, 1))) == [[problem]] * 2

        await eventually(found, 60)


@pytest.fixture
async def tenant(stack, name):
    own = Tenant(stack, name, await stack.create_token(name, tenant=name, roles=["admin"], call=["*"], offer=["*"]))
    yield own
    for instance in await asyncio.to_thread(own.control.instances):
        await asyncio.to_thread(own.control.deregister, instance.instance_id)
    own.control.close()


@contextlib.asynccontextmanager
async def mute_server():
    """Gives its URL, and the connections on which it got a request. It answers none."""
    asked = []

    async def hold(reader, writer):
        if await reader.read(1):
            asked.append(writer)
            await reader.read()
        writer.close()

    async with await asyncio.start_server(hold, "127.0.0.1", port := free_port(), backlog=1024) as server:
        yield f"http://127.0.0.1:{port}", asked
        server.close()
        for writer in asked:
            writer.close()


async def test_a_ping_is_no_call(stack, tenant, name):
    hits = []
    agent = stack.agent(name, version="v1", token=tenant.token)
    agent.capability(name)(lambda payload: hits.append(payload))
    async with agent, HttpAgent() as server:
        await tenant.register(server.url, version="v2", health_check="/health")
        response = await tenant.ping()
        assert (response.tenant, response.results[0].instance_id) == (name, agent.instance_id)
        assert [(each.version, each.problem) for each in response.results] == [("v1", ""), ("v2", "")]

        server.health = 500
        assert await tenant.problems() == ["", "fails its health check"]
        await server.stop()
        assert await tenant.problems() == ["", "cannot be reached"]
        assert not hits + server.hits
        # No call was counted, and no breaker was so much as made.
        assert not [series for series in await stack.metrics("router-1") if f'"{name}"' in series]


@pytest.mark.parametrize("attached", [False, True])
async def test_it_notices_a_frozen_loop_and_a_paused_process(stack, tenant, name, attached, tmp_path):
    process = stack.process(name, [sys.executable, "-c", FREEZER, name, str(attached)], REACH_TOKEN=tenant.token)
    try:
        await process.start()
        await tenant.each_router_finds("", 20)
        async with stack.client(tenant.token) as reach:
            frozen = asyncio.create_task(reach.call(name, str(tmp_path / "thaw")))
            await tenant.each_router_finds("did not answer within 0.5 s", 0.5)
            (tmp_path / "thaw").touch()
            await frozen
        await tenant.each_router_finds("", 20)
        process.pause()
        await eventually(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
        assert all(problem for [problem] in await asyncio.gather(tenant.problems(0.5, 0), tenant.problems(0.5, 1)))
        process.resume()
        await tenant.each_router_finds("", 20)
    finally:
        await stack.processes.pop(name).stop(5)


async def test_it_notices_a_server_that_never_answers_if_that_has_a_health_check(tenant):
    async with mute_server() as (url, _):
        await tenant.register(url, health_check="/health")
        assert await tenant.problems(0.5) == ["did not answer within 0.5 s"]


async def test_many_requests_ask_only_so_many_instances_at_once(tenant):
    async with mute_server() as (url, asked):
        count = AT_ONCE + 5
        await asyncio.gather(*(tenant.register(f"{url}/{n}", health_check="/health") for n in range(count)))
        # The registry checks each once, and then not for 30 s.
        await eventually(lambda: len(asked) >= count)
        pings = asyncio.gather(tenant.problems(30), tenant.problems(30))
        await eventually(lambda: len(asked) >= count + AT_ONCE)
        await asyncio.sleep(0.2)
        assert len(asked) == count + AT_ONCE

        def hang_up():
            for writer in asked:
                writer.close()
            return pings.done()

        await eventually(hang_up)
        assert await pings == [["fails its health check"] * count] * 2


async def test_it_needs_a_viewer_and_shows_only_that_tenant(stack, tenant, agents, name):
    await agents.http()
    viewer = await stack.create_token("viewer", tenant=name, roles=["viewer"])
    assert not (await tenant.ping(token=viewer)).results
    await fails("UNAUTHENTICATED", tenant.ping(token="reach_unknown"))
    await fails("FORBIDDEN", tenant.ping(token=await stack.create_token("caller", call=["*"])), "viewer")
    for seconds in (-1, 31, math.nan):
        await fails("INVALID", tenant.ping(seconds), "timeout_seconds")
