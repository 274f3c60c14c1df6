"""docs/openapi.yaml lists the router's routes, and real responses fit it."""

import copy
import json
import re
from pathlib import Path
from unittest.mock import Mock

import aiohttp
import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import OpenAPIV31SpecValidator
from ruamel.yaml import YAML

from agentreach import InputRequired, Rejected, errors
from agentreach.client.options import CallOptions
from agentreach.testing import Stack
from agentreach.v1.agent_pb2 import AgentDesc, Capability
from reach_common.runtime.service import Service
from reach_router.__main__ import http_routes
from reach_router.inbound.http.api import HttpApi
from tests.agents import HttpAgent
from tests.waiting import eventually

SPEC = YAML(typ="safe").load(Path(__file__).parents[2] / "docs/openapi.yaml")
OPERATIONS = {(method.upper(), path): each for path, item in SPEC["paths"].items() for method, each in item.items()}
SCHEMAS = SPEC["components"]["schemas"]


def resolved(node):
    """References are written out. Objects are closed, so that a field which the file lacks is noticed."""
    if isinstance(node, list):
        return [resolved(each) for each in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        _, _, kind, name = node["$ref"].split("/")
        return resolved(SPEC["components"][kind][name])
    whole = {key: resolved(value) for key, value in node.items()}
    for base in whole.pop("allOf", ()):
        whole |= {"properties": base["properties"] | whole["properties"]}
        whole |= {"required": base.get("required", []) + whole.get("required", [])}
    return whole | {"additionalProperties": False} if "properties" in whole else whole


def check(schema, document):
    Draft202012Validator(resolved(schema)).validate(document)


class Api:
    """Checks each exchange, and remembers which operations have succeeded."""

    def __init__(self, session, token):
        self._session, self._token, self.succeeded = session, token, set()

    async def __call__(self, route, status=200, body=None, *, bearer=None, headers=(), query=None, **parts):
        method, path = route.split()
        operation = resolved(OPERATIONS[method, path])
        assert {*(query or ()), *parts} <= {each["name"] for each in operation.get("parameters", ())}
        sent = {"Authorization": f"Bearer {bearer or self._token}", **dict(headers)}
        async with self._session.request(method, path.format(**parts), json=body, params=query, headers=sent) as got:
            text = await got.text()
        assert got.status == status, text
        if status < 300:
            self.succeeded.add((method, path))
            if body is not None:
                check(operation["requestBody"]["content"]["application/json"]["schema"], body)
        promised = operation["responses"].get(str(status)) or operation["responses"][f"{status // 100}XX"]
        named = promised.get("headers", {})
        assert {name for name, header in named.items() if header.get("required")} <= set(got.headers)
        assert status > 200 or {name for name in got.headers if name.startswith("Reach-")} <= set(named)
        document = json.loads(text) if got.content_type == "application/json" else text
        check(promised["content"][got.content_type]["schema"], document)
        return document


def test_it_is_valid():
    OpenAPIV31SpecValidator(copy.deepcopy(SPEC)).validate()


def test_it_lists_exactly_the_routers_routes():
    router, process = Mock(public_url=""), Mock(health_routes=lambda: Service.health_routes(Mock()))
    routes = http_routes(process, router, HttpApi(router, Mock(), "secret", Mock()))
    # The one for any method says that there is no such route.
    assert {(each.method, re.sub(r":.*}", "}", each.path)) for each in routes if each.method != "*"} == set(OPERATIONS)


def test_it_has_every_code_and_every_field_of_a_request():
    def fields(name):
        return set(SCHEMAS[name]["properties"])

    assert set(SCHEMAS["Code"]["enum"]) == set(errors._STATUSES)
    options = set(CallOptions.__annotations__) - {"on_progress", "content_type"}
    assert fields("Call") == {"capability", "payload", "resent", *options}
    assert fields("AgentDescription") == set(AgentDesc.DESCRIPTOR.fields_by_name) - {"auth"}
    assert fields("Capability") == {name.removesuffix("_json") for name in Capability.DESCRIPTOR.fields_by_name}


@pytest.fixture(scope="module")
async def stack():
    async with Stack(observers=1) as running:
        yield running


async def test_real_responses_fit(stack):
    agent = stack.agent("clerk", drain_seconds=0.1)

    @agent.capability("work")
    async def work(payload):
        if failure := {"crash": RuntimeError(), "no": Rejected("no", {"why": 1}), "ask": InputRequired("?")}.get(
            payload
        ):
            raise failure
        return payload

    gated = {"forward_to": "work", "approval": {}}
    await stack.apply({"capabilities": {"gated": gated, "absent": {}, "spare": {"fallback": {"message": "later"}}}})
    async with agent, HttpAgent("hold") as slow, aiohttp.ClientSession(stack.http[0]) as session:
        api = Api(session, stack.token)
        await calls(api)
        await tasks(api)
        await approvals(api, await stack.create_token("ada", roles=["approver"]))
        await instances_and_events(api, slow)
        await api("GET /healthz")
        await api("GET /readyz")
        for (method, path), operation in OPERATIONS.items():
            if "security" not in operation:
                await api(f"{method} {path}", 401, bearer="wrong", **dict.fromkeys(re.findall(r"{(\w+)}", path), "a"))
    # Only a browser can post the page's forms.
    assert api.succeeded == set(OPERATIONS) - {("POST", "/approve/{link}")}


async def calls(api):
    call = "POST /v1/call/{capability}"
    for _ in range(2):
        assert await api(call, 200, "hello", capability="work", headers={"Idempotency-Key": "k"}) == "hello"
    await api(call, 409, "other", capability="work", headers={"Idempotency-Key": "k"})
    events = await api("POST /v1/send", 200, {"capability": "work", "states": True, "accept": "text/event-stream"})
    for name, schema in (("progress", "Progress"), ("done", "Done")):
        check(SCHEMAS[schema], json.loads(re.search(f"event: {name}\ndata: (.*)", events)[1]))
    check(SCHEMAS["Question"], await api(call, 200, "ask", capability="work"))
    check(SCHEMAS["Fallback"], await api(call, 200, 1, capability="spare"))
    for status, capability, payload in (
        (422, "work", "no"),
        (502, "work", "crash"),
        (404, "wrok", 1),
        (503, "absent", 1),
    ):
        await api(call, status, payload, capability=capability)
    await api("POST /v1/send", 200, {"agent": "clerk", "payload": "a", "priority": "high", "timeout": 30})
    await api("POST /v1/send", 400, {"capabilty": "work"})
    assert (await api("POST /v1/route", 200, {"capability": "work"}))["candidates"]
    assert (await api("GET /v1/capabilities", query={"agent": "clerk"}))["capabilities"]


async def tasks(api):
    async def submit(**call):
        return (await api("POST /v1/tasks", 202, call))["task_id"]

    failed = await submit(capability="work", payload="crash")
    assert (await api("GET /v1/tasks/{id}", id=failed, query={"wait": 60}))["error"]
    await api("GET /v1/tasks/{id}/events", id=failed)
    await api("POST /v1/tasks/{id}/replay", 200, {"force": True}, id=failed)
    await api("POST /v1/tasks/{id}/assign", 200, {"capability": "work"}, id=await submit(labels=["odd"], payload="a"))
    await api("DELETE /v1/tasks/{id}", id=await submit(capability="absent"))
    assert (await api("GET /v1/tasks", query={"limit": 10}))["tasks"]
    await api("GET /v1/tasks/{id}", 404, id="0" * 32)
    await api("GET /v1/signing-secret")


async def approvals(api, approver):
    task = (await api("POST /v1/send", 202, {"capability": "gated", "payload": "a"}))["task_id"]
    (request,) = (await api("GET /v1/approvals"))["approvals"]
    await api("GET /approve/{link}", link=request["token"])
    await api("POST /approve/{link}", 403, link=request["token"])
    decide = {"body": {"decision": "approve", "comment": "fine"}, "token": request["token"]}
    await api("POST /v1/approvals/{token}", 403, **decide)
    for status in (200, 410):
        await api("POST /v1/approvals/{token}", status, **decide, bearer=approver)
    assert (await api("GET /v1/approvals/{token}", token=request["token"]))["receipt"]
    assert (await api("GET /v1/tasks/{id}", id=task, query={"wait": 60}))["receipts"]


async def instances_and_events(api, slow):
    async def listed(route, key, **options):
        async def items():
            return (await api(route, **options))[key]

        return await eventually(items)

    description = {"name": "slow", "endpoint": slow.url, "timeout_seconds": 120, "capabilities": [{"id": "wait"}]}
    id = (await api("POST /v1/agents", 200, description))["instance_id"]
    await api("POST /v1/agents/{id}/heartbeat", id=id)
    await listed("GET /v1/agents", "agents")
    await api("POST /v1/tasks", 202, {"capability": "wait"})
    await listed("GET /v1/calls", "calls")
    slow.release.set()
    await listed("GET /v1/traffic", "flows")
    event, *_ = await listed("GET /v1/events", "calls", query={"failed": "true"})
    await listed("GET /v1/traces/{id}", "hops", id=event["trace_id"])
    await api("POST /v1/agents/{id}/drain", id=id)
    await api("DELETE /v1/agents/{id}/drain", id=id)
    await api("DELETE /v1/agents/{id}", id=id)
    await api("POST /v1/agents/{id}/heartbeat", 404, id=id)
