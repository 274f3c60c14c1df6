"""The instances of a capability that some callers may use, divided by its split. All those callers share one."""

from collections.abc import Sequence
from functools import cached_property

from agentreach.v1.rollout_pb2 import ROLLOUT_STATE_RUNNING
from reach_common import rollouts
from reach_common.policy import Share
from reach_router.governance.governor import Governor
from reach_router.governance.trial import Arm
from reach_router.hashing import Rotation, stable_hash
from reach_router.route import Offer, Route


class Pool:
    """The instances of one share of a split, or all of them if there is no split."""

    __slots__ = ("homes", "offers", "rotation", "seed", "weight")

    def __init__(self, offers: Sequence[Offer], weight: float = 1, seed: int = 0) -> None:
        self.offers = offers
        self.weight = weight
        self.seed = seed
        # Where recent hashes belong, since finding that out takes a look at every instance.
        self.homes: dict[int, Offer] = {}
        self.rotation = Rotation([offer.instance.weight for offer in offers])


class Subset:
    def __init__(self, route: Route, offers: Sequence[Offer], agent: str, governor: Governor) -> None:
        """`agent` is the one that the callers have named, if any."""
        self.offers = offers
        _connect(route, governor)
        versions = {offer.instance.version for offer in route.offers.values()}
        split = route.policy.split if route.rollout is None else rollouts.split(route.rollout, versions)
        shares = [share for share in split if not agent or share.agent in (None, agent)]
        self.pools = _split(offers, shares) if shares else [Pool(offers)] if offers else []
        self.rotation = Rotation([pool.weight for pool in self.pools] or [1])

    @cached_property
    def _pools(self) -> dict[Offer, Pool]:
        return {offer: pool for pool in self.pools for offer in pool.offers}

    @cached_property
    def by_seed(self) -> dict[int, Offer]:
        return {offer.instance.seed: offer for offer in self._pools}

    @cached_property
    def agent_seeds(self) -> list[int]:
        return sorted(map(stable_hash, {offer.instance.name for offer in self._pools}))

    @cached_property
    def schemas(self) -> tuple[str, ...]:
        return tuple(sorted({offer.capability.input_schema_json for offer in self._pools} - {""}))

    def pool_of(self, offer: Offer) -> Pool | None:
        return self._pools.get(offer)

    def serves(self, offer: Offer) -> bool:
        return offer in self._pools

    def has_identity(self, ref: str) -> bool:
        """Whether every instance has credentials of this name, so that the pick cannot matter."""
        return all(auth and ref in auth.named for auth in (offer.instance.terms.auth for offer in self._pools))


def _connect(route: Route, governor: Governor) -> None:
    """Gives each offer its breaker and its side of the rollout, once for each state of the route."""
    if route.cache.setdefault(_connect, marker := object()) is not marker:
        return
    rollout, cohorts = route.rollout, None
    if rollout is not None and rollout.state == ROLLOUT_STATE_RUNNING:
        cohorts = [Arm(governor.uplink, rollout, is_new=is_new) for is_new in (False, True)]
    for agent, version in {(instance.name, instance.version) for instance in route.offers}:
        key = f"{route.tenant}/{route.capability}/{agent}/{version}"
        route.circuits[agent, version] = governor.circuit(key, route.policy.circuit_breaker)
    for instance, offer in route.offers.items():
        offer.circuit = route.circuits[instance.name, instance.version]
        offer.cohort = cohorts[instance.version == rollout.version] if cohorts and rollout else None


def _split(offers: Sequence[Offer], shares: Sequence[Share]) -> list[Pool]:
    """A share with no instance drops out, and the others divide its traffic in proportion."""
    members: dict[tuple[str | None, str], list[Offer]] = {(share.agent, share.version): [] for share in shares}
    for offer in offers:
        own = (offer.instance.name, offer.instance.version)
        members.get(own if own in members else (None, offer.instance.version), []).append(offer)
    return [
        Pool(found, share.weight, stable_hash(f"{share.agent or ''}/{share.version}"))
        for share in shares
        if share.weight and (found := members[share.agent, share.version])
    ]
