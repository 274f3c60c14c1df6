"""One tenant's capabilities, indexed by name, by agent and by label. A change touches only what it names."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from reach_common.policy.schema import Policy
from reach_router.routing.instance import Instance
from reach_router.routing.route import DEFAULT_POLICY, Endpoint, Route
from reach_router.routing.target import Target

Labels = frozenset[str]

_REMEMBER_SECONDS = 24 * 3600
_MAX_REMEMBERED = 10_000


class Catalog:
    def __init__(self, tenant: str, on_change: Callable[[Route], None]) -> None:
        self.tenant = tenant
        self.policy = Policy()
        self.routes: dict[str, Route] = {}
        # The capabilities that each agent offers or lately offered.
        self.agents: dict[str, set[str]] = {}
        # What the matcher has worked out from the whole catalog; emptied at any change.
        self.reachable: dict[object, list[Route]] = {}
        self.targets: dict[object, Target] = {}
        self._on_change = on_change
        self._canonical: dict[str, str] = {}
        self._homes: dict[Instance, list[Route]] = {}
        self._exact: defaultdict[Labels, Counter[Route]] = defaultdict(Counter)
        self._sets_with: defaultdict[str, set[Labels]] = defaultdict(set)

    def find(self, name: str) -> Route | None:
        """The route of an id or alias."""
        route = self.routes.get(self._canonical.get(name, name))
        return route if route is not None and route.is_admitted else None

    def labelled(self, labels: Labels) -> Iterable[Route]:
        return self._exact.get(labels, ())

    def labelled_more(self, labels: Labels) -> Iterable[Route]:
        """The routes with an endpoint that has these labels and others."""
        rarest = min((self._sets_with.get(label, set()) for label in labels), key=len)
        return dict.fromkeys(route for each in rarest if each > labels for route in self._exact[each])

    def add(self, instance: Instance) -> None:
        homes = self._homes[instance] = []
        # Where an agent offers both an id and its alias, the id serves.
        for capability in sorted(instance.agent.capabilities, key=lambda each: self._is_alias(each.id)):
            route = self.route(self._canonical.get(capability.id, capability.id))
            if instance not in route.endpoints:
                endpoint = Endpoint(instance, capability)
                route.add(endpoint)
                homes.append(route)
                self.agents.setdefault(instance.name, set()).add(route.capability)
                self._index(route, endpoint, +1)

    def remove(self, instance: Instance) -> None:
        for route in self._homes.pop(instance):
            self._index(route, route.remove(instance), -1)

    def set_policy(self, policy: Policy, revision: int) -> None:
        before, self.policy, self._canonical = self._canonical, policy, policy.canonical
        if moved := {
            name for name in (*before, *self._canonical) if before.get(name, name) != self._canonical.get(name, name)
        }:
            for instance in [
                each for each in self._homes if any(offered.id in moved for offered in each.agent.capabilities)
            ]:
                self.remove(instance)
                self.add(instance)
        for capability in {*policy.capabilities, *self.routes}:
            route = self.route(capability)
            earlier, route.policy_revision = route.policy, revision
            self._configure(route)
            if (earlier.description, earlier.examples) != (route.policy.description, route.policy.examples):
                self._on_change(route)
        self._forget_matches()

    def route(self, capability: str) -> Route:
        if (route := self.routes.get(capability)) is None:
            route = self.routes[capability] = Route(self.tenant, capability)
            self._configure(route)
        return route

    def prune(self, now: float) -> None:
        """Forgets capabilities that have long had neither an instance nor a rule."""
        forwarded_to = {each for route in self.routes.values() for each in route.forwards}
        unused = [
            route
            for route in self.routes.values()
            if not (route.endpoints or route.rollout or route in forwarded_to) and route.policy is DEFAULT_POLICY
        ]
        for rank, route in enumerate(sorted(unused, key=lambda route: -route.emptied_at)):
            if rank >= _MAX_REMEMBERED or now - route.emptied_at > _REMEMBER_SECONDS:
                del self.routes[route.capability]
        for route in self.routes.values():
            route.prune()
        kept = ((name, {each for each in offered if each in self.routes}) for name, offered in self.agents.items())
        self.agents = {name: offered for name, offered in kept if offered}

    def _configure(self, route: Route) -> None:
        listed = self.policy.capabilities.get(route.capability)
        route.set_policy(listed or DEFAULT_POLICY)
        route.common_checks = self.policy.checks_for(route.capability)
        route.is_admitted = listed is not None or not self.policy.strict
        route.forwards = tuple(map(self.route, self.policy.chain(route.capability)[1:]))
        route.invalidate()

    def _forget_matches(self) -> None:
        self.reachable.clear()
        self.targets.clear()

    def _is_alias(self, name: str) -> bool:
        return self._canonical.get(name, name) != name

    def _index(self, route: Route, endpoint: Endpoint, change: int) -> None:
        self._forget_matches()
        self._on_change(route)
        if not (labels := endpoint.labels):
            return
        routes = self._exact[labels]
        routes[route] += change
        if not routes[route]:
            del routes[route]
        for label in labels:
            if routes:
                self._sets_with[label].add(labels)
            else:
                self._sets_with[label].remove(labels)
                if not self._sets_with[label]:
                    del self._sets_with[label]
        if not routes:
            del self._exact[labels]
