"""Says where a call would go, for both doors."""

from agentreach.v1.envelope_pb2 import Envelope
from agentreach.v1.reach_pb2 import RouteResponse
from reach_common.principals import Principal
from reach_router import picker
from reach_router.request import parse
from reach_router.router import Router


async def decide(router: Router, caller: Principal, envelope: Envelope) -> RouteResponse:
    match = await router.matcher.match(caller, parse(envelope.SerializeToString()))
    target = match.target
    if target.rules.is_person:
        channel = target.policy.question.channel if target.policy.question else target.policy.notify
        return RouteResponse(agent=channel or "", capability=target.route.capability, tier=match.tier)
    if not target.is_served:
        raise picker.no_instance(target)
    heaviest = max(target.subset.pools, key=lambda pool: pool.weight)
    agent = min(offer.instance.name for offer in heaviest.offers)
    return RouteResponse(agent=agent, capability=target.route.capability, tier=match.tier, candidates=match.candidates)
