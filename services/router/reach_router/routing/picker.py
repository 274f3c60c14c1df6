"""Picks the version by the split, then the instance by the strategy. It never waits."""

import json
import random
from collections.abc import Collection, Container, Sequence
from typing import NamedTuple

import jmespath

from agentreach.errors import ReachError
from agentreach.wire import payloads, sessions
from reach_router.limits.affinity import Affinity
from reach_router.payloads.mappings import MISFITS
from reach_router.request import Request
from reach_router.routing.hashing import Rotation, affinity, stable_hash
from reach_router.routing.instance import Instance
from reach_router.routing.route import Endpoint
from reach_router.routing.subset import Pool, Subset
from reach_router.routing.target import Target

# Up to this many instances are all compared; of more, a sample of this size.
_COMPARED = 6
_MAX_HOMES = 4096


class Placement(NamedTuple):
    """What makes a call's instance the same at every router."""

    key: int
    sticky: bool = False
    """A session's. It fixes the version too, and only an instance that cannot be reached is passed over."""
    pinned_to: str = ""


def placement(request: Request, target: Target, payload: bytes) -> Placement | None:
    if request.session:
        return Placement(stable_hash(request.session), True, sessions.instance_of(request.session))
    if not (target.policy.hash_on and payloads.is_json(request.content_type)):
        return None
    try:
        value = jmespath.search(target.policy.hash_on, payloads.decode(payload, request.content_type))
    except MISFITS:
        return None
    return None if value is None else Placement(stable_hash(json.dumps(value, sort_keys=True)))


def pick(target: Target, place: Placement | None, tried: Collection[Instance], now: float) -> Endpoint:
    subset = target.subset
    pools = subset.pools
    if not pools:
        raise no_instance(target)
    pool = pools[0] if len(pools) == 1 else _pick_pool(pools, subset.rotation, place)
    endpoint = pool.endpoints[0] if len(pool.endpoints) == 1 else _pick_in(pool, target.policy.strategy, place)
    instance = endpoint.instance
    if not (instance.down or tried or endpoint.ejected_until or instance.slots or endpoint.circuit.breaker.open):
        return endpoint
    if endpoint.circuit.admits(now) and not any(_drawbacks(endpoint, True, place, tried, now)):
        return endpoint
    return _next_best(target, pool, place, tried, now)


def pick_for_session(
    target: Target, place: Placement, tried: Collection[Instance], homes: Affinity, live: Container[int], now: float
) -> Endpoint:
    """A session keeps its home for as long as that has weight. While the home is away, another stands in.

    A home is a process, and `live` has those of all instances. If it never returns, the stand-in becomes the home.
    """
    subset, owner = target.subset, target.who[:2]
    session = place.key ^ stable_hash(f"tenant {owner[0]}")
    # An agent's capabilities share a session's home, unless that is one that this capability cannot use.
    own_key = session ^ target.route.seed
    home = subset.by_seed.get(stable_hash(place.pinned_to)) if place.pinned_to else None
    for key in () if home else (own_key, *(session ^ seed for seed in subset.agent_seeds)):
        if (process := homes.get(key, now)) is not None and process not in live:
            process = homes.get(session ^ process, now)
        if (home := subset.by_process.get(process or 0)) is not None:
            homes.bind(key, home.instance.process, now, owner)
            break
    if home is not None and not _is_away(home.instance, True, now) and home.circuit.admits(now):
        return home
    endpoint = pick(target, place, tried, now)
    if home is not None:
        key = session ^ home.instance.process
    elif homes.get(key := session ^ stable_hash(endpoint.instance.name), now) in live:
        key = own_key
    homes.bind(key, endpoint.instance.process, now, owner)
    return endpoint


def no_instance(target: Target) -> ReachError:
    scope = target.scope
    what = target.route.capability + (f" on {scope.agent}" if scope.agent else "")
    what += f" with the labels {', '.join(sorted(scope.labels)):.300}" if scope.labels else ""
    if versions := sorted({endpoint.instance.version for endpoint in target.subset.endpoints}):
        message = f"no instance of {what} has a version to which the split gives weight"
        return ReachError("NO_INSTANCE", f"{message}; they have {', '.join(map(repr, versions)):.200}")
    return ReachError("NO_INSTANCE", f"no instance offers {what} now")


def has_other(subset: Subset, tried: Collection[Instance], now: float) -> bool:
    """Whether the call has somewhere else to go."""
    return any(
        not endpoint.instance.down and endpoint.circuit.admits(now)
        for pool in subset.pools
        for endpoint in pool.endpoints
        if endpoint.instance not in tried
    )


def has_healthy_sibling(subset: Subset, endpoint: Endpoint, now: float) -> bool:
    """Whether another instance under the same breaker is serving."""
    return any(
        other.circuit is endpoint.circuit and not other.instance.down and now >= other.ejected_until
        for other in subset.endpoints
        if other is not endpoint and not other.instance.gone
    )


def _is_away(instance: Instance, sticky: bool, now: float) -> bool:
    """A session waits for an attached instance that is only between routers."""
    return instance.down and not (sticky and instance.adapter.may_return(now))


def _drawbacks(
    endpoint: Endpoint, in_pool: bool, place: Placement | None, tried: Collection[Instance], now: float
) -> tuple[bool, ...]:
    """The worst comes first."""
    instance, sticky = endpoint.instance, place is not None and place.sticky
    down = _is_away(instance, sticky, now)
    return (
        down,
        instance in tried and (down or not sticky),
        not sticky and now < endpoint.ejected_until,
        not in_pool,
        place is None and instance.slots is not None and instance.load > 0 and not instance.slots.has_room(),
    )


def _next_best(
    target: Target, pool: Pool, place: Placement | None, tried: Collection[Instance], now: float
) -> Endpoint:
    subset = target.subset
    ranked = {
        endpoint: _drawbacks(endpoint, each is pool, place, tried, now)
        for each in subset.pools
        for endpoint in each.endpoints
        if endpoint.circuit.admits(now)
    }
    if not ranked:
        probe_at = min(endpoint.circuit.breaker.probe_at for each in subset.pools for endpoint in each.endpoints)
        message = f"too many calls to {target.route.capability} have failed; its breaker is open"
        raise ReachError("BREAKER_OPEN", message, retry_after=max(0.001, probe_at - now))
    least = min(ranked.values())
    best = [endpoint for endpoint, drawbacks in ranked.items() if drawbacks == least]
    pools = list(dict.fromkeys(filter(None, map(subset.pool_of, best))))
    if len(pools) > 1:
        pool = _pick_pool(pools, Rotation([each.weight for each in pools]), place)
        best = [endpoint for endpoint in best if subset.pool_of(endpoint) is pool]
    return _pick_in(Pool(best), target.policy.strategy, place)


def _pick_pool(pools: Sequence[Pool], rotation: Rotation, place: Placement | None) -> Pool:
    if place is None or not place.sticky:
        return pools[rotation.next()]
    return max(pools, key=lambda pool: affinity(place.key, pool.seed, pool.weight))


def _pick_in(pool: Pool, strategy: str, place: Placement | None) -> Endpoint:
    endpoints = pool.endpoints
    if place is not None:
        if (key := place.key) not in pool.homes:
            if len(pool.homes) >= _MAX_HOMES:
                pool.homes.clear()
            pool.homes[key] = max(endpoints, key=lambda each: affinity(key, each.instance.seed, each.instance.weight))
        return pool.homes[key]
    if strategy == "weighted_random":
        return endpoints[pool.rotation.draw()]
    best = endpoints[pool.rotation.next()]
    if strategy != "round_robin" and best.instance.load:
        least = best.instance.load / best.instance.weight
        for endpoint in endpoints if len(endpoints) <= _COMPARED else random.choices(endpoints, k=_COMPARED):
            if (load := endpoint.instance.load / endpoint.instance.weight) < least:
                best, least = endpoint, load
    return best
