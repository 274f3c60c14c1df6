"""A route as one caller may use it, with all worked out that does not change from call to call."""

from typing import Any, NamedTuple

from agentreach.v1.envelope_pb2 import Envelope, Header, Meta
from reach_common.identity.principals import Principal
from reach_common.policy.schema import NO_CHECKS, Checks
from reach_common.wire.events import Kind
from reach_router.limits.governor import Governor
from reach_router.limits.limiter import Limiter
from reach_router.routing.route import Place, Route
from reach_router.routing.subset import Subset


class Scope(NamedTuple):
    """Which of a capability's instances a request will take."""

    agent: str = ""
    labels: frozenset[str] = frozenset()
    labels_select: bool = False
    """The labels choose the capability, so they say nothing of one that it is forwarded to."""


ANY = Scope()


class Rules:
    """What policy says along a route's forwards."""

    def __init__(self, entry: Route) -> None:
        self.way = way = (entry, *entry.forwards)
        self.policies = policies = [each.policy for each in way]
        self.approvals = [(each.capability, each.policy.approval) for each in way if each.policy.approval]
        self.is_person = bool(policies[-1].human or policies[-1].notify)
        self.map_request = [each.map_request for each in policies if each.map_request]
        self.map_reply = [each.map_reply for each in reversed(policies) if each.map_reply]
        self.timeout = next(filter(None, (each.timeout_seconds for each in policies)), None)
        self.fallback = next(filter(None, (each.fallback for each in policies)), None)


class Target:
    """`entry` is the route that was asked for, and `route` the one that serves: they differ by forwards."""

    def __init__(
        self, rules: Rules, caller: Principal, scope: Scope, subset: Subset, governor: Governor, capacity: Limiter
    ) -> None:
        self.rules, self.scope, self.subset = rules, scope, subset
        self.entry, self.route = rules.way[0], rules.way[-1]
        route = self.route
        # The target is out of date once the route has another.
        self.cache = route.cache
        self.policy = route.policy
        self.hashes = bool(route.policy.hash_on)
        self.idempotent = route.idempotent and not rules.is_person
        self.is_served = bool(subset.pools) or rules.is_person
        self.schemas = _schemas(rules, subset)
        self.checks = _checks(rules, caller)
        # The stages that apply, by the request's mode.
        self.stages: dict[str, tuple[Any, ...]] = {}
        kind: Kind = "human" if rules.is_person else subset.endpoints[0].instance.kind if subset.endpoints else "agent"
        self.who = (route.tenant, caller.name, route.capability)
        self.place: Place = ("", "", kind, "", "")
        # A refusal by rate must cost no slot, and the router's own room is held for the shortest time.
        limits = (*_rate_limits("rate", rules, caller, governor), *_concurrency_limits(rules, governor), capacity)
        self.limits = limits if self.is_served else ()
        # Requests for approval have buckets of their own, or a call that needs one would count twice.
        self.approval_limits = _rate_limits("questions", rules, caller, governor) if rules.approvals else ()
        # Serialised messages merge when joined, and this follows the request's.
        header = Header(source_agent=caller.name, tenant=caller.tenant)
        meta = Meta(once=not route.idempotent, reply_is_read=bool(self.checks.after or rules.map_reply))
        self.head = Envelope(header=header, meta=meta).SerializeToString()

    def has_rules_of(self, other: "Target") -> bool:
        """Whether a call that has passed the other's stages would have met the same here."""
        return self._identity() == other._identity()

    def _identity(self) -> object:
        return self.rules.way, self.rules.policies, self.idempotent, self.schemas, self.checks


def _schemas(rules: Rules, subset: Subset) -> tuple[str, ...]:
    if any(each.validate_input for each in rules.policies):
        return subset.schemas
    return subset.enforced_schemas if rules.policies[-1].validate_input is None else ()


def _checks(rules: Rules, caller: Principal) -> Checks:
    """The tenant's own come first on the way in, and last on the way out."""
    common = [] if caller.is_policy else [rules.way[0].common_checks]
    if not (found := [each for each in (*common, *(policy.checks for policy in rules.policies)) if each != NO_CHECKS]):
        return NO_CHECKS
    before = dict.fromkeys(name for each in found for name in each.before)
    return Checks(before=list(before), after=list(dict.fromkeys(name for each in found[::-1] for name in each.after)))


def _concurrency_limits(rules: Rules, governor: Governor) -> list[Limiter]:
    limits = []
    for route in rules.way:
        if limit := route.policy.max_concurrency:
            key, name = f"slots/{route.tenant}/{route.capability}", f"a free slot of {route.capability}"
            route.limits[key] = governor.slots(key, name, limit, route.policy_revision)
            limits.append(route.limits[key])
    return limits


def _rate_limits(kind: str, rules: Rules, caller: Principal, governor: Governor) -> tuple[Limiter, ...]:
    limits = []
    for route in rules.way:
        if rate := route.policy.rate_limit:
            whose = caller.name if rate.per == "caller" else ""
            key, name = f"{kind}/{route.tenant}/{route.capability}/{whose}", f"the rate limit on {route.capability}"
            name = f"{name} for {whose}" if whose else name
            route.limits[key] = governor.quota(key, name, rate, route.policy_revision)
            limits.append(route.limits[key])
    return tuple(limits)
