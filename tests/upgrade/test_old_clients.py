"""Programs on the SDK and the stubs of release 0.1.0, taken from the repository's history, work with this release."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web
from pydantic import BaseModel

from reach_common.store import etcd, keys
from tests.agents import HttpAgent
from tests.waiting import eventually

RELEASE = "e69d635"
HERE = Path(__file__).parent


class Order(BaseModel):
    count: int


@pytest.fixture(scope="module")
def old_sdk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.check_output(["git", "archive", RELEASE, "clients/python"], cwd=HERE.parents[1])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return str(folder / "clients/python")


async def test_old_agents_and_callers_register_serve_call_and_list(stack, agents, reach, http, name, old_sdk, tmp_path):
    async def triple(payload: Order):
        return payload.count * 3

    async def query(request):
        return web.json_response(request.query_string)

    old = stack.process(name, [sys.executable, str(HERE / "old_agent.py"), name], PYTHONPATH=old_sdk)
    await old.start(wait=False)
    await agents.serve(triple, f"{name}-new")
    assert (await eventually(lambda: reach.call(f"{name}.double", {"count": 1}), 60)).payload == 2
    async with HttpAgent(query) as server:
        deep = json.loads('{"not":' * 60 + "{}" + "}" * 60)
        capability = {"id": f"{name}-deep", "input_schema": deep, "options": {"path": "/a"}}
        description = {"name": f"{name}-deep", "endpoint": server.url, "capabilities": [capability]}
        registered = await (await http.post("/v1/agents", json=description)).json()
        store = etcd.Etcd([stack.etcd])
        entries, _ = await store.load(keys.instance("default", ""))
        await store.close()
        (tmp_path / "stored").write_text(" ".join(each.value.hex() for each in entries.values()))
        await stack.synced()
        arguments = [name, f"{name}-new", server.url, str(tmp_path / "stored")]
        command = [sys.executable, str(HERE / "old_caller.py"), *arguments]
        caller = stack.process(f"{name}-caller", command, PYTHONPATH=old_sdk)
        await caller.start(wait=False)
        assert await caller.wait() == 0, caller.log.read_text()
    await asyncio.gather(old.stop(), http.delete(f"/v1/agents/{registered['instance_id']}"))

    seen = json.loads(caller.log.read_text().splitlines()[-1])
    listed, catalog, stored = seen.pop("listed"), seen.pop("catalog"), seen.pop("stored")
    assert seen.pop("sdk").startswith(old_sdk)
    assert seen == {
        "typed": 4,
        "misfit": "INVALID",
        "stream": [0, 1, 2],
        "keyed": [[1, False], [1, True]],
        "task": 6,
        "nested": [8, 12],
        "plain": "n=10",
    }
    new = f"{name}-new"
    assert listed[new]["inputSchema"] == catalog[new] == stored[new]["inputSchema"] == Order.model_json_schema()
    assert catalog[f"{name}.double"]["properties"]["limit"] == {"title": "Limit", "type": "number"}
    assert listed[f"{name}.http"]["options"] == {"query": {"n": 10}}
    assert stored[f"{name}-deep"] == {"id": f"{name}-deep", "idempotent": False, "options": {"path": "/a"}}
