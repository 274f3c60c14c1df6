"""Instances' records, each on an etcd lease of its own. A heartbeat renews the lease and writes nothing."""

import asyncio
import contextlib
import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from agentreach.errors import ReachError
from agentreach.v1.agent_pb2 import AgentDesc
from agentreach.v1.store_pb2 import InstanceRecord
from reach_common.store import etcd, keys, records
from reach_common.store.etcd import Entry, Etcd, EtcdError, LeaseLost
from reach_common.store.leases import lease_seconds
from reach_common.store.watch_cache import Changes, WatchCache
from reach_registry.registration_quota import RegistrationQuota


def instance_id(tenant: str, agent: AgentDesc) -> str:
    """The same for the same process however often it registers, so that it never has two records."""
    return hashlib.sha256("\n".join((tenant, agent.name, agent.version, agent.endpoint)).encode()).hexdigest()[:16]


def not_found() -> ReachError:
    return ReachError("NOT_FOUND", "there is no such registered instance; if it is yours, register again")


class Instances:
    """Methods take an instance's key in etcd."""

    def __init__(self, store: Etcd, etcd_cache: WatchCache, quota: RegistrationQuota) -> None:
        self.quota = quota
        self._etcd = store
        self._etcd_cache = etcd_cache
        self._held: dict[str, set[asyncio.Future[ReachError]]] = {}
        self._leaving = False
        etcd_cache.listeners.append(self._notice_losses)

    async def put(self, key: str, record: InstanceRecord) -> None:
        lease = await self._etcd.grant(lease_seconds(record.instance.agent))
        # An earlier lease of the key now holds nothing, and runs out by itself.
        await self._etcd_cache.reach(await self._etcd.commit(etcd.put(key, records.instance_bytes(record), lease)))

    async def find(self, key: str) -> tuple[InstanceRecord, Entry]:
        entry = self._etcd_cache.stored.get(key) if self._etcd_cache.connected else None
        if entry is None and (entry := (await self._etcd.get(key))[0]) is None:
            raise not_found()
        if (record := records.read_instance(key, entry.value)) is None:
            raise not_found()
        return record, entry

    async def renew(self, entry: Entry) -> None:
        try:
            await self._etcd.renew(entry.lease)
        except LeaseLost:
            raise not_found() from None

    async def hold(self, key: str, seconds: float) -> None:
        """Returns after `seconds`; raises sooner if the record is lost or this registry stops."""
        if self._leaving:
            raise _stopping()
        news: asyncio.Future[ReachError] = asyncio.get_running_loop().create_future()
        held = self._held.setdefault(key, set())
        held.add(news)
        try:
            with contextlib.suppress(TimeoutError):
                raise await asyncio.wait_for(news, seconds)
        finally:
            held.remove(news)
            if not held:
                del self._held[key]

    async def release_heartbeats(self) -> None:
        self._leaving = True
        for key in self._held:
            self.tell(key, _stopping())

    async def set_draining(self, key: str, draining: bool) -> Entry:
        for _ in range(3):
            record, entry = await self.find(key)
            if record.instance.draining == draining:
                return entry
            record.instance.draining = draining
            with contextlib.suppress(LeaseLost):
                put = etcd.put(key, records.instance_bytes(record), entry.lease)
                if revision := await self._etcd.commit(put, unchanged={key: entry.revision}):
                    await self._etcd_cache.reach(revision)
                    return entry
            await self._etcd_cache.catch_up()
        raise EtcdError("the instance keeps changing; try again")

    async def remove(self, key: str) -> None:
        # The mark is how routers tell a deliberate exit from a lease that ran out.
        entry = await self.set_draining(key, True)
        await self._etcd.revoke(entry.lease)
        await self._etcd_cache.catch_up()

    def of_tenant(self, tenant: str) -> Iterator[InstanceRecord]:
        prefix = keys.instance(tenant, "")
        stored = self._etcd_cache.stored
        found = (records.read_instance(key, entry.value) for key, entry in stored.items() if key.startswith(prefix))
        return filter(None, found)

    def metrics(self) -> Iterable[Metric]:
        leases = GaugeMetricFamily("reach_leases", "Registered instances", labels=["tenant"])
        tenants = Counter(keys.tenant_of(key) for key in self._etcd_cache.stored if key.startswith(keys.INSTANCES))
        for tenant, count in tenants.items():
            leases.add_metric([tenant], count)
        yield leases

    def _notice_losses(self, changes: Changes) -> None:
        for key, value in changes.items():
            if value is None:
                self.tell(key, not_found())

    def tell(self, key: str, error: ReachError) -> None:
        for news in self._held.get(key, ()):
            if not news.done():
                news.set_result(error)


def _stopping() -> ReachError:
    return ReachError("UNAVAILABLE", "this registry is shutting down")
