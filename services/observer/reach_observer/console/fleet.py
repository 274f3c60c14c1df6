"""Routes for instances, their health as the routers see it, and capabilities' policy."""

from collections import Counter
from typing import Any

from agentreach.v1.health_pb2 import HealthRequest
from agentreach.v1.health_pb2_grpc import RouterHealthStub
from agentreach.v1.registry_pb2 import DRAIN_REASON_OPERATOR, DrainRequest, ListRequest
from agentreach.v1.registry_pb2_grpc import RegistryStub
from agentreach.wire.listings import listing_entry, to_dict
from reach_common.policy import rollouts
from reach_common.policy.schema import TIERS, CapabilityPolicy
from reach_observer.console.visit import Visit


async def agents(visit: Visit) -> object:
    listing = await visit.ask(RegistryStub, "List", ListRequest())
    systems = {record.instance.instance_id for record in visit.cluster.systems(visit.user.tenant)}
    return [listing_entry(each) | {"is_system": each.instance_id in systems} for each in listing.instances]


async def drain(visit: Visit) -> object:
    request = DrainRequest(instance_id=visit.part("id"), reason=DRAIN_REASON_OPERATOR)
    return to_dict(await visit.ask(RegistryStub, "Drain", request))


async def health(visit: Visit) -> object:
    """Routers differ while they have no governor, and each finds out for itself which instances it can reach."""
    answers = await visit.routers.ask_each(RouterHealthStub, "Health", HealthRequest(), visit.token)
    breakers: dict[tuple[str, str, str], dict[str, Any]] = {}
    for each in (breaker for answer in answers for breaker in answer.open_breakers):
        key = (each.capability, each.agent, each.version)
        breakers.setdefault(key, to_dict(each) | {"routers": 0})["routers"] += 1
    return {
        "routers": len(answers),
        "open_breakers": list(breakers.values()),
        "unreachable": Counter(id for answer in answers for id in answer.unreachable_instances),
    }


async def policy(visit: Visit) -> object:
    """From the watch cache, so that it can be read while the registry is down. These entries hold no secrets."""
    visit.user.require("viewer")
    tenant = visit.user.tenant
    policy = visit.cluster.policy(tenant)
    return {
        "revision": visit.cluster.policy_revisions.get(tenant, 0),
        "defaults": CapabilityPolicy().model_dump(mode="json"),
        "tiers": TIERS,
        "capabilities": [{"id": id, **entry} for id, entry in policy.document().get("capabilities", {}).items()],
        "rollouts": [
            to_dict(each) | {"percentage": rollouts.percentage(each)}
            for (owner, _), each in visit.cluster.rollouts.items()
            if owner == tenant
        ],
    }
