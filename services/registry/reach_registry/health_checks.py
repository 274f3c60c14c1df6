"""Heartbeats on behalf of servers that cannot send their own, for as long as their health check passes.

Such a server cannot register again either, so its description is stored without a lease, and its
record comes back whenever the check passes again.
"""

import asyncio
import contextlib
from time import monotonic

from agentreach.errors import ReachError
from agentreach.v1.store_pb2 import InstanceRecord
from reach_common.outbound import egress, health
from reach_common.store import etcd, keys, records
from reach_common.store.cluster_state import ClusterState
from reach_common.store.durable import Durable
from reach_common.store.etcd import Operation
from reach_common.store.watch_cache import Changes
from reach_registry.instances import Instances

_FORGET_SECONDS = 24 * 3600
_MAX_CHECK_SECONDS = 5.0


class HealthChecks:
    """Every replica checks every server. Methods take an instance's key in etcd."""

    def __init__(self, durable: Durable, cluster: ClusterState, instances: Instances) -> None:
        self._durable = durable
        self._cluster = cluster
        self._instances = instances
        self._tasks: dict[str, asyncio.Task[None]] = {}
        cluster.etcd_cache.listeners.append(self._follow)

    async def run(self) -> None:
        try:
            await asyncio.Event().wait()
        finally:
            self._cluster.etcd_cache.listeners.remove(self._follow)
            for task in self._tasks.values():
                task.cancel()

    def find(self, key: str) -> InstanceRecord | None:
        value = self._cluster.etcd_cache.durable.get(_checked(key))
        return None if value is None else records.read_instance(_checked(key), value)

    async def remember(self, key: str, record: InstanceRecord) -> None:
        async def plan() -> list[Operation]:
            return [etcd.put(_checked(key), records.instance_bytes(record))]

        await self._durable.change(plan)

    async def forget(self, key: str) -> None:
        async def plan() -> list[Operation]:
            return [etcd.delete(_checked(key))]

        if _checked(key) in self._cluster.etcd_cache.durable:
            await self._durable.change(plan)

    def _follow(self, changes: Changes) -> None:
        for checked, value in changes.items():
            if checked.startswith(keys.CHECKED):
                key = keys.INSTANCES + checked.removeprefix(keys.CHECKED)
                if earlier := self._tasks.pop(key, None):
                    earlier.cancel()
                if value is not None and (record := records.read_instance(checked, value)):
                    self._tasks[key] = asyncio.create_task(self._keep(key, record))

    async def _keep(self, key: str, record: InstanceRecord) -> None:
        agent = record.instance.agent
        passed_at = monotonic()
        while True:
            started = monotonic()
            with contextlib.suppress(ReachError):
                revoked = record.token_digest not in self._cluster.principals
                if revoked or started - passed_at > _FORGET_SECONDS:
                    await self.forget(key)
                elif await self._passes(key, record):
                    passed_at = started
                    await self._renew(key, record)
            await asyncio.sleep(started + agent.heartbeat_seconds - monotonic())

    async def _passes(self, key: str, record: InstanceRecord) -> bool:
        agent, allowed = record.instance.agent, egress.for_health_check(self._cluster, keys.tenant_of(key), record)
        seconds = min(agent.heartbeat_seconds * 2, _MAX_CHECK_SECONDS)
        try:
            return await asyncio.wait_for(health.passes(agent.health_check, allowed), seconds)
        except TimeoutError:
            return False

    async def _renew(self, key: str, record: InstanceRecord) -> None:
        try:
            await self._instances.renew((await self._instances.find(key))[1])
        except ReachError as error:
            if error.code != "NOT_FOUND":
                raise
            await self._instances.put(key, record)


def _checked(key: str) -> str:
    return keys.CHECKED + key.removeprefix(keys.INSTANCES)
