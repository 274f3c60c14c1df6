"""One capability of one tenant: who offers it, its policy, and what that means for each caller."""

import logging
from collections import Counter
from collections.abc import Sequence
from time import monotonic
from typing import Any

from agentreach.v1.agent_pb2 import Capability
from agentreach.v1.envelope_pb2 import Envelope, Header, Meta
from agentreach.v1.frame_pb2 import RAN_YES, End
from agentreach.v1.rollout_pb2 import Rollout
from reach_common import names
from reach_common.policy.schema import NO_CHECKS, CapabilityPolicy
from reach_common.wire.events import Kind
from reach_router.limits.circuit import Circuit
from reach_router.limits.cohort import Cohort
from reach_router.limits.limiter import Limiter
from reach_router.limits.retries import RetryBudget
from reach_router.routing.hashing import stable_hash
from reach_router.routing.instance import Instance

# agent, version, kind, protocol and instance, as an event names them.
Place = tuple[str, str, Kind, str, str]

log = logging.getLogger(__name__)

DEFAULT_POLICY = CapabilityPolicy()
_EJECT_AFTER_FAILURES = 5
_FIRST_EJECTION_SECONDS = 5.0
_MAX_EJECTION_SECONDS = 60.0
_SPARE_LABEL_SETS = 100


class Endpoint:
    """One instance's offer of the capability. It is ejected for a while if it alone keeps failing."""

    __slots__ = (
        "_ejection_seconds", "capability", "circuit", "cohort", "ejected_until", "end_head", "failures", "head",
        "instance", "labels", "place", "timeout",
    )  # fmt: skip

    # Set before the first pick.
    circuit: Circuit
    cohort: Cohort | None

    def __init__(self, instance: Instance, capability: Capability) -> None:
        self.instance = instance
        self.capability = capability
        self.labels = names.label_set(capability.labels or instance.agent.labels)
        self.failures = 0
        self.ejected_until = self._ejection_seconds = 0.0
        name, version = instance.name, instance.version
        self.timeout = instance.agent.timeout_seconds
        self.place: Place = (name, version, instance.kind, instance.agent.protocol, instance.id)
        # Serialised messages merge when joined: `head` follows the request's, `end_head` starts a success.
        header = Header(target_agent=name, target_capability=capability.id, target_instance=instance.id)
        self.head = Envelope(header=header, meta=Meta(call_path=[name])).SerializeToString()
        end = End(agent=name, version=version, instance_id=instance.id, ran=RAN_YES, attempts=1)
        self.end_head = end.SerializeToString()

    @property
    def description(self) -> str:
        return self.capability.description or self.instance.agent.description

    @property
    def examples(self) -> Sequence[str]:
        """The agent's examples go with the agent's description, or with its only capability."""
        agent, own = self.instance.agent, self.capability
        return own.examples or (agent.examples if not own.description or len(agent.capabilities) == 1 else ())

    def succeeded(self) -> None:
        self.failures = 0
        self.ejected_until = self._ejection_seconds = 0.0

    def failed(self, now: float, *, has_healthy_sibling: bool) -> None:
        self.failures += 1
        if has_healthy_sibling and self.failures >= _EJECT_AFTER_FAILURES and now >= self.ejected_until:
            self._ejection_seconds = min(self._ejection_seconds * 2 or _FIRST_EJECTION_SECONDS, _MAX_EJECTION_SECONDS)
            self.ejected_until = now + self._ejection_seconds
            log.warning("instance ejected", extra={"instance": self.instance.id, "capability": self.capability.id})


class Route:
    """It outlives its last instance for a while, so that callers get NO_INSTANCE and not UNMATCHED."""

    def __init__(self, tenant: str, capability: str) -> None:
        self.tenant = tenant
        self.capability = capability
        self.seed = stable_hash(f"capability {capability}")
        self.policy = DEFAULT_POLICY
        self.policy_revision = 0
        self.common_checks = NO_CHECKS
        # False where a strict dictionary does not list it.
        self.is_admitted = True
        # The routes that it is forwarded to in turn; the last one serves.
        self.forwards: tuple[Route, ...] = ()
        self.rollout: Rollout | None = None
        self.endpoints: dict[Instance, Endpoint] = {}
        self.agents: Counter[str] = Counter()
        # Those of its instances, and of those that have lately left.
        self.label_sets: set[frozenset[str]] = set()
        self.emptied_at = monotonic()
        # True only if every instance says so. With none left, what the last ones said.
        self.agents_idempotent = False
        self._writers = 0
        self.budget = RetryBudget()
        # A moving average of how long a successful attempt takes.
        self.typical_seconds = 0.0
        # What is worked out on first use. Any change replaces it, so a registration costs the same in any fleet.
        self.cache: dict[object, Any] = {}
        # These keep their state through such changes.
        self.circuits: dict[tuple[str, str], Circuit] = {}
        self.limits: dict[str, Limiter] = {}

    @property
    def serving(self) -> "Route":
        return self.forwards[-1] if self.forwards else self

    @property
    def idempotent(self) -> bool:
        return self.agents_idempotent if self.policy.idempotent is None else self.policy.idempotent

    def add(self, endpoint: Endpoint) -> None:
        instance = endpoint.instance
        self.endpoints[instance] = endpoint
        self.agents[instance.name] += 1
        self.label_sets.add(endpoint.labels)
        self._writers += not endpoint.capability.idempotent
        self.agents_idempotent = not self._writers
        if circuit := self.circuits.get((instance.name, instance.version)):
            circuit.invite_probe(monotonic())
        self.invalidate()

    def remove(self, instance: Instance) -> Endpoint:
        endpoint = self.endpoints.pop(instance)
        self._writers -= not endpoint.capability.idempotent
        self.agents[instance.name] -= 1
        if not self.agents[instance.name]:
            del self.agents[instance.name]
        if self.endpoints:
            self.agents_idempotent = not self._writers
        else:
            self.emptied_at = monotonic()
        self.invalidate()
        return endpoint

    def prune(self) -> None:
        """Lets go of the breakers of versions that have left."""
        versions = {(instance.name, instance.version) for instance in self.endpoints}
        self.circuits = {key: circuit for key, circuit in self.circuits.items() if key in versions}
        if len(self.label_sets) > len(self.endpoints) + _SPARE_LABEL_SETS:
            self.label_sets = {endpoint.labels for endpoint in self.endpoints.values()}

    def set_policy(self, policy: CapabilityPolicy) -> None:
        """Lets go of the limits that it no longer has."""
        earlier, self.policy = self.policy, policy
        is_same_rate = policy.rate_limit and earlier.rate_limit and policy.rate_limit.per == earlier.rate_limit.per
        self.limits = {
            key: limit
            for key, limit in self.limits.items()
            if (is_same_rate if limit.is_spent else policy.max_concurrency)
        }

    def invalidate(self) -> None:
        self.cache = {}
