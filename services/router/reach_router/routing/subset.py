"""The instances of a capability that some callers may use, divided by its split. All those callers share one."""

from collections.abc import Sequence
from functools import cached_property

from agentreach.v1.rollout_pb2 import ROLLOUT_STATE_RUNNING
from reach_common.policy import rollouts
from reach_common.policy.schema import Share
from reach_common.policy.systems import System
from reach_router.limits.cohort import Cohort
from reach_router.limits.governor import Governor
from reach_router.routing.hashing import Rotation, stable_hash
from reach_router.routing.route import Endpoint, Route


class Pool:
    """The instances of one share of a split, or all of them if there is no split."""

    __slots__ = ("endpoints", "homes", "rotation", "seed", "weight")

    def __init__(self, endpoints: Sequence[Endpoint], weight: float = 1, seed: int = 0) -> None:
        self.endpoints = endpoints
        self.weight = weight
        self.seed = seed
        # Where recent hashes belong, since finding that out takes a look at every instance.
        self.homes: dict[int, Endpoint] = {}
        self.rotation = Rotation([endpoint.instance.weight for endpoint in endpoints])


class Subset:
    def __init__(self, route: Route, endpoints: Sequence[Endpoint], agent: str, governor: Governor) -> None:
        """`agent` is the one that the callers have named, if any."""
        self.endpoints = endpoints
        _connect(route, governor)
        versions = {endpoint.instance.version for endpoint in route.endpoints.values()}
        split = route.policy.split if route.rollout is None else rollouts.split(route.rollout, versions)
        shares = [share for share in split if not agent or share.agent in (None, agent)]
        self.pools = _split(endpoints, shares) if shares else [Pool(endpoints)] if endpoints else []
        self.rotation = Rotation([pool.weight for pool in self.pools] or [1])

    @cached_property
    def _pools(self) -> dict[Endpoint, Pool]:
        return {endpoint: pool for pool in self.pools for endpoint in pool.endpoints}

    @cached_property
    def by_seed(self) -> dict[int, Endpoint]:
        return {endpoint.instance.seed: endpoint for endpoint in self._pools}

    @cached_property
    def by_process(self) -> dict[int, Endpoint]:
        return {endpoint.instance.process: endpoint for endpoint in self._pools}

    @cached_property
    def agent_seeds(self) -> list[int]:
        return sorted(map(stable_hash, {endpoint.instance.name for endpoint in self._pools}))

    @cached_property
    def schemas(self) -> tuple[str, ...]:
        return tuple(sorted({endpoint.capability.input_schema_json for endpoint in self._pools} - {""}))

    @cached_property
    def enforced_schemas(self) -> tuple[str, ...]:
        """Those of the systems that say `validate`."""
        return tuple(sorted({each.capability.input_schema_json for each in self._pools if _validates(each)} - {""}))

    def pool_of(self, endpoint: Endpoint) -> Pool | None:
        return self._pools.get(endpoint)

    def has_identity(self, ref: str) -> bool:
        """Whether every instance has credentials of this name, so that the pick cannot matter."""
        return all(auth and ref in auth.named for auth in (each.instance.overrides.auth for each in self._pools))


def _validates(endpoint: Endpoint) -> bool:
    return isinstance(system := endpoint.instance.overrides, System) and system.validate_input


def _connect(route: Route, governor: Governor) -> None:
    """Gives each endpoint its breaker and its side of the rollout, once for each state of the route."""
    if route.cache.setdefault(_connect, marker := object()) is not marker:
        return
    rollout, cohorts = route.rollout, None
    if rollout is not None and rollout.state == ROLLOUT_STATE_RUNNING:
        cohorts = [Cohort(governor.uplink, rollout, is_new=is_new) for is_new in (False, True)]
    for agent, version in {(instance.name, instance.version) for instance in route.endpoints}:
        key = f"{route.tenant}/{route.capability}/{agent}/{version}"
        route.circuits[agent, version] = governor.circuit(key, route.policy.circuit_breaker)
    for instance, endpoint in route.endpoints.items():
        endpoint.circuit = route.circuits[instance.name, instance.version]
        endpoint.cohort = cohorts[instance.version == rollout.version] if cohorts and rollout else None


def _split(endpoints: Sequence[Endpoint], shares: Sequence[Share]) -> list[Pool]:
    """A share with no instance drops out, and the others divide its traffic in proportion."""
    members: dict[tuple[str | None, str], list[Endpoint]] = {(share.agent, share.version): [] for share in shares}
    for endpoint in endpoints:
        own = (endpoint.instance.name, endpoint.instance.version)
        members.get(own if own in members else (None, endpoint.instance.version), []).append(endpoint)
    return [
        Pool(found, share.weight, stable_hash(f"{share.agent or ''}/{share.version}"))
        for share in shares
        if share.weight and (found := members[share.agent, share.version])
    ]
