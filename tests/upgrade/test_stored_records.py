"""What release 0.1.0 left in etcd opens whole, its bad records included, and damaged records stop no service."""

import asyncio
import json
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web

from agentreach import ReachError
from agentreach.control import Control
from agentreach.testing import Stack
from agentreach.v1.rollout_pb2 import ROLLOUT_STATE_RUNNING, Rollout
from agentreach.v1.store_pb2 import PolicyHead
from agentreach.wire.listings import listing_entry, to_dict
from reach_common.store import etcd, keys
from tests.agents import HttpAgent
from tests.etcd_ahead import start_etcd
from tests.gateway.clients import mcp_client
from tests.upgrade import recorded
from tests.waiting import eventually, fails

FIXTURE = Path(__file__).with_name("etcd-0.1.0.json").read_text()
GARBAGE = b"\xff\xff\xff"


async def store(stack, records):
    client = etcd.Etcd([stack.etcd])
    await client.commit(*(etcd.put(key, value) for key, value in records.items()))
    await client.close()


@pytest.fixture(scope="module")
async def server():
    async def address(request):
        return web.json_response(request.path_qs)

    async with HttpAgent(address) as running:
        yield running


@pytest.fixture(scope="module")
def fixture(server):
    """With this run's server in place of the recorded one. Both ports have five digits."""
    old, new = f"127.0.0.1:{json.loads(FIXTURE)['port']}", f"127.0.0.1:{server.port}"
    return json.loads(FIXTURE.replace(old, new).replace(old.encode().hex(), new.encode().hex()))


@pytest.fixture(scope="module")
async def stack(fixture):
    stack = Stack(gateways=1, observers=1, settings={"admin_token": recorded.TOKEN})
    await start_etcd(stack)
    await store(stack, {key: bytes.fromhex(value) for key, value in fixture["records"].items()})
    async with stack:
        yield stack
        for process in stack.processes.values():
            assert process.pid and '"exception"' not in process.log.read_text(), process.log.read_text()[-3000:]


async def test_every_record_reads_as_the_release_showed_it(stack, fixture):
    control, shown = stack.control, fixture["shown"]
    good = [listing_entry(each) for each in control.instances() if each.agent.name in ("erp", "orders", "stock")]
    # A system counts as registered at the latest revision, and the bad records made one more.
    assert good[0] | {"registered_at": 0} == shown["instances"][0] | {"registered_at": 0}
    assert good[1:] == shown["instances"][1:]
    assert [to_dict(each) for each in control.tokens()] == shown["tokens"]
    assert [to_dict(each) for each in control.policy_history()][1:] == shown["history"]
    assert [control.policy(revision)[1] for revision in (1, 2, 3, 4)] == shown["policies"][1:]
    assert shown["rollouts"][0].items() <= to_dict(*control.rollouts()).items()
    assert [to_dict(each) for each in control.audit()][1:] == shown["audit"]


async def test_its_tokens_instances_and_systems_serve_calls(stack, fixture):
    async with stack.client(fixture["tokens"]["rotated"]) as shop, stack.client(fixture["tokens"]["acme"]) as acme:
        assert (await shop.call("stock", {"sku": "A"})).payload == "/stock/A?limit=10"
        await fails("FORBIDDEN", shop.call("erp", {"sku": "A"}))
        await fails("UNMATCHED", acme.call("stock", {"sku": "A"}))


@pytest.mark.parametrize("name", ["erp", "deep", "deep-system", "endless", "listed", "odd-system"])
async def test_agents_with_bad_schemas_serve_calls(reach, name):
    assert (await eventually(lambda: reach.call(name, {"sku": "A"}))).payload == "/stock/A?limit=10"


async def test_agents_with_bad_schemas_are_listed(stack, http):
    async with mcp_client(stack.gateways[0], stack.token, "legacy") as client:
        schemas = {tool.name: tool.input_schema for tool in (await client.list_tools()).tools}
    assert schemas["deep"]["anyOf"] == recorded.nested(15)["anyOf"]
    assert schemas["deep-system"]["anyOf"] == recorded.nested(20)["anyOf"]
    assert schemas["endless"]["properties"] == {"limit": {"title": "Limit", "type": "number"}}
    assert schemas["listed"] == schemas["odd-system"] == {"type": "object"}
    assert (await http.get(f"{stack.gateways[0]}/a2a/listed/.well-known/agent-card.json")).status == 200
    agents = (await (await http.get("/v1/agents")).json())["agents"]
    assert {"deep", "deep-system", "endless", "listed", "odd-system"} < {each["name"] for each in agents}


async def test_the_console_lists_them_and_shows_a_new_schema_as_written(stack, http, server):
    schema = '{"enum":[1234567890123456789,0.10000000000000000001]}'
    body = f'{{"name":"new","endpoint":"{server.url}","capabilities":[{{"id":"new","input_schema":{schema}}}]}}'
    assert (await http.post("/v1/agents", data=body)).status == 200
    async with aiohttp.ClientSession(stack.consoles[0], cookie_jar=aiohttp.CookieJar(unsafe=True)) as console:
        login = await console.post("/api/session", json={"token": stack.token}, headers={"Reach-Console-Key": "-"})
        listing = await console.get("/api/agents", headers={"Reach-Console-Key": (await login.json())["key"]})
        assert schema in await listing.text() and '"endless"' in await listing.text()


async def test_its_policy_can_be_changed_and_taken_back(stack):
    before = stack.control.policy()[1]
    assert [each.entry for each in stack.control.apply({"strict": False}).changes] == ["strict"]
    stack.control.undo_policy()
    assert stack.control.policy()[1] == before


async def test_damaged_records_of_every_kind_stop_no_service(stack, fixture, reach):
    beyond_its_steps = Rollout(id="r", capability="erp", state=ROLLOUT_STATE_RUNNING, steps=[10], step=5)
    damaged = [
        *(f"{prefix}default/damaged" for prefix in (keys.INSTANCES, keys.CHECKED, keys.ROLLOUTS)),
        *(f"{prefix}damaged" for prefix in (keys.TOKENS, keys.ROUTERS, keys.LEDGERS, keys.OBSERVERS, keys.PORTS)),
        keys.policy_head("acme"),
        keys.policy_revision("default", 3),
        keys.audit_record("default", 2),
        keys.audit_count("default"),
        keys.LINEAGE,
    ]
    odd = {
        keys.rollout("default", "erp"): beyond_its_steps.SerializeToString(),
        keys.instance("default", "empty"): b"",
        keys.policy_head("beta"): PolicyHead(revision=1, chunks_id="lost", chunks=1).SerializeToString(),
    }
    await store(stack, dict.fromkeys(damaged, GARBAGE) | odd)
    services = [stack.processes[name] for name in ("registry", "governor", "ledger", "observer", "router-1")]
    for process in services:
        await eventually(lambda process=process: "cannot read a record in etcd" in process.log.read_text())
        assert process.pid
    await asyncio.gather(*(process.stop() for process in services))
    await asyncio.gather(*(process.start() for process in services))

    control = stack.control
    assert (await eventually(lambda: reach.call("erp", {"sku": "A"}))).payload == "/stock/A?limit=10"
    assert all(each.agent.name for each in await eventually(control.instances))
    assert [each.capability for each in control.rollouts()] == ["stock"]
    control.apply({"capabilities": {"later": {}}})
    assert 3 not in [each.revision for each in control.policy_history()]
    with pytest.raises(ReachError, match="revision 3 of the policy cannot be read"):
        control.policy(3)
    actions = [each.action for each in control.audit()]
    assert (actions[0], actions[-2:]) == ("policy.apply", ["audit.unreadable", "token.create"])

    # Its approval rules are unknown, so that tenant's calls are refused until its policy is replaced.
    token = fixture["tokens"]["acme"]
    async with stack.client(token) as acme:
        await fails("UNAVAILABLE", acme.call("stock"))
        with Control(stack.registry, token=token) as admin:
            for blind in (admin.policy, lambda: admin.apply({"strict": False})):
                with pytest.raises(ReachError, match="--prune"):
                    blind()
            admin.apply({"capabilities": {}}, prune=True)
        await stack.synced()
        await fails("UNMATCHED", acme.call("stock"))
