"""Behind a balancer of connections, callers come to use a router that started after them."""

import asyncio
import contextlib

from agentreach import Client
from agentreach.testing import Stack
from tests.agents import Agents
from tests.relay import Relay
from tests.waiting import eventually, no_call_fails


async def test_a_caller_moves_without_a_failure_and_its_open_call_ends_where_it_began(name):
    async with contextlib.AsyncExitStack() as exits:
        stack = await exits.enter_async_context(Stack(routers=2, ledgers=0, settings={"max_stream_seconds": 2}))
        balancer = await exits.enter_async_context(Relay(stack.routers[0]))
        reach = await exits.enter_async_context(Client(balancer.address, token=stack.token))
        agent = await Agents(stack, name, exits).sdk("hold", "echo")
        held = asyncio.create_task(reach.call(name, 1))
        await eventually(lambda: agent.running == 1)

        async def has_moved():
            return any(series.startswith("reach_calls_total") for series in await stack.metrics("router-2"))

        async with no_call_fails(reach, name):
            assert not await has_moved()
            balancer.target = stack.routers[1]
            await eventually(has_moved)
        agent.release.set()
        assert (await held).payload == 1
