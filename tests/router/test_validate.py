"""With `validate`, a payload that does not fit the input_schema reaches no agent."""

import pytest

from tests.agents import HttpAgent
from tests.waiting import fails

SCHEMA = {
    "type": "object",
    "properties": {"amount": {"maximum": 500}, "lines": {"items": {"$ref": "#/$defs/line"}}},
    "$defs": {"line": {"required": ["sku"], "properties": {"sku": {"type": "string"}}}},
}


@pytest.fixture
async def system(stack, name):
    async with HttpAgent() as server:

        async def apply(schema, **capabilities):
            entry = {"name": name, "endpoint": server.url, "capabilities": [{"id": name, "input_schema": schema}]}
            await stack.apply({"systems": [entry], "capabilities": {name: {"validate": True}, **capabilities}})
            return server

        yield apply


@pytest.mark.parametrize(
    ("payload", "naming"),
    [
        (b'{"lines": [{"sku": "A"}, {"sku": 7}]}', "lines.1.sku"),
        (b'{"lines": [{}]}', 'lines.0: "sku" is a required property'),
        (b'{"amount": 500.00000000000000001}', "amount"),
        (b"[]", "payload"),
        (b"{", "not valid JSON"),
    ],
)
async def test_a_misfit_names_its_field(system, reach, name, payload, naming):
    server = await system(SCHEMA)
    for send in (reach.call, reach.submit):
        await fails("INVALID", send(name, payload, content_type="application/json"), naming)
    await fails("INVALID", reach.call(name, b"{}"), "takes JSON")
    assert not server.hits
    assert (await reach.call(name, {"amount": 500, "lines": [{"sku": "A"}]})).payload["amount"] == 500


@pytest.mark.parametrize("nothing", [b"", b"null"])
async def test_no_payload_counts_as_an_empty_object(system, reach, name, nothing):
    server = await system(SCHEMA | {"required": ["amount"]})
    await fails("INVALID", reach.call(name, nothing, content_type="application/json"), '"amount" is a required')
    await system(SCHEMA)
    await reach.call(name, nothing, content_type="application/json")
    assert [hit.body for hit in server.hits] == [b"{}"]


async def test_the_mapped_payload_is_what_must_fit(system, reach, name):
    await system(SCHEMA, **{f"{name}-pay": {"forward_to": name, "map_request": "{amount: total}"}})
    assert (await reach.call(f"{name}-pay", {"total": 5})).payload == {"amount": 5}
    await fails("INVALID", reach.call(f"{name}-pay", {"total": 501}), "amount")


async def test_a_remote_reference_is_never_fetched(system, reach, name, tmp_path):
    (tmp_path / "any.json").write_text("{}")
    async with HttpAgent() as elsewhere:
        for reference in (f"{elsewhere.url}/health", (tmp_path / "any.json").as_uri()):
            server = await system({"$ref": reference})
            await fails("UNAVAILABLE", reach.call(name, {}), "Retrieval is disabled")
    assert not server.hits


async def test_a_payload_must_fit_each_version_that_has_weight(agents, policy, reach, name):
    async def whole(payload: int):
        return payload

    async def any_number(payload: float):
        return payload

    await agents.serve(any_number, version="v1")
    await agents.serve(whole, version="v2")
    await policy(validate=True)
    for _ in range(4):
        await fails("INVALID", reach.call(name, 1.5), "integer")
    await policy(validate=True, split=[{"version": "v1", "weight": 1}])
    assert (await reach.call(name, 1.5)).payload == 1.5
