"""A drain outlives the instance's lease, and ends with `undo` or with the process."""

import asyncio
import shutil
import sys

import pytest

from agentreach.control import Control
from agentreach.testing import Stack
from agentreach.testing.ports import free_port
from agentreach.transport import dial
from agentreach.v1.agent_pb2 import AgentDesc
from agentreach.v1.registry_pb2 import DrainRequest
from agentreach.v1.registry_pb2_grpc import RegistryStub
from reach_common.store import keys
from reach_common.store.etcd import Etcd
from tests.agents import HttpAgent
from tests.waiting import eventually, fails, metric_reaches

AGENT = """
import sys
from agentreach import Agent
agent = Agent(sys.argv[1], listen=sys.argv[2], heartbeat_seconds=0.5, drain_seconds=0.2)
agent.capability(sys.argv[1])(lambda payload: payload)
agent.run()
"""


@pytest.fixture(scope="module")
async def stack():
    async with Stack(ledgers=0, governors=0, settings={"max_instances": 4}) as running:
        yield running
        assert '"exception"' not in running.processes["registry"].log.read_text()


class Watched:
    """The one instance of the test's agent."""

    def __init__(self, stack, store, name):
        self._stack, self._store, self._name = stack, store, name

    async def listed(self):
        listing = await asyncio.to_thread(self._stack.control.instances)
        return next((each for each in listing if each.agent.name == self._name), None)

    async def is_gone(self):
        return await self.listed() is None

    async def control(self, method, *arguments):
        return await asyncio.to_thread(getattr(self._stack.control, method), *arguments)

    async def lose_lease(self, instance_id):
        entry, _ = await self._store.get(keys.instance("default", instance_id))
        await self._store.revoke(entry.lease)

    async def lose_lease_and_return(self):
        key = keys.instance("default", (await self.listed()).instance_id)
        await self._store.revoke((await self._store.get(key))[0].lease)

        async def is_stored():
            return (await self._store.get(key))[0]

        await eventually(is_stored)

    async def serves(self):
        """Listing and routers must agree."""
        draining = (await eventually(self.listed)).draining
        await self._stack.synced()
        async with self._stack.client() as reach:
            await (fails("NO_INSTANCE", reach.call(self._name, 1)) if draining else reach.call(self._name, 1))
        return not draining


@pytest.fixture
async def store(stack):
    yield (opened := Etcd([stack.etcd]))
    await opened.close()


@pytest.fixture
def instance(stack, store, name):
    return Watched(stack, store, name)


@pytest.fixture
async def own(stack, name):
    """The registry's API with the agent's own token."""
    with Control(stack.registry, token=await stack.create_token(name, offer=[name])) as control:
        yield lambda method, *arguments: asyncio.to_thread(getattr(control, method), *arguments)


async def drain_plainly(stack, instance_id):
    """As the SDK and the `reach` of 0.1.0 do, which give no reason."""
    async with dial.channel(stack.registry) as channel:
        await RegistryStub(channel).Drain(DrainRequest(instance_id=instance_id), metadata=dial.bearer(stack.token))


async def test_a_frozen_agent_wakes_drained_and_its_successor_serves(stack, instance, name):
    process = stack.process("agent", [sys.executable, "-c", AGENT, name, f"127.0.0.1:{free_port()}"])
    await process.start()
    instance_id = (await eventually(instance.listed, 60)).instance_id
    await instance.control("drain", instance_id)
    process.pause()
    await eventually(instance.is_gone)
    process.resume()
    assert not await instance.serves()
    assert await instance.control("undrain", name) == [instance_id]
    await instance.lose_lease_and_return()
    assert await instance.serves()

    await process.stop()
    await process.start()
    assert (await eventually(instance.listed, 60)).instance_id == instance_id
    assert await instance.serves()
    await process.stop()
    records = [each for each in await instance.control("audit") if each.subject == instance_id]
    assert [(each.action, each.actor) for each in records] == [
        ("instance.undrain", "admin"),
        ("instance.drain", "admin"),
    ]


@pytest.mark.parametrize("options", [{}, {"attach": True}], ids=["port", "attached"])
@pytest.mark.parametrize("plainly", [False, True])
async def test_an_sdk_agent_stays_drained_when_its_lease_is_lost(stack, agents, instance, options, plainly):
    agent = await agents.serve(lambda payload: payload, **options)
    await (drain_plainly(stack, agent.instance_id) if plainly else instance.control("drain", agent.instance_id))
    await instance.lose_lease_and_return()
    assert not await instance.serves()
    await instance.control("undrain", agent.instance_id)
    assert await instance.serves()


async def test_a_process_that_was_killed_as_it_drained_itself_leaves_no_drain(stack, agents, instance, name):
    address = f"127.0.0.1:{free_port()}"
    earlier = await instance.control("register", AgentDesc(name=name, endpoint=address), "its secret")
    await drain_plainly(stack, earlier.instance_id)
    assert (await agents.serve(lambda payload: payload, listen=address)).instance_id == earlier.instance_id
    assert await instance.serves()


async def test_an_agent_that_is_shutting_down_does_not_register_again(stack, store, instance, reach, name):
    started, release = asyncio.Event(), asyncio.Event()
    agent = stack.agent(name, heartbeat_seconds=0.1)

    @agent.capability(name)
    async def hold(payload):
        started.set()
        await release.wait()

    async def is_draining():
        return (await instance.listed()).draining

    await agent.__aenter__()
    await stack.synced()
    call = asyncio.create_task(reach.call(name))
    await started.wait()
    leaving = asyncio.create_task(agent.__aexit__())
    await eventually(is_draining)
    await instance.lose_lease(agent.instance_id)
    await asyncio.sleep(0.5)
    is_gone = await instance.is_gone()
    release.set()
    await asyncio.gather(call, leaving)
    assert is_gone


@pytest.mark.parametrize("by_itself", [False, True])
async def test_an_http_agent_that_registers_again_after_a_404_stays_drained(
    stack, instance, own, http, name, by_itself
):
    async with HttpAgent() as server:
        ask = instance.control if by_itself else own
        instance_id = (await ask("register", agent := AgentDesc(name=name, endpoint=server.url))).instance_id
        assert (await http.post(f"/v1/agents/{instance_id}/drain")).status == 200
        await instance.lose_lease(instance_id)
        await fails("NOT_FOUND", ask("heartbeat", instance_id))
        await ask("register", agent)
        assert not await instance.serves()
        assert (await http.delete(f"/v1/agents/{instance_id}/drain")).status == 200
        assert await instance.serves()
        await ask("deregister", instance_id)


@pytest.mark.parametrize("deregisters", [False, True])
async def test_an_http_agents_own_drain_does_not_hold_back_its_successor(agents, instance, http, deregisters):
    server = await agents.http()
    await http.post(f"/v1/agents/{server.instance_id}/drain")
    if deregisters:
        await http.delete(f"/v1/agents/{server.instance_id}")
    await agents.register(server.url)
    assert await instance.serves()


async def test_only_its_own_deregistration_ends_an_operators_drain(instance, own, name):
    async with HttpAgent() as server:
        instance_id = (await own("register", agent := AgentDesc(name=name, endpoint=server.url))).instance_id
        await instance.control("drain", instance_id)
        for ask, serves in ((instance.control, False), (own, True)):
            await ask("deregister", instance_id)
            await own("register", agent)
            assert await instance.serves() == serves
        await own("deregister", instance_id)


async def test_a_health_checked_agent_stays_drained(agents, instance):
    description = {"health_check": "/health", "heartbeat_seconds": 0.5}
    server = await agents.http(**description)
    await instance.control("drain", server.instance_id)
    await agents.register(server.url, **description)
    await instance.lose_lease_and_return()
    assert not await instance.serves()
    await instance.control("undrain", server.instance_id)
    await instance.lose_lease_and_return()
    assert await instance.serves()


async def test_a_drain_is_undone_while_its_instance_is_away_and_only_by_its_owner(stack, agents, instance, name):
    server = await agents.http()
    await instance.control("drain", server.instance_id)
    await instance.lose_lease(server.instance_id)
    with Control(stack.registry, token=await stack.create_token("stranger", offer=["*"])) as stranger:
        await fails("FORBIDDEN", asyncio.to_thread(stranger.undrain, server.instance_id))
        await fails("NOT_FOUND", asyncio.to_thread(stranger.undrain, name))
    assert await instance.control("undrain", name) == [server.instance_id]
    await agents.register(server.url)
    assert await instance.serves()


async def test_drains_are_bounded_and_an_agent_pushes_out_its_own(agents, store, instance, own, name):
    server = await agents.http(agent=f"{name}-other")
    await instance.control("drain", server.instance_id)
    await instance.lose_lease(server.instance_id)
    for number in range(6):
        agent = AgentDesc(name=name, endpoint=f"127.0.0.1:{free_port()}")
        instance_id = (await own("register", agent, f"secret {number}")).instance_id
        await own("drain", instance_id)
        await instance.lose_lease(instance_id)
    assert len((await store.load(keys.DRAINS))[0]) == 4
    assert await instance.control("undrain", server.instance_id) == [server.instance_id]
    assert instance_id in await own("undrain", name)
    assert not [each for each in await instance.control("audit") if each.actor == name]


async def test_a_drain_outlives_an_empty_etcd_and_a_new_registry(stack, agents, instance):
    agent = await agents.serve(lambda payload: payload, heartbeat_seconds=0.5)
    await instance.control("drain", agent.instance_id)
    await stack.processes["etcd"].kill()
    shutil.rmtree(stack.directory / "etcd")
    await stack.processes["etcd"].start()
    await metric_reaches(stack, "reach_etcd_diverged", 1, ["registry", "router-1"])
    assert not await instance.serves()
    await asyncio.to_thread(stack.control.settle, keep_running=True)
    await stack.processes["registry"].stop()
    await stack.processes["registry"].start()
    await eventually(instance.listed)
    await instance.lose_lease_and_return()
    assert not await instance.serves()
