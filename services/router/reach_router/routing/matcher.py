"""Finds the capability that a request means: by name, by exact labels, by more labels, and then by meaning."""

from collections.abc import Iterable
from dataclasses import dataclass

from agentreach.errors import ReachError
from agentreach.v1.envelope_pb2 import Candidate
from reach_common import names
from reach_common.identity.principals import Principal
from reach_common.store.cluster_state import ClusterState
from reach_router.limits.governor import Governor
from reach_router.limits.limiter import Limiter
from reach_router.request import Request
from reach_router.routing import access, ranking
from reach_router.routing.catalog import Catalog
from reach_router.routing.route import Route
from reach_router.routing.similarity import Similarity
from reach_router.routing.subset import Subset
from reach_router.routing.table import RoutingTable
from reach_router.routing.target import ANY, Rules, Scope, Target

_MAX_TARGETS_PER_ROUTE = 4096
_MAX_REMEMBERED = 16384


@dataclass(frozen=True, slots=True)
class Match:
    target: Target
    tier: str
    candidates: list[Candidate]


class Matcher:
    def __init__(
        self, table: RoutingTable, cluster: ClusterState, similarity: Similarity, governor: Governor, capacity: Limiter
    ) -> None:
        self._table = table
        self._cluster = cluster
        self._similarity = similarity
        self._governor = governor
        self._capacity = capacity

    def match_now(self, caller: Principal, request: Request) -> Target | None:
        """The target if it is plain. Otherwise `match` must be awaited."""
        catalog = self._table.catalogs.get(caller.tenant)
        if catalog is None or caller.revoked or self._cluster.unreadable:
            catalog = self._catalog(caller)
        if request.capability:
            if (route := catalog.find(request.capability)) is None:
                return None
            if not (request.agent or request.labels):
                return route.cache.get(caller) or self.target(caller, route, ANY)
        key = (caller, request.capability, request.agent, request.labels)
        if (target := catalog.targets.get(key)) is not None and target.cache is target.route.cache:
            return target
        try:
            tier, routes, scope = self._candidates(caller, catalog, request)
        except ReachError:
            return None
        if tier == "semantic" or len(routes) > 1:
            return None
        if len(catalog.targets) >= _MAX_REMEMBERED:
            catalog.targets.clear()
        target = catalog.targets[key] = self.target(caller, routes[0], scope)
        return target

    async def match(self, caller: Principal, request: Request) -> Match:
        """An agent that has just registered may not have reached the watch yet, so a miss gets a second look."""
        etcd_cache = self._cluster.etcd_cache
        revision = etcd_cache.revision
        try:
            found = await self._match(caller, request)
            if found.target.is_served:
                return found
            await etcd_cache.catch_up()
            if etcd_cache.revision == revision:
                return found
        except ReachError as error:
            if error.code != "UNMATCHED":
                raise
            await etcd_cache.catch_up()
            if etcd_cache.revision == revision:
                raise
        return await self._match(caller, request)

    def target(self, caller: Principal, route: Route, scope: Scope) -> Target:
        # It is kept by the route that serves it, which is the one that sees its instances change.
        serving, scope = route.serving, access.narrowed(route, scope)
        key, cache = caller if scope == ANY and serving is route else (caller, route, scope), serving.cache
        if (target := cache.get(key)) is None:
            if not access.may_call(caller, route):
                raise _forbidden(caller, route.capability)
            if len(cache) >= _MAX_TARGETS_PER_ROUTE:
                cache.clear()
            subset = self._subset(caller, route, scope)
            if not subset.endpoints and any(access.wanted_endpoints(route, scope)):
                raise _forbidden(caller, route.capability)
            rules = cache[route] = cache.get(route) or Rules(route)
            target = cache[key] = Target(rules, caller, scope, subset, self._governor, self._capacity)
        return target

    def renew(self, caller: Principal, earlier: Target) -> Target | None:
        """The same target as it is now, or None if its name has come to mean something else."""
        entry = earlier.entry
        return (
            self.target(caller, entry, earlier.scope) if self._catalog(caller).find(entry.capability) is entry else None
        )

    def _subset(self, caller: Principal, route: Route, scope: Scope) -> Subset:
        """Callers whom the same instances admit share one, so that a change costs the same for any number of them."""
        serving = route.serving
        cache = serving.cache
        if (lists := cache.get("allowed_callers")) is None:
            by_list = {tuple(instance.agent.allowed_callers): instance.allows for instance in serving.endpoints}
            lists = cache["allowed_callers"] = list(by_list.values())
        key = (scope, *(caller.is_policy or bool(allows(caller.name)) for allows in lists))
        if (subset := cache.get(key)) is None:
            endpoints = list(access.usable_endpoints(caller, route, scope))
            subset = cache[key] = Subset(serving, endpoints, scope.agent, self._governor)
        return subset

    def _catalog(self, caller: Principal) -> Catalog:
        if caller.revoked:
            raise caller.refusal()
        if caller.tenant in self._cluster.unreadable:
            raise ReachError("UNAVAILABLE", "this router cannot read the tenant's policy")
        return self._table.catalog(caller.tenant)

    async def _match(self, caller: Principal, request: Request) -> Match:
        catalog = self._catalog(caller)
        tier, routes, scope = self._candidates(caller, catalog, request)
        shortlist = ranking.Shortlist(caller, request, scope, tier, routes)
        if tier == "semantic" or len(routes) > 1:
            winner, candidates = await ranking.choose(shortlist, self._similarity, catalog.policy.similarity_threshold)
        else:
            winner, candidates = routes[0], ranking.single_match(shortlist)
        if tier == "exact":
            others = _usable(caller, catalog.labelled_more(request.labels), scope)
            candidates += ranking.outranked(shortlist, (route for route in others if route not in routes))
        return Match(self.target(caller, winner, scope), tier, candidates)

    def _candidates(self, caller: Principal, catalog: Catalog, request: Request) -> tuple[str, list[Route], Scope]:
        """The first tier that has a candidate, its candidates, and which of their instances qualify."""
        agent, labels = request.agent, request.labels
        scope = Scope(agent)
        if request.capability:
            if (route := catalog.find(request.capability)) is not None:
                serving = route.serving
                if agent and access.may_call(caller, route) and serving.capability not in catalog.agents.get(agent, ()):
                    raise ReachError("UNMATCHED", f"no agent named {agent!r:.130} offers {route.capability}")
                return _named(caller, route, Scope(agent, labels))
            if catalog.policy.strict or request.is_pinned or not (labels or request.description):
                raise _unknown_capability(caller, catalog, request.capability)
        own = _routes_of_agent(caller, catalog, scope) if agent else []
        if len(own) == 1 and not request.capability:
            return _named(caller, own[0], Scope(agent, labels))
        if labels:
            labelled = Scope(agent, labels, labels_select=True)
            exact = [
                route
                for route in catalog.labelled(labels)
                if any(
                    route.forwards or each.labels == labels for each in access.usable_endpoints(caller, route, labelled)
                )
            ]
            if exact:
                return "exact", exact, labelled
            if wider := list(_usable(caller, catalog.labelled_more(labels), labelled)):
                return "superset", wider, labelled
        if request.description:
            if (everyone := catalog.reachable.get((caller, agent))) is None:
                offered = (route for route in catalog.routes.values() if route.endpoints)
                everyone = catalog.reachable[caller, agent] = list(_usable(caller, offered, scope))
            return "semantic", everyone, scope
        if labels:
            raise ReachError("UNMATCHED", f"no capability has all of the labels {', '.join(sorted(labels)):.300}")
        if own:
            return "name", own, scope
        raise ReachError("INVALID", "the call has no target: give a capability, an agent, labels or a description")


def _named(caller: Principal, route: Route, scope: Scope) -> tuple[str, list[Route], Scope]:
    """Labels narrow a name. Those that no instance has had are a mistake, and not an outage."""
    serving, labels = route.serving, scope.labels
    is_known = any(labels <= each for each in serving.label_sets) and not (
        serving.policy.human or serving.policy.notify
    )
    if labels and not is_known and access.may_call(caller, route):
        wanted = f"{', '.join(sorted(labels)):.300}"
        raise ReachError("UNMATCHED", f"no agent that offers {route.capability} has the labels {wanted}")
    return "name", [route], scope


def _usable(caller: Principal, routes: Iterable[Route], scope: Scope) -> Iterable[Route]:
    return (route for route in routes if any(access.usable_endpoints(caller, route, scope)))


def _routes_of_agent(caller: Principal, catalog: Catalog, scope: Scope) -> list[Route]:
    """Those that the caller may use; if the agent has no instance, one that it could have used."""
    agent = scope.agent
    if agent not in catalog.agents:
        raise ReachError("UNMATCHED", f"there is no agent named {agent!r:.130}")
    known = [catalog.routes[capability] for capability in sorted(catalog.agents[agent])]
    if any(agent in route.agents for route in known):
        routes = list(_usable(caller, known, scope))
    else:
        routes = [route for route in known if access.may_call(caller, route)][:1]
    if not routes:
        raise _forbidden(caller, agent)
    return routes


def _unknown_capability(caller: Principal, catalog: Catalog, capability: str) -> ReachError:
    # Whether a name exists is itself more than a caller without the right should learn.
    if len(capability) <= 128 and not caller.may_call(capability):
        return _forbidden(caller, capability)

    def is_open_to_caller(name: str) -> bool:
        route = catalog.routes[name]
        if any(access.wanted_endpoints(route, ANY)):
            return any(access.usable_endpoints(caller, route, ANY))
        return access.may_call(caller, route)

    hint = names.did_you_mean(capability, catalog.routes, is_open_to_caller)
    if catalog.policy.strict:
        return ReachError("UNMATCHED", f"{capability!r:.130} is not in the capability dictionary{hint}")
    return ReachError("UNMATCHED", f"no agent offers {capability!r:.130}{hint}")


def _forbidden(caller: Principal, what: str) -> ReachError:
    return ReachError("FORBIDDEN", f"{caller.name} may not call {what}")
