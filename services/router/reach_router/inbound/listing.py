"""Lists what a caller may call."""

from agentreach.v1.agent_pb2 import AgentDesc, Capability
from agentreach.v1.reach_pb2 import CatalogEntry, CatalogRequest, CatalogResponse
from reach_common.identity.principals import Principal
from reach_router.routing import access
from reach_router.routing.catalog import Catalog
from reach_router.routing.route import Route
from reach_router.routing.target import Scope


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
    agents = {
        (each.name, each.version, each.description, each.protocol) for each in (o.instance.agent for o in endpoints)
    }
    described = (AgentDesc(name=n, version=v, description=d, protocol=p) for n, v, d, p in sorted(agents))
    return CatalogEntry(capability=capability, agents=described)
