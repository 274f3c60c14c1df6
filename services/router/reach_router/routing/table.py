"""The routing table, kept in step with etcd one record at a time."""

import logging
from collections.abc import Callable

from agentreach.v1.store_pb2 import InstanceRecord
from reach_common.outbound import egress
from reach_common.policy.systems import NO_OVERRIDES, Overlay, Overrides, System
from reach_common.store import keys, records
from reach_common.store.cluster_state import ClusterState
from reach_common.store.watch_cache import Changes
from reach_router.adapters import Adapters
from reach_router.limits.governor import Governor
from reach_router.routing.catalog import Catalog
from reach_router.routing.instance import Instance
from reach_router.routing.lease_expiry import LeaseExpiry
from reach_router.routing.route import Route
from reach_router.routing.table_changes import TableChanges

log = logging.getLogger(__name__)


class RoutingTable:
    def __init__(
        self, cluster: ClusterState, governor: Governor, adapters: Adapters, on_change: Callable[[Route], None]
    ) -> None:
        self._cluster = cluster
        self._governor = governor
        self._adapters = adapters
        self._on_change = on_change
        self.catalogs: dict[str, Catalog] = {}
        self.instances: dict[str, Instance] = {}
        self.processes: set[int] = set()
        # The instances that come from policy, by the same keys.
        self._systems: dict[str, System] = {}
        # Instances whose token has gone. One that was only expired comes back with a rotation.
        self._barred: set[str] = set()
        self.expiries = LeaseExpiry()
        self.changes = TableChanges()
        self.removal_listeners: list[Callable[[Instance], None]] = []
        cluster.etcd_cache.listeners.append(self._apply)
        cluster.keyring.listeners.append(self._apply_tokens)
        cluster.policy_listeners.append(self._apply_policy)
        cluster.rollout_listeners.append(self._apply_rollout)

    def catalog(self, tenant: str) -> Catalog:
        if (catalog := self.catalogs.get(tenant)) is None:
            catalog = self.catalogs[tenant] = Catalog(tenant, self._on_change)
        return catalog

    def routes(self) -> list[Route]:
        return [route for catalog in self.catalogs.values() for route in catalog.routes.values()]

    @property
    def leased(self) -> int:
        return len(self.instances) - len(self._systems)

    def add(self, key: str, record: InstanceRecord) -> None:
        if not self._cluster.stands(record):
            self._bar(key)
            return
        tenant_name, agent = keys.tenant_of(key), record.instance.agent
        slots = None
        if agent.max_concurrency:
            slots_key = f"instance/{tenant_name}/{record.instance.instance_id}"
            revision = int(record.instance.registered_at * 1000)
            slots = self._governor.slots(slots_key, f"a free slot of {agent.name}", agent.max_concurrency, revision)
        overrides = self._systems.get(key) or self._overrides(tenant_name, record)
        allowed = egress.for_endpoint(self._cluster, tenant_name, record)
        adapter = self._adapters.create(tenant_name, record, overrides.auth, allowed)
        instance = Instance(tenant_name, record, overrides, adapter, slots)
        earlier = self.instances.get(key)
        self.instances[key] = instance
        if earlier is not None:
            self.processes.discard(earlier.process)
        self.processes.add(instance.process)
        self.catalog(tenant_name).add(instance)
        if earlier is not None:
            self._withdraw(earlier)

    def remove(self, key: str) -> None:
        if instance := self.instances.pop(key, None):
            self.processes.discard(instance.process)
            self._withdraw(instance)

    def _overrides(self, tenant: str, record: InstanceRecord) -> Overrides:
        agent = record.instance.agent
        if (overlay := self._cluster.policy(tenant).agents.get(agent.name)) is None:
            return NO_OVERRIDES
        overrides = overlay.overrides_for(agent)
        if overlay.auth and not overrides.auth:
            log.warning("an instance gets no credentials: policy does not list its host", extra={"agent": agent.name})
        return overrides

    def _withdraw(self, instance: Instance) -> None:
        self.catalog(instance.tenant).remove(instance)
        instance.retire()
        for listener in self.removal_listeners:
            listener(instance)

    def _apply(self, changes: Changes) -> None:
        for key, value in changes.items():
            if key.startswith(keys.INSTANCES):
                try:
                    if value is None:
                        self._apply_instance(key, None)
                    elif record := records.read_instance(key, value):
                        self._apply_instance(key, record)
                except Exception as error:
                    records.report(key, error)

    def _apply_instance(self, key: str, record: InstanceRecord | None) -> None:
        known = self.instances.get(key)
        if record is None:
            # A deliberate exit was marked as draining first, and is gone from the table by now.
            if known is not None:
                self.expiries.add(key, known.record)
            else:
                self.changes.count("deregistered")
            return
        self.expiries.discard(key)
        if record.instance.draining:
            if known is not None:
                self.changes.count("drained")
            self.remove(key)
        elif known is not None and known.is_same_process(record) and self._cluster.stands(record):
            known.record = record
            known.mark_up()
        else:
            self.changes.count("registered")
            self.add(key, record)

    def _apply_tokens(self) -> None:
        stored, barred, self._barred = self._cluster.etcd_cache.stored, self._barred, set()
        for key, instance in list(self.instances.items()):
            if not self._cluster.stands(instance.record):
                self._bar(key)
        self._apply({key: stored[key].value for key in barred if key in stored})

    def _bar(self, key: str) -> None:
        self._barred.add(key)
        self.expiries.discard(key)
        self.remove(key)

    def _apply_policy(self, tenant: str) -> None:
        catalog, policy = self.catalog(tenant), self._cluster.policy(tenant)
        earlier = catalog.policy
        catalog.set_policy(policy, self._cluster.policy_order(tenant))
        if policy.systems != earlier.systems:
            self._apply_systems(tenant, policy.systems)
        if policy.agents != earlier.agents:
            self._apply_overlays(tenant, earlier.agents, policy.agents)

    def _apply_systems(self, tenant: str, systems: list[System]) -> None:
        """One that has not changed keeps its connections and its access token."""
        gone = {key for key in self._systems if keys.tenant_of(key) == tenant}
        for system, record in zip(systems, self._cluster.systems(tenant), strict=True):
            gone.discard(key := keys.instance(tenant, record.instance.instance_id))
            if self._systems.get(key) != system:
                self.changes.count("policy")
                self._systems[key] = system
                self.add(key, record)
        for key in gone:
            self.changes.count("policy")
            del self._systems[key]
            self.remove(key)

    def _apply_overlays(self, tenant: str, before: dict[str, Overlay], after: dict[str, Overlay]) -> None:
        changed = {name for name in (*before, *after) if before.get(name) != after.get(name)}
        for key, instance in list(self.instances.items()):
            if instance.name in changed and instance.tenant == tenant and key not in self._systems:
                self.add(key, instance.record)

    def _apply_rollout(self, tenant: str, capability: str) -> None:
        route = self.catalog(tenant).route(capability)
        route.rollout = self._cluster.rollouts.get((tenant, capability))
        route.invalidate()
