"""Services keep working while etcd or the control plane fails, and catch up unaided."""

import asyncio
import contextlib
import shutil

import pytest
from aetcd import rpc

from agentreach.testing import Stack
from agentreach.transport import dial
from reach_common.store.etcd import Etcd
from reach_common.store.watch_cache import WatchCache
from tests.etcd_ahead import start_etcd
from tests.relay import Relay
from tests.waiting import code_of, ends_with, eventually, fails, metric_reaches, no_call_fails

SERVICES = ["registry", "governor", "router-1"]


async def require_password(stack):
    await start_etcd(stack, "--auth-token-ttl=1", "--bcrypt-cost=4")
    async with dial.channel(stack.etcd) as channel:
        auth = rpc.AuthStub(channel)
        await auth.UserAdd(rpc.AuthUserAddRequest(name="root", password="hush"))
        await auth.UserGrantRole(rpc.AuthUserGrantRoleRequest(user="root", role="root"))
        await auth.AuthEnable(rpc.AuthEnableRequest())


@pytest.fixture
async def stack(request):
    """A stack to break. Its router reaches etcd through `stack.relay`."""
    with_password = getattr(request, "param", False)
    planned = Stack(settings={"etcd_user": "root", "etcd_password": "hush"} if with_password else {})
    if with_password:
        await require_password(planned)
    async with Relay(planned.etcd) as planned.relay:
        planned.processes["router-1"].environment["REACH_ETCD"] = planned.relay.address
        async with planned:
            yield planned
            for service in SERVICES:
                log = planned.processes[service].log.read_text()
                assert '"exception"' not in log
                assert "hush" not in log


@contextlib.asynccontextmanager
async def stopped_etcd(stack):
    """Gives its data folder."""
    await stack.processes["etcd"].kill()
    yield stack.directory / "etcd"
    await stack.processes["etcd"].start()


async def apply_unwatched(stack, capability):
    """Applies a policy whose arrival at a router shows as an answer to a call."""
    await asyncio.to_thread(stack.control.apply, {"capabilities": {capability: {"fallback": {}}}})


async def test_a_router_converges_after_a_compaction_and_after_a_silent_watch(stack, reach):
    await stack.relay.close()
    for capability in ("missed", "compacted"):
        await apply_unwatched(stack, capability)
    async with dial.channel(stack.etcd) as channel:
        kv = rpc.KVStub(channel)
        await kv.Compact(rpc.CompactionRequest(revision=(await kv.Put(rpc.PutRequest(key=b"x"))).header.revision))
    await stack.relay.open()
    await eventually(lambda: reach.call("missed"))

    stack.relay.swallow()
    await apply_unwatched(stack, "swallowed")
    await metric_reaches(stack, "reach_etcd_stalls_total", 1)
    await eventually(lambda: reach.call("swallowed"))


@pytest.mark.parametrize("stack", [True], indirect=True)
async def test_services_renew_an_etcd_token_that_has_expired(stack, agents, reach, name):
    for service in SERVICES:
        stack.processes[service].pause()
    await asyncio.sleep(2.5)
    for service in SERVICES:
        stack.processes[service].resume()
    await stack.relay.cut()
    await apply_unwatched(stack, "later")
    await eventually(lambda: reach.call("later"))
    await agents.sdk()
    await reach.call(name)


async def test_calls_and_limits_outlast_the_whole_control_plane(stack, agents, reach, name):
    await agents.sdk(heartbeat_seconds=0.2, max_concurrency=2)
    await agents.sdk(capability="scarce")
    await stack.apply({"capabilities": {"scarce": {"rate_limit": {"per_minute": 1, "burst": 3}}}})
    await reach.call("scarce")
    control_plane = [stack.processes[each] for each in ("etcd", "registry", "governor")]
    async with no_call_fails(reach, name):
        await asyncio.gather(*(process.kill() for process in control_plane))
        await metric_reaches(stack, "reach_governor_linked", 0)
        assert [await code_of(reach.call("scarce")) for _ in range(3)] == ["OK", "OK", "RATE_LIMITED"]
        await asyncio.sleep(2.5)
        await asyncio.gather(*(process.start() for process in control_plane))
        await metric_reaches(stack, "reach_governor_linked", 1)
        await fails("RATE_LIMITED", reach.call("scarce"))


async def test_an_empty_etcd_fails_no_call_and_raises_an_alarm_until_settled(stack, agents, reach, policy, name):
    await agents.sdk(heartbeat_seconds=0.2)
    await policy(timeout="slow", max_concurrency=4)
    before = stack.control.policy(), stack.control.tokens()
    async with no_call_fails(reach, name):
        async with stopped_etcd(stack) as data:
            shutil.rmtree(data)
        await metric_reaches(stack, "reach_etcd_diverged", 1, SERVICES)
        await eventually(lambda: asyncio.to_thread(stack.control.instances))
        await fails("UNAVAILABLE", policy(timeout="fast"), "settle")
        await fails("INVALID", asyncio.to_thread(stack.control.settle, keep_running=False), "empty")
        await asyncio.to_thread(stack.control.settle, keep_running=True)
        await metric_reaches(stack, "reach_etcd_diverged", 0, SERVICES)
        await stack.processes["registry"].stop()
        await stack.processes["registry"].start()
    assert (stack.control.policy(), stack.control.tokens()) == before


@pytest.mark.parametrize("keep_running", [True, False])
async def test_an_older_etcd_brings_nothing_back_unnoticed(stack, agents, reach, policy, name, tmp_path, keep_running):
    leaked = stack.control.create_token("leaked", call=["*"])
    await policy(max_concurrency=1)
    async with stopped_etcd(stack) as data:
        shutil.copytree(data, tmp_path / "snapshot")
    await eventually(lambda: asyncio.to_thread(stack.control.create_token, "later"))
    stack.control.revoke_token(leaked.id)
    await policy(max_concurrency=3)
    agent = await agents.sdk("echo", "hold", heartbeat_seconds=0.2)
    await reach.call(name)

    async with stopped_etcd(stack) as data:
        shutil.rmtree(data)
        shutil.copytree(tmp_path / "snapshot", data)
    await metric_reaches(stack, "reach_etcd_diverged", 1, SERVICES)
    await eventually(lambda: asyncio.to_thread(stack.control.instances))
    async with stack.client(leaked.token) as thief:
        await fails("UNAUTHENTICATED", thief.route(name))
        await asyncio.to_thread(stack.control.settle, keep_running=keep_running)
        await metric_reaches(stack, "reach_etcd_diverged", 0, SERVICES)
        assert await ends_with("UNAUTHENTICATED" if keep_running else "OK", thief.route(name))

    limit = 3 if keep_running else 1
    assert stack.control.policy()[1]["capabilities"][name] == {"max_concurrency": limit}
    await metric_reaches(stack, "reach_governor_linked", 1)
    calls = asyncio.gather(*(reach.call(name) for _ in range(5)))
    await eventually(lambda: agent.running >= limit)
    await asyncio.sleep(0.3)
    agent.release.set()
    await calls
    assert agent.most_running == limit


async def test_etcd_is_not_steady_once_it_loses_its_quorum_though_its_watch_still_answers(stack):
    cache = WatchCache(Etcd([stack.etcd]))
    watching = asyncio.create_task(cache.run())
    try:
        await cache.loaded.wait()
        assert await cache.steady_seconds() > 0
        async with dial.channel(stack.etcd) as channel, Relay(stack.etcd) as absent:
            await absent.close()
            await rpc.ClusterStub(channel).MemberAdd(rpc.MemberAddRequest(peerURLs=[f"http://{absent.address}"]))
            assert cache.connected
            assert await cache.steady_seconds() == 0
    finally:
        watching.cancel()
        await cache.etcd.close()
