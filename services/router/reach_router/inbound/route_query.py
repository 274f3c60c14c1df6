"""Says what a caller may call and where a call would go, without making one."""

from agentreach.v1.agent_pb2 import AgentDesc, Capability
from agentreach.v1.envelope_pb2 import Envelope
from agentreach.v1.reach_pb2 import CatalogEntry, CatalogRequest, CatalogResponse, RouteResponse
from reach_common.identity.principals import Principal
from reach_router.request import parse
from reach_router.router import Router
from reach_router.routing import access, picker
from reach_router.routing.catalog import Catalog
from reach_router.routing.route import Route
from reach_router.routing.target import Scope


async def decide(router: Router, caller: Principal, envelope: Envelope) -> RouteResponse:
    """Where a call would go."""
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


def list_catalog(catalog: Catalog, caller: Principal, request: CatalogRequest) -> CatalogResponse:
    if request.capability:
        ids = {request.capability}
    else:
        ids = catalog.agents.get(request.agent, set()) if request.agent else set(catalog.routes)
    routes = filter(None, map(catalog.routes.get, sorted(ids)))
    return CatalogResponse(entries=filter(None, (_entry(caller, route, Scope(request.agent)) for route in routes)))


def _entry(caller: Principal, route: Route, scope: Scope) -> CatalogEntry | None:
    way = (route, *route.forwards)
    serving, policy = way[-1], route.policy
    endpoints = sorted(access.usable_endpoints(caller, route, scope), key=lambda endpoint: endpoint.instance.id)
    by_person = (serving.policy.human or serving.policy.notify) and not scope.agent
    if not (endpoints or (by_person and access.may_call(caller, route))):
        return None
    capability = Capability(
        id=route.capability,
        description=policy.description or next((each.description for each in endpoints if each.description), ""),
        examples=policy.examples or next((each.examples for each in endpoints if each.examples), ()),
        labels=sorted({label for each in endpoints for label in each.labels}),
        idempotent=bool(endpoints) and serving.idempotent,
    )
    # A mapped request has another shape than the one that the agent describes.
    if endpoints and not any(each.policy.map_request for each in way):
        capability.input_schema_json = endpoints[0].capability.input_schema_json
        capability.input_schema.CopyFrom(endpoints[0].capability.input_schema)
    if endpoints and not any(each.policy.map_reply for each in way):
        capability.output_schema_json = endpoints[0].capability.output_schema_json
    agents = {
        (each.name, each.version, each.description, each.protocol) for each in (o.instance.agent for o in endpoints)
    }
    described = (AgentDesc(name=n, version=v, description=d, protocol=p) for n, v, d, p in sorted(agents))
    return CatalogEntry(capability=capability, agents=described)
