"""What an HTTP caller needs in order to lose nothing: its JSON read as JSON, bytes marked, and a safe resend."""

import json

import pytest

FETCH, FORM, JSON = "text/plain;charset=UTF-8", "application/x-www-form-urlencoded", "application/json"
EVENTS = {"Accept": "text/event-stream"}


async def test_json_is_read_as_json_under_the_labels_that_clients_choose(agents, http, name):
    agent = await agents.http()
    cases = [
        (FETCH, '{"a": "苏州"}', JSON),
        (FETCH, '"a string"', JSON),
        (FETCH, "42", JSON),
        (FETCH, "[INFO] a line of a log", FETCH),
        ("text/plain", '\n [1, {"a": 2}]', JSON),
        ("Text/Plain; charset=ISO-8859-1", '{"a": 1}', JSON),
        ("text/plain; charset=utf-8", "42", "text/plain; charset=utf-8"),
        ("text/plain", "{a template}", "text/plain"),
        ("text/plain; format=fixed", '{"a": 1}', "text/plain; format=fixed"),
        ("text/json", "42", JSON),
        (f"{FORM}; charset=UTF-8", '{"q": "a=b"}', JSON),
        (FORM, "q=1&r=2", FORM),
        ("application/octet-stream", '{"a": 1}', "application/octet-stream"),
    ]
    for label, body, _ in cases:
        await http.post(f"/v1/call/{name}", data=body.encode(), headers={"Content-Type": label})
    assert [(hit.body.decode(), hit.headers["Content-Type"]) for hit in agent.hits] == [case[1:] for case in cases]


async def test_an_untyped_handler_gets_the_value_that_fetch_sent(agents, http, name):
    await agents.serve(lambda payload: payload["sku"])

    async def answer(body):
        return await (await http.post(f"/v1/call/{name}", data=body, headers={"Content-Type": FETCH})).json()

    assert await answer(b'{"sku": "A-1"}') == await answer(b'\xef\xbb\xbf{"sku": "A-1"}') == "A-1"
    assert "not valid JSON" in (await answer(b"{sku: 'A-1'}"))["error"]["message"]


async def test_bytes_are_told_from_json_that_looks_like_them(agents, http, name):
    lookalike = {"base64": "/w==", "content_type": "application/octet-stream"}

    async def chunks(is_bytes):
        yield b"\xff" if is_bytes else lookalike

    await agents.serve(chunks)
    for is_bytes in (True, False):
        whole = await http.post(f"/v1/call/{name}", json=is_bytes)
        assert (await whole.json(), "Reach-Base64" in whole.headers) == ([lookalike], is_bytes)
        events = await (await http.post(f"/v1/call/{name}", json=is_bytes, headers=EVENTS)).text()
        assert events.startswith("type: application/octet-stream\nevent: chunk\n" if is_bytes else "event: chunk\n")
        assert json.loads(events.rpartition("data: ")[2])["streamed"]


@pytest.mark.parametrize(
    ("idempotent", "fields", "status"), [(False, {}, 502), (True, {}, 200), (False, {"idempotency_key": "k"}, 200)]
)
async def test_a_resent_call_runs_only_if_that_is_safe(agents, http, name, idempotent, fields, status):
    agent = await agents.http(idempotent=idempotent)
    response = await http.post("/v1/send", json={"capability": name, "resent": True} | fields)
    assert (response.status, len(agent.hits)) == (status, status == 200)
    assert status == 200 or (await response.json())["error"]["code"] == "OUTCOME_UNKNOWN"


async def test_an_http_agent_learns_and_passes_on_that_its_deadline_extends(agents, http, name):
    agent = await agents.http()
    passed_on = {"Reach-Timeout": "40", "Reach-Timeout-Extends": "true"}
    for headers in ({}, {"Reach-Timeout": "40"}, passed_on):
        await http.post(f"/v1/call/{name}", json=1, headers=headers)
    for fields in ({}, {"timeout": 5}):
        await http.post("/v1/send", json={"capability": name} | fields, headers=passed_on)
    assert ["Reach-Timeout-Extends" in hit.headers for hit in agent.hits] == [True, False, True, True, False]


async def test_the_catalog_lists_what_the_token_may_call(stack, agents, http, name):
    schema = {"type": "object", "properties": {"z": {"maximum": 2**64}, "a": {}}}
    capabilities = [{"id": f"{name}.read", "description": "Reads", "input_schema": schema}, {"id": f"{name}.write"}]
    described = {"name": name, "version": "v2", "endpoint": (await agents.http()).url, "capabilities": capabilities}
    instance = (await (await http.post("/v1/agents", json=described)).json())["instance_id"]
    token = await stack.create_token("reader", call=[f"{name}.read"])
    await stack.synced()

    listed = await (await http.get("/v1/capabilities", headers={"Authorization": f"Bearer {token}"})).json()
    offered_by = {"name": name, "version": "v2", "description": "", "protocol": "http+json"}
    assert listed["capabilities"] == [
        capabilities[0] | {"examples": [], "labels": [], "idempotent": False, "agents": [offered_by]}
    ]
    one = await (await http.get("/v1/capabilities", params={"capability": f"{name}.write"})).json()
    assert [each["id"] for each in one["capabilities"]] == [f"{name}.write"]
    assert (await http.get("/v1/capabilities", params={"agnet": name})).status == 400
    await http.delete(f"/v1/agents/{instance}")
