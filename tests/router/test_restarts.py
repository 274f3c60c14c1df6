"""With a second replica ready, restarting a service fails no call and loosens no limit."""

import asyncio
from collections import Counter

import pytest

from agentreach.testing import Stack
from agentreach.transport.replicas import Replicas
from agentreach.v1.registry_pb2 import ListRequest
from agentreach.v1.registry_pb2_grpc import RegistryStub
from tests.waiting import code_of, eventually, fails, metric_reaches, no_call_fails


@pytest.fixture(scope="module")
async def stack():
    async with Stack(routers=2, registries=2, governors=2, etcd_nodes=3) as running:
        yield running


@pytest.fixture(autouse=True)
async def everything_runs_again(stack):
    yield
    await asyncio.gather(*(process.start() for process in stack.processes.values()))


async def leader(stack):
    for name in ("governor-1", "governor-2"):
        if stack.processes[name].pid and (await stack.metrics(name))["reach_governor_leading"]:
            return name
    return None


async def test_a_draining_router_finishes_its_calls_on_both_doors(stack, agents, each_router, reach, http, name):
    agent, router = await agents.sdk("hold", "hold", "echo"), stack.processes["router-1"]
    open_calls = asyncio.gather(each_router[0].call(name, 1), http.post(f"/v1/call/{name}", json=2))
    await eventually(lambda: agent.running == 2)
    async with no_call_fails(reach, name):
        stopping = asyncio.create_task(router.stop())
        await eventually(lambda: "draining" in router.log.read_text())
        agent.release.set()
        reply, response = await open_calls
        assert (reply.payload, await response.json(), await stopping) == (1, 2, 0)
        await router.start()


@pytest.mark.parametrize("ending", ["stop", "kill"])
async def test_a_standby_governor_takes_over_limits_and_breakers(stack, agents, reach, policy, name, ending):
    agent = await agents.sdk("hold")
    await agents.sdk("fail", capability=(broken := f"{name}-broken"))
    await policy(max_concurrency=2)
    await stack.apply({"capabilities": {broken: {"circuit_breaker": {"min_calls": 0, "open_seconds": 100}}}})
    await metric_reaches(stack, "reach_governor_routers", 2, [first := await eventually(lambda: leader(stack))])
    await fails("AGENT_ERROR", reach.call(broken))
    calls = asyncio.gather(*(code_of(reach.call(name)) for _ in range(10)))
    await eventually(lambda: agent.running == 2)
    await asyncio.sleep(0.3)

    await getattr(stack.processes[first], ending)()
    await metric_reaches(stack, "reach_governor_routers", 2, [await eventually(lambda: leader(stack))])

    for _ in range(2):
        await fails("BREAKER_OPEN", reach.call(broken))
    agent.release.set()
    assert Counter(await calls) == {"OK": 10}
    # Without a governor each router has its equal share, whatever the other already runs.
    assert agent.most_running <= (2 if ending == "stop" else 3)


async def test_an_agent_keeps_its_record_while_registries_restart(stack, agents, reach, name):
    await agents.sdk(heartbeat_seconds=1)
    before = stack.control.instances()
    async with no_call_fails(reach, name):
        for registry in ("registry-1", "registry-2"):
            assert await stack.processes[registry].stop() == 0
            await stack.processes[registry].start()
    assert await eventually(lambda: asyncio.to_thread(stack.control.instances)) == before


async def test_another_probe_follows_one_whose_router_dies(stack, agents, each_router, policy, name):
    agent = await agents.sdk("fail", "hold", "echo")
    await policy(circuit_breaker={"min_calls": 0, "open_seconds": 0.5})
    await fails("AGENT_ERROR", each_router[0].call(name))
    probing = asyncio.create_task(eventually(lambda: each_router[0].call(name)))
    await eventually(lambda: agent.running)
    await stack.processes["router-1"].kill()
    probing.cancel()
    await eventually(lambda: each_router[1].call(name))


async def test_services_move_to_another_etcd_endpoint(stack, reach, name):
    await stack.processes["etcd-1"].kill()
    await eventually(lambda: asyncio.to_thread(stack.control.apply, {"capabilities": {name: {"fallback": {}}}}))
    assert (await eventually(lambda: reach.call(name))).degraded


@pytest.mark.parametrize("silent", ["registry-1", "registry-2"])
async def test_a_silent_registry_holds_up_no_heartbeat_and_no_impatient_caller(stack, agents, http, silent):
    instance_id, frozen = (await agents.http()).instance_id, stack.processes[silent]
    impatient = Replicas(sorted(stack.registry.split(","), key=frozen.address.__ne__), "registry")
    frozen.pause()
    try:
        # Shorter than the router's full wait for one replica.
        async with asyncio.timeout(4.5), http.post(f"/v1/agents/{instance_id}/heartbeat") as response:
            assert response.status == 200
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(impatient.call(RegistryStub, "List", ListRequest(), stack.token, 60), 0.1)
        await asyncio.wait_for(impatient.call(RegistryStub, "List", ListRequest(), stack.token, 60), 2.5)
    finally:
        frozen.resume()
        await impatient.close()
