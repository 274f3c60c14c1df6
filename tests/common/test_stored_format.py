"""format-1.json holds etcd's records, in hex, as a registry wrote them. Every release must open them."""

import json
from pathlib import Path

import pytest

from agentreach.testing import Stack
from reach_common.policy import schema
from reach_common.store import etcd
from tests.etcd_ahead import start_etcd

RECORDS = json.loads(Path(__file__).with_name("format-1.json").read_text())


async def test_services_start_on_records_of_format_1():
    stack = Stack(governors=0, settings={"admin_token": "token-of-the-stored-format-fixture"})
    await start_etcd(stack)
    store = etcd.Etcd([stack.etcd])
    await store.commit(*(etcd.put(key, bytes.fromhex(value)) for key, value in RECORDS.items()))
    await store.close()

    async with stack, stack.client() as reach:
        [token], [instance], (revision, document) = (
            stack.control.tokens(),
            stack.control.instances(),
            stack.control.policy(),
        )
        assert (token.principal.name, token.principal.roles) == ("admin", ["admin"])
        agent = instance.agent
        assert (agent.version, agent.weight, agent.max_concurrency, agent.allowed_callers) == (
            "v2",
            3,
            4,
            ["shop-*", "admin"],
        )
        entry = document["capabilities"]["check-inventory"]
        assert (revision, entry["description"], entry["retry_on"]) == (1, "库存", [503, "timeout"])
        assert (await reach.route("check-inventory")).agent == "inventory"
        assert stack.control.apply({"capabilities": {"new": {}}}).revision == 2
        assert stack.control.policy()[1]["capabilities"]["check-inventory"] == entry


def test_a_policy_of_a_later_format_is_refused_by_name():
    with pytest.raises(ValueError, match="format 99"):
        schema.from_stored(b'{"format": 99, "policy": {}}')
