"""A token without the admin role registers a private endpoint only at its own address, or where policy allows."""

import asyncio
import contextlib

import grpc
import pytest
from yarl import URL

from agentreach import ReachError
from agentreach.testing.ports import free_port
from agentreach.transport import dial
from agentreach.v1.registry_pb2 import RegisterRequest
from agentreach.v1.registry_pb2_grpc import RegistryStub
from agentreach.v1.store_pb2 import InstanceRecord, ServiceRecord
from reach_common.store import etcd, keys
from tests.waiting import ends_with, eventually, fails

FIX = "agents.NAME.endpoints"


@pytest.fixture
async def token(stack, name):
    return await stack.create_token(name, offer=[name])


@pytest.fixture
async def store(stack):
    yield (opened := etcd.Etcd([stack.etcd]))
    await opened.close()


async def over_grpc(address, token, agent, **fields):
    async with dial.channel(address) as channel:
        try:
            return await RegistryStub(channel).Register(
                RegisterRequest(agent=agent, **fields), metadata=dial.bearer(token)
            )
        except grpc.RpcError as error:
            raise ReachError.from_rpc(error, "the registry") from None


@contextlib.asynccontextmanager
async def coming_from(source, target):
    """An address that leads to `target`, which sees the connection come from `source`."""
    url, writers = URL(f"//{target}"), []

    async def copy(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def accept(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(url.host, url.port, local_addr=(source, 0))
        writers.append(writer)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    async with await asyncio.start_server(accept, "127.0.0.1", port := free_port()):
        yield f"127.0.0.1:{port}"
        for writer in writers:
            writer.close()


async def test_over_http_its_address_is_the_one_that_the_router_saw(token, register, server, reach, name):
    own, other = await server("127.0.0.2"), await server()
    error = await fails("FORBIDDEN", register(token, other.url, source=own.host), FIX)
    assert "127.0.0.2" in error.message
    await fails("FORBIDDEN", register(token, own.url, health_check=other.url, source=own.host), "health_check")
    await register(token, own.url, source=own.host)
    assert (await reach.call(name, 1)).payload == 1


@pytest.mark.parametrize("service", ["registry", "router-1"])
async def test_over_grpc_too(stack, token, server, reach, name, service):
    own, other = await server("127.0.0.2"), await server()
    async with coming_from(own.host, stack.processes[service].address) as address:
        await fails("FORBIDDEN", over_grpc(address, token, {"name": name, "endpoint": other.url}), FIX)
        await over_grpc(address, token, {"name": name, "endpoint": own.url})
    await stack.synced()
    assert (await reach.call(name, 1)).payload == 1


async def test_only_a_router_can_say_where_it_came_from(stack, token, server, name):
    agent = {"name": name, "endpoint": (await server("127.0.0.2")).url}
    for address in (stack.registry, stack.routers[0]):
        await fails("FORBIDDEN", over_grpc(address, token, agent, source="127.0.0.2"))
    await fails("FORBIDDEN", over_grpc(stack.routers[0], token, agent, source="127.0.0.2", router_secret="wrong"))
    await fails("UNAVAILABLE", over_grpc(stack.registry, token, agent, source="127.0.0.2", router_secret="wrong"))


@pytest.mark.parametrize("header", ["X-Forwarded-For", "Forwarded"])
async def test_behind_a_proxy_it_has_no_address(token, register, server, header):
    for host in ("127.0.0.1", "127.0.0.2"):
        await fails("FORBIDDEN", register(token, (await server(host)).url, headers={header: "127.0.0.2"}), FIX)


async def test_no_adapter_follows_a_name_elsewhere(token, register, server, described, reach, name):
    payroll = await server()
    await register(token, **described(payroll), source="127.0.0.2")
    await fails("NO_INSTANCE", reach.call(name, {"a": 1}), FIX)
    assert payroll.connections == 0


async def test_another_instances_open_connection_is_not_borrowed(stack, token, register, server, reach, name):
    payroll = await server()
    await register(stack.token, payroll.named, name=f"{name}-payroll", idempotent=True)
    await register(token, payroll.named, source="127.0.0.2", idempotent=True)
    await reach.call(f"{name}-payroll", 1)
    await fails("NO_INSTANCE", reach.call(name, 2), FIX)
    assert len(payroll.requests) == 1


async def test_a_health_check_does_not_follow_a_name_elsewhere(stack, token, register, server):
    own, payroll = await server("127.0.0.2"), await server()
    await register(token, own.url, health_check=payroll.named, source=own.host)
    await eventually(lambda: FIX in stack.processes["registry"].log.read_text())
    assert payroll.connections == 0


@pytest.mark.parametrize("path", ["//127.0.0.1:{port}/", "/@127.0.0.1:{port}/", "/{{to}}"])
async def test_options_cannot_change_the_host(token, register, server, reach, name, path):
    own, payroll = await server("127.0.0.2"), await server()
    capabilities = [{"id": name, "options": {"path": path.format(port=payroll.port)}}]
    await register(token, own.url, source=own.host, capabilities=capabilities)
    await reach.call(name, {"to": f"/127.0.0.1:{payroll.port}"})
    assert (len(own.requests), payroll.connections) == (1, 0)


@pytest.mark.parametrize(("listed", "host"), [("localhost", "localhost"), ("127.0.0.0/31", "127.0.0.1")])
async def test_policy_allows_others_for_as_long_as_it_lists_them(
    stack, token, register, server, reach, name, listed, host
):
    await stack.apply({"agents": {name: {"endpoints": [listed]}}})
    await register(token, f"http://{host}:{(await server()).port}", source="127.0.0.2", idempotent=True)
    assert (await reach.call(name, 1)).payload == 1
    await stack.apply({"agents": {name: {"endpoints": ["127.0.0.9"]}}})
    await fails("NO_INSTANCE", reach.call(name, 2), FIX)


async def test_its_own_address_must_be_its_tenants_too(stack, register, server, name):
    token = await stack.create_token(name, tenant="acme", offer=[name])
    await fails("FORBIDDEN", register(token, (await server()).url), "REACH_TENANT_ADDRESSES")
    await register(token, (await server("127.0.0.3")).url, source="127.0.0.3")


@pytest.mark.parametrize("theirs", ["url", "named"])
@pytest.mark.parametrize("holder", ["agent", "gated", "system", "tenant"])
async def test_a_guarded_neighbours_port_is_refused(stack, token, register, server, name, holder, theirs):
    payroll, own = await server(), await server()
    endpoint = f"{getattr(payroll, theirs)}/pay"
    if holder == "system":
        await stack.apply({"systems": [{"name": f"{name}-payroll", "endpoint": endpoint, "allowed_callers": ["hr"]}]})
    elif holder == "tenant":
        await register(await stack.create_token(name, tenant="beta", offer=[name]), endpoint)
    elif holder == "gated":
        await stack.apply({"capabilities": {f"{name}-payroll": {"approval": {}}}})
        await register(stack.token, endpoint, name=f"{name}-payroll")
    else:
        await register(stack.token, endpoint, name=f"{name}-payroll", allowed_callers=["hr"])
    for url in (payroll.url, f"{payroll.named}/other"):
        assert "payroll" not in (await fails("FORBIDDEN", register(token, url), FIX)).message
    await fails("FORBIDDEN", register(token, own.url, health_check=payroll.url), FIX)
    await stack.apply({"agents": {name: {"endpoints": [f"127.0.0.1:{payroll.port}"]}}})
    await register(token, payroll.url)


async def test_a_port_is_free_beside_an_open_agent_and_once_its_guarded_holder_has_left(
    stack, token, register, server, name
):
    own = await server()
    earlier = await register(stack.token, own.url, name=f"{name}-earlier", allowed_callers=["hr"])
    await register(stack.token, own.url, name=f"{name}-open")
    await asyncio.to_thread(stack.control.deregister, earlier)
    assert len({await register(token, own.url, version=version) for version in ("v1", "v2")}) == 2


async def test_a_port_is_not_held_by_one_who_may_not_use_it(stack, token, register, server, reach, name):
    own = await server()
    await register(await stack.create_token(name, tenant="acme", roles=["admin"], offer=["*"]), own.named)
    await register(token, own.url)
    assert (await reach.call(name, 1)).payload == 1


async def test_a_record_without_a_source_serves_until_it_registers_again(
    stack, store, token, register, server, reach, name
):
    elsewhere = await server()
    key = keys.instance("default", await register(token, elsewhere.named, source="127.0.0.2"))
    entry, _ = await store.get(key)
    record = InstanceRecord.FromString(entry.value)
    record.ClearField("source")
    await store.commit(etcd.put(key, record.SerializeToString(), entry.lease))
    assert (await eventually(lambda: reach.call(name, 1))).payload == 1
    await register(token, elsewhere.named, source="127.0.0.2")
    await fails("NO_INSTANCE", reach.call(name, 2), FIX)


async def test_no_source_is_assumed_while_a_router_that_passes_none_on_is_running(stack, store, token, server, name):
    agent = {"name": name, "endpoint": (await server("127.0.0.2")).url}
    earlier = ServiceRecord(address=f"127.0.0.1:{(await server()).port}", secret="of-0.1.0")
    await store.commit(etcd.put(keys.ROUTERS + earlier.address, earlier.SerializeToString()))
    try:
        await eventually(lambda: over_grpc(stack.registry, token, agent))
        await fails("FORBIDDEN", over_grpc(stack.routers[0], token, agent))
    finally:
        await store.commit(etcd.delete(keys.ROUTERS + earlier.address))
    await eventually(lambda: ends_with("FORBIDDEN", over_grpc(stack.registry, token, agent)))
