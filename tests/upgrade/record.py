"""Makes etcd-0.1.0.json, when the Python of that release runs it: `python -m tests.upgrade.record FILE`.

It saves etcd's records, and what the release's own API said of them before the bad ones were added.
"""

import asyncio
import contextlib
import json
import sys
from pathlib import Path

from agentreach.listings import listing_entry, to_dict
from pydantic import BaseModel

from agentreach import ReachError
from agentreach.testing import Stack
from agentreach.v1.agent_pb2 import AgentDesc
from reach_common import etcd, keys
from tests.agents import HttpAgent
from tests.upgrade.recorded import TOKEN, nested

SCHEMA = {"type": "object", "properties": {"sku": {"type": "string"}, "count": {"maximum": 2.5}}, "required": ["sku"]}
OPTIONS = {"path": "/stock/{sku}", "query": {"limit": 10}}


class Order(BaseModel):
    sku: str
    count: int = 1


class Budget(BaseModel):
    limit: float = float("inf")


def register(control, url, name, schema, **fields):
    agent = AgentDesc(name=name, endpoint=url, **fields)
    agent.capabilities.add(id=name, options=OPTIONS).input_schema.update(schema)
    control.register(agent)


def system(url, name, schema):
    return {"name": name, "endpoint": url, "capabilities": [{"id": name, "input_schema": schema, "options": OPTIONS}]}


def good_records(control, url):
    first = control.create_token("shop", call=["stock*"], roles=["viewer"])
    tokens = {"rotated": control.rotate_token(first.id, grace_seconds=0).token}
    tokens["acme"] = control.create_token("admin", tenant="acme", call=["*"], roles=["admin"]).token
    control.revoke_token(control.create_token("gone").id)
    register(control, url, "stock", SCHEMA, version="v1", weight=3, health_check="/health")
    register(control, url, "stock", SCHEMA, version="v2", labels=["region:eu"])
    control.apply({"capabilities": {"stock": {"description": "库存", "fallback": {"payload": {"left": 0.5}}}}})
    control.apply({"systems": [system(url, "erp", SCHEMA)], "capabilities": {"pay": {"approval": {"when": "a > `5`"}}}})
    control.apply({"similarity_threshold": 0.7})
    control.undo_policy()
    control.start_rollout("stock", "v2", steps=[25, 100], step_calls=1000)
    return tokens


def as_shown(control):
    return {
        "instances": [listing_entry(each) for each in control.instances()],
        "tokens": [to_dict(each) for each in control.tokens()],
        "history": [to_dict(each) for each in control.policy_history()],
        "policies": [control.policy(revision)[1] for revision in range(5)],
        "rollouts": [to_dict(each) for each in control.rollouts()],
        "audit": [to_dict(each) for each in control.audit()],
    }


def bad_records(control, url):
    """The last stops the registry."""
    control.apply({"systems": [system(url, "deep-system", nested(20)), system(url, "odd-system", {"required": True})]})
    register(control, url, "endless", Budget.model_json_schema(), health_check="/health")
    register(control, url, "listed", {"type": "object", "properties": []}, health_check="/health")
    register(control, url, "deep", nested(15), health_check="/health")


async def main(path):
    async with Stack(ledgers=0, settings={"admin_token": TOKEN}) as stack, HttpAgent() as server:
        agent = stack.agent("orders")

        @agent.capability("order")
        async def order(payload: Order):
            return payload

        async with agent:
            tokens = await asyncio.to_thread(good_records, stack.control, server.url)
            shown = await asyncio.to_thread(as_shown, stack.control)
            with contextlib.suppress(ReachError):
                await asyncio.to_thread(bad_records, stack.control, server.url)
            store = etcd.Etcd([stack.etcd])
            entries, _ = await store.load("/reach/")
            await store.close()
    # A running service's own records end with its lease.
    own = (keys.ROUTERS, keys.LEDGERS, keys.PORTS, keys.GOVERNOR, keys.GOVERNOR_ELECTION)
    records = {key: entry.value.hex() for key, entry in entries.items() if not key.startswith(own)}
    fixture = {"port": server.port, "tokens": tokens, "shown": shown, "records": records}
    Path(path).write_text(json.dumps(fixture, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
