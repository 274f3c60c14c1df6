"""Instances come, go, are cut off and return, and routers follow."""

import asyncio

import pytest

from agentreach.testing.ports import free_port
from reach_common.store import keys
from reach_common.store.etcd import Etcd
from tests.relay import Relay
from tests.waiting import ends_with, eventually, fails


@pytest.fixture
async def etcd(stack):
    store = Etcd([stack.etcd])
    yield store
    await store.close()


@pytest.fixture
def listed(stack, name):
    async def instances():
        return [each for each in await asyncio.to_thread(stack.control.instances) if each.agent.name == name]

    return instances


async def test_an_agent_that_was_cut_off_returns_with_one_record(stack, agents, reach, listed, name):
    async with Relay(stack.registry) as relay:
        await agents.sdk(heartbeat_seconds=0.2, registry=relay.address)
        await relay.close()
        await eventually(lambda: ends_with("NO_INSTANCE", reach.call(name)))
        assert not await listed()
        await relay.open()
        assert len(await eventually(listed, 10)) == 1
        await stack.synced()
        await reach.call(name)


async def test_an_agent_whose_lease_is_revoked_does_not_wait_for_its_next_heartbeat(agents, etcd, reach, listed, name):
    key = keys.instance("default", (await agents.sdk(heartbeat_seconds=60)).instance_id)
    await etcd.revoke((await etcd.get(key))[0].lease)
    assert len(await eventually(listed, 10)) == 1
    await reach.call(name)


async def test_idle_agents_write_nothing_to_etcd(agents, etcd, name):
    server = await agents.http(heartbeat_seconds=0.1, health_check="/health")
    await asyncio.gather(*(agents.serve(lambda payload: None, heartbeat_seconds=0.2) for _ in range(10)))

    async def records():
        return {key: each for key, each in (await etcd.load("/reach/"))[0].items() if name.encode() in each.value}

    before = await records()
    await asyncio.sleep(2.5)
    assert await records() == before
    assert keys.instance("default", server.instance_id) in before


@pytest.mark.parametrize("farewell", ["drain", "deregister"])
async def test_the_last_instance_is_gone_at_once_although_its_port_is_open(stack, agents, reach, name, farewell):
    agent = await agents.http("hold")
    call = asyncio.create_task(reach.call(name))
    await eventually(lambda: agent.running)
    await asyncio.to_thread(getattr(stack.control, farewell), agent.instance_id)
    await stack.synced()
    await fails("NO_INSTANCE", reach.call(name))
    agent.release.set()
    await call


async def test_an_agent_that_takes_a_dead_ones_address_never_runs_its_calls(agents, reach, policy, name):
    dead, heir = await agents.sdk(), await agents.sdk(agent=f"{name}-heir")
    await policy(retry={"backoff_ms": [1]})
    dead.relay.target = heir.relay.target
    await fails("NO_INSTANCE", reach.call(name, agent=name))
    assert not heir.hits


async def test_an_agent_that_returns_on_its_port_is_callable_at_once(agents, each_router, policy, name):
    address = f"127.0.0.1:{free_port()}"
    await policy(retry={"max_retries": 0}, circuit_breaker={"min_calls": 3, "open_seconds": 60})
    await agents.serve(lambda payload: None, advertise=address)
    await eventually(lambda: ends_with("BREAKER_OPEN", each_router[0].call(name)))
    await agents.serve(lambda payload: "back", listen=address)
    for reach in each_router:
        assert (await eventually(lambda reach=reach: reach.call(name), 5)).payload == "back"


async def test_a_health_check_stands_in_for_heartbeats(stack, agents, reach, listed, name):
    server = await agents.http(heartbeat_seconds=0.2, health_check="/health")
    server.health = 500
    await eventually(lambda: ends_with("NO_INSTANCE", reach.call(name)))
    server.health = 200
    await eventually(lambda: reach.call(name))
    await asyncio.to_thread(stack.control.deregister, server.instance_id)
    await asyncio.sleep(0.5)
    assert not await listed()


async def test_registering_again_replaces_the_record(agents, listed):
    server = await agents.http()
    assert await agents.register(server.url, weight=5) == server.instance_id
    assert [instance.agent.weight for instance in await listed()] == [5]
