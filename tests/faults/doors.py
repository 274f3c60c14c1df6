"""Knocks at each door of the suite's own processes, with no token and with a wrong one."""

from collections.abc import Mapping, Sequence
from typing import Any

import aiohttp

from agentreach.transport import dial
from agentreach.transport.framing import DELIVER, SEND
from agentreach.v1 import admin_pb2, governor_pb2, ledger_pb2, registry_pb2, tasks_pb2
from tests.faults.history import role

_SERVICES = {
    "registry": [*registry_pb2.DESCRIPTOR.services_by_name.values(), *admin_pb2.DESCRIPTOR.services_by_name.values()],
    "governor": [*governor_pb2.DESCRIPTOR.services_by_name.values()],
    "ledger": [*ledger_pb2.DESCRIPTOR.services_by_name.values(), *tasks_pb2.DESCRIPTOR.services_by_name.values()],
    "router": [*tasks_pb2.DESCRIPTOR.services_by_name.values()],
}
_METHODS = {"sdk": [DELIVER]} | {
    kind: [f"/{service.full_name}/{method.name}" for service in services for method in service.methods]
    for kind, services in _SERVICES.items()
}
_METHODS["router"] += [SEND, "/agentreach.v1.Reach/Route"]
_ROUTES = (
    "POST /v1/call/any", "POST /v1/send", "POST /v1/route", "GET /v1/agents", "POST /v1/agents",
    "POST /v1/agents/any/heartbeat", "POST /v1/agents/any/drain", "DELETE /v1/agents/any",
    "POST /v1/tasks", "GET /v1/tasks", "GET /v1/tasks/any", "DELETE /v1/tasks/any", "GET /v1/tasks/any/events",
    "POST /v1/tasks/any/assign", "POST /v1/tasks/any/replay", "GET /v1/approvals", "GET /v1/approvals/any",
    "POST /v1/approvals/any", "GET /v1/signing-secret",
)  # fmt: skip
# Registry.Status refuses with this code, so that a router goes on to a replica that knows it.
_STRANGER = "UNAVAILABLE: only a router that this registry knows may ask"
_CREDENTIALS = {"no token": (), "a wrong token": dial.bearer("reach_wrong")}


async def knock(addresses: Mapping[str, str], urls: Sequence[str]) -> dict[str, str]:
    """The code that each door answered. `addresses` are by process name."""
    answers = {}
    for shown, metadata in _CREDENTIALS.items():
        for name, address in addresses.items():
            for method in _METHODS.get(role(name), ()):
                async with dial.channel(address) as channel:
                    stub: Any = channel.unary_stream(method)
                    rpc = stub(b"", metadata=metadata, timeout=20)
                    code = "UNAUTHENTICATED" if await rpc.details() == _STRANGER else (await rpc.code()).name
                    answers[f"{method} of {name}, given {shown},"] = code
        async with aiohttp.ClientSession(headers=dict(metadata)) as session:
            for url in urls:
                for route in _ROUTES:
                    verb, path = route.split()
                    async with session.request(verb, url + path, json={}) as response:
                        answer = "OK" if response.ok else (await response.json())["error"]["code"]
                        answers[f"{route} at {url}, given {shown},"] = answer
    return answers
