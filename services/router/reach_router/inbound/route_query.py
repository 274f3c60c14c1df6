"""Says where a call would go, for both APIs."""

from agentreach.v1.envelope_pb2 import Envelope
from agentreach.v1.reach_pb2 import RouteResponse
from reach_common.identity.principals import Principal
from reach_router.request import parse
from reach_router.router import Router
from reach_router.routing import picker


async def decide(router: Router, caller: Principal, envelope: Envelope) -> RouteResponse:
    match = await router.matcher.match(caller, parse(envelope.SerializeToString()))
    target = match.target
    if target.rules.is_person:
        channel = target.policy.human_rule.channel if target.policy.human_rule else target.policy.notify
        return RouteResponse(agent=channel or "", capability=target.route.capability, tier=match.tier)
    if not target.is_served:
        raise picker.no_instance(target)
    heaviest = max(target.subset.pools, key=lambda pool: pool.weight)
    agent = min(endpoint.instance.name for endpoint in heaviest.endpoints)
    return RouteResponse(agent=agent, capability=target.route.capability, tier=match.tier, candidates=match.candidates)
