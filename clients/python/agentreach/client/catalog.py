"""What a token may call."""

import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agentreach.client.routers import Routers
from agentreach.v1.reach_pb2 import CatalogEntry, CatalogRequest
from agentreach.v1.reach_pb2_grpc import ReachStub
from agentreach.wire import exact_json

_RPC_SECONDS = 10.0


@dataclass(frozen=True, slots=True)
class Capability:
    id: str
    description: str
    examples: list[str]
    labels: list[str]
    idempotent: bool
    input_schema: dict[str, Any] | None
    output_schema: dict[str, Any] | None
    agents: list[str]


async def capabilities(routers: Routers, patterns: Sequence[str]) -> list[Capability]:
    if not all(isinstance(each, str) for each in patterns):
        raise TypeError('give each pattern as an argument of its own, as in ("crm.*", "check-inventory")')
    is_one_name = len(patterns) == 1 and not set("*?[") & set(patterns[0])
    request = CatalogRequest(capability=patterns[0] if is_one_name else "")
    response = await routers.rpc(ReachStub, "Catalog", request, _RPC_SECONDS)
    return [_described(entry) for entry in response.entries if matches(entry.capability.id, patterns or ["*"])]


def matches(capability: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatchcase(capability, pattern) for pattern in patterns)


def _described(entry: CatalogEntry) -> Capability:
    offered = entry.capability
    return Capability(
        offered.id,
        offered.description,
        list(offered.examples),
        list(offered.labels),
        offered.idempotent,
        exact_json.loads(offered.input_schema_json or "null"),
        exact_json.loads(offered.output_schema_json or "null"),
        sorted({agent.name for agent in entry.agents}),
    )
