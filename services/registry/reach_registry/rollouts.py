"""Starts and ends rollouts. In between, the leading governor moves them on."""

import secrets
import time
from collections import Counter

from agentreach.errors import ReachError
from agentreach.v1.admin_pb2 import EndRolloutRequest, StartRolloutRequest
from agentreach.v1.registry_pb2 import Instance
from agentreach.v1.rollout_pb2 import ROLLOUT_STATE_ABORTED, ROLLOUT_STATE_REVERTED, ROLLOUT_STATE_RUNNING, Rollout
from reach_common import names
from reach_common.identity.principals import Principal
from reach_common.policy import rollouts
from reach_common.policy.schema import Share
from reach_common.store import audit, etcd, keys
from reach_common.store.cluster_state import ClusterState
from reach_common.store.durable import Durable, Step
from reach_registry.instances import Instances

_DEFAULT_STEPS = (10, 50, 100)
_DEFAULT_STEP_CALLS = 100
_DEFAULT_STEP_SECONDS = 30
_MAX_STEPS = 20
_MAX_BARRED = 100


class Rollouts:
    def __init__(self, durable: Durable, cluster: ClusterState, instances: Instances) -> None:
        self._durable = durable
        self._cluster = cluster
        self._instances = instances

    async def start(self, author: Principal, request: StartRolloutRequest) -> Rollout:
        tenant = author.tenant
        rollout = _new_rollout(request, author.name)

        async def plan() -> list[Step]:
            capability = rollout.capability = self._resolve(tenant, request.capability)
            earlier = self._cluster.rollouts.get((tenant, capability))
            if earlier is not None and earlier.state == ROLLOUT_STATE_RUNNING:
                raise ReachError(
                    "INVALID", f"a rollout of {capability} to {earlier.version} is running; abort it first"
                )
            self._place_other_versions(tenant, rollout, earlier)
            record = audit.record(author, tenant, "rollout.start", capability, f"to {rollout.version}")
            return [etcd.put(keys.rollout(tenant, capability), rollout.SerializeToString()), record]

        await self._durable.change(plan)
        return rollout

    async def end(self, author: Principal, request: EndRolloutRequest) -> Rollout:
        rollout = Rollout()

        async def plan() -> list[Step]:
            capability = self._resolve(author.tenant, request.capability)
            if (stored := self._cluster.rollouts.get((author.tenant, capability))) is None:
                raise ReachError("NOT_FOUND", f"there is no rollout of {capability!r:.130}")
            rollout.CopyFrom(stored)
            key = keys.rollout(author.tenant, capability)
            action = "rollout.clear" if request.clear else "rollout.abort"
            record = audit.record(author, author.tenant, action, capability, f"to {rollout.version}")
            if request.clear:
                self._check_clear(author.tenant, rollout)
                return [etcd.delete(key), record]
            if not rollouts.percentage(rollout):
                return []
            rollout.state, rollout.reason = ROLLOUT_STATE_ABORTED, f"aborted by {author.name}"
            rollout.changed_at = time.time()
            return [etcd.put(key, rollout.SerializeToString()), record]

        await self._durable.change(plan)
        return rollout

    def _resolve(self, tenant: str, capability: str) -> str:
        policy = self._cluster.policy(tenant)
        chain = policy.chain(policy.canonical.get(capability, capability))
        if len(chain) > 1:
            raise ReachError("INVALID", f"{capability} is forwarded; its versions are those of {chain[-1]}")
        return chain[0]

    def _place_other_versions(self, tenant: str, rollout: Rollout, earlier: Rollout | None) -> None:
        """They go on sharing calls as they do now: by the last rollout, the policy, or their instances."""
        capability, version = rollout.capability, rollout.version
        running, shares = self._running(tenant, capability), self._policy_split(tenant, capability)
        if not running and not earlier and capability not in (offered := self._offered(tenant)):
            raise ReachError("NOT_FOUND", f"no agent offers {capability}{names.did_you_mean(capability, offered)}")
        if earlier is not None:
            shares, barred = rollouts.split(earlier, running), rollouts.barred(earlier)
        else:
            barred = sorted({share.version for share in shares} - _weighted(shares))
        rollout.barred[:] = [each for each in barred if each != version][-_MAX_BARRED:]
        rollout.ClearField("baseline")
        for share in shares:
            if share.weight and share.version != version:
                rollout.baseline.add(agent=share.agent or "", version=share.version, weight=share.weight)
        for other in sorted(running.keys() - _weighted(shares) - {version, *barred}):
            rollout.baseline.add(version=other, weight=0 if shares else running[other])
        if not any(share.weight for share in rollout.baseline):
            raise ReachError("INVALID", f"no version but {version} serves {capability}, so there is none to go back to")

    def _check_clear(self, tenant: str, rollout: Rollout) -> None:
        """Only the record keeps a reverted version from serving."""
        capability = rollout.capability
        running, shares = self._running(tenant, capability), self._policy_split(tenant, capability)
        for version in rollouts.barred(rollout) if rollout.state == ROLLOUT_STATE_REVERTED else rollout.barred:
            if running[version] and (not shares or version in _weighted(shares)):
                raise ReachError(
                    "INVALID",
                    f"{version} would serve {capability} again, though a rollout took it back; stop or drain its "
                    "instances first, or apply a split that names the versions to serve",
                )

    def _policy_split(self, tenant: str, capability: str) -> list[Share]:
        entry = self._cluster.policy(tenant).capabilities.get(capability)
        return entry.split if entry else []

    def _running(self, tenant: str, capability: str) -> Counter[str]:
        """Each version's weight: that of its instances that are not draining."""
        canonical, weights = self._cluster.policy(tenant).canonical, Counter[str]()
        for instance in self._all_instances(tenant):
            offers = () if instance.draining else instance.agent.capabilities
            if any(canonical.get(each.id, each.id) == capability for each in offers):
                weights[instance.agent.version] += instance.agent.weight
        return weights

    def _offered(self, tenant: str) -> set[str]:
        offers = (each.id for instance in self._all_instances(tenant) for each in instance.agent.capabilities)
        return {*self._cluster.policy(tenant).capabilities, *offers}

    def _all_instances(self, tenant: str) -> list[Instance]:
        return [record.instance for record in (*self._instances.of_tenant(tenant), *self._cluster.systems(tenant))]


def _weighted(shares: list[Share]) -> set[str]:
    return {share.version for share in shares if share.weight}


def _new_rollout(request: StartRolloutRequest, author: str) -> Rollout:
    steps = list(request.steps or _DEFAULT_STEPS)
    seconds = request.step_seconds if request.HasField("step_seconds") else _DEFAULT_STEP_SECONDS
    with names.as_invalid():
        names.check_name(request.capability)
        names.check_name(request.version)
        if len(steps) > _MAX_STEPS or steps != sorted(set(steps)) or not all(0.001 <= step <= 100 for step in steps):
            raise ValueError(f"steps must be at most {_MAX_STEPS} rising percentages, above 0 and up to 100")
        if not 0 <= seconds <= 7 * 86400:
            raise ValueError("a step may last from 0 seconds to 7 days")
    return Rollout(
        id=secrets.token_hex(8),
        version=request.version,
        steps=steps,
        step_calls=request.step_calls if request.HasField("step_calls") else _DEFAULT_STEP_CALLS,
        step_seconds=seconds,
        state=ROLLOUT_STATE_RUNNING,
        reason=f"started by {author}",
        author=author,
        started_at=time.time(),
        changed_at=time.time(),
    )
