"""The one check of who may reach whom. Every tier of the matcher, and every forward, goes through it."""

from collections.abc import Iterator

from reach_common.identity.principals import Principal
from reach_router.routing.route import Endpoint, Route
from reach_router.routing.target import Scope


def may_call(caller: Principal, route: Route) -> bool:
    """An alias grants nothing, and a forward needs the right to each capability on its way."""
    return all(each.is_admitted and caller.may_call(each.capability) for each in (route, *route.forwards))


def narrowed(route: Route, scope: Scope) -> Scope:
    """What the scope asks of the instances that serve the route."""
    return Scope(scope.agent, frozenset() if scope.labels_select and route.forwards else scope.labels)


def wanted_endpoints(route: Route, scope: Scope) -> Iterator[Endpoint]:
    serving = route.serving
    if serving.policy.human or serving.policy.notify:
        return iter(())  # No agent may take a person's place by offering the same id.
    labels = narrowed(route, scope).labels
    return (
        each for each in serving.endpoints.values() if scope.agent in ("", each.instance.name) and labels <= each.labels
    )


def usable_endpoints(caller: Principal, route: Route, scope: Scope) -> Iterator[Endpoint]:
    if not may_call(caller, route):
        return iter(())
    return (
        endpoint
        for endpoint in wanted_endpoints(route, scope)
        if caller.is_policy or endpoint.instance.allows(caller.name)
    )
