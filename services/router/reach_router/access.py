"""The one check of who may reach whom. Every tier of the matcher, and every forward, goes through it."""

from collections.abc import Iterator

from reach_common.principals import Principal
from reach_router.route import Offer, Route
from reach_router.target import Scope


def may_call(caller: Principal, route: Route) -> bool:
    """An alias grants nothing, and a forward needs the right to each capability on its way."""
    return all(each.is_admitted and caller.may_call(each.capability) for each in (route, *route.forwards))


def narrowed(route: Route, scope: Scope) -> Scope:
    """What the scope asks of the instances that serve the route."""
    return Scope(scope.agent, frozenset() if scope.labels_select and route.forwards else scope.labels)


def wanted_offers(route: Route, scope: Scope) -> Iterator[Offer]:
    serving = route.serving
    if serving.policy.human or serving.policy.notify:
        return iter(())  # No agent may take a person's place by offering the same id.
    labels = narrowed(route, scope).labels
    return (
        each for each in serving.offers.values() if scope.agent in ("", each.instance.name) and labels <= each.labels
    )


def usable_offers(caller: Principal, route: Route, scope: Scope) -> Iterator[Offer]:
    if not may_call(caller, route):
        return iter(())
    return (offer for offer in wanted_offers(route, scope) if caller.is_policy or offer.instance.allows(caller.name))
