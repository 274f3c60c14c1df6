"""Remembers which instances are drained. Their own records go with their leases, and these do not."""

import contextlib
import time
from collections.abc import Callable

from agentreach.v1.store_pb2 import DrainRecord, InstanceRecord
from reach_common.identity.principals import Principal, digest
from reach_common.store import audit, etcd, keys
from reach_common.store.durable import Durable, Step
from reach_common.store.etcd import EtcdError
from reach_common.store.watch_cache import WatchCache


class Drains:
    """A drain belongs to a process, and a successor at the same address has the same instance id.

    An SDK agent's secret tells the two apart. Any other agent counts as the same process, unless it drained itself
    and has not been heard from since. Methods take an instance's key in etcd.
    """

    def __init__(self, durable: Durable, etcd_cache: WatchCache, limit: int) -> None:
        self._durable = durable
        self._etcd_cache = etcd_cache
        self._limit = limit

    def find(self, key: str) -> DrainRecord | None:
        value = self._etcd_cache.durable.get(_stored(key))
        return None if value is None else DrainRecord.FromString(value)

    def of_tenant(self, tenant: str) -> dict[str, DrainRecord]:
        prefix = keys.instance(tenant, "", keys.DRAINS)
        return {
            keys.instance(tenant, key.removeprefix(prefix)): DrainRecord.FromString(value)
            for key, value in self._etcd_cache.durable.items()
            if key.startswith(prefix)
        }

    def holds(self, key: str, record: InstanceRecord) -> bool:
        """Whether a registration comes from a process that is drained."""
        drain = self.find(key)
        return drain is not None and drain.process == _process(record) and bool(drain.process or not drain.is_own)

    async def add(self, key: str, record: InstanceRecord, caller: Principal, by_operator: bool) -> None:
        drain = DrainRecord(
            agent=record.instance.agent.name, process=_process(record), token_digest=record.token_digest, at=time.time()
        )
        is_own = drain.is_own = not by_operator and _is_agent(caller, drain)

        def steps() -> list[Step]:
            earlier = self.find(key)
            if earlier is not None and earlier.process == drain.process and (is_own or not earlier.is_own):
                return []
            room = self._make_room(caller.tenant, drain.agent) if earlier is None else []
            return [*room, _put(key, drain), *([] if is_own else _audited(caller, "instance.drain", key, drain))]

        await (self._try if is_own else self._change)(steps)

    async def remove(self, key: str, caller: Principal) -> None:
        def steps() -> list[Step]:
            drain = self.find(key)
            return [] if drain is None else [_delete(key), *_audited(caller, "instance.undrain", key, drain)]

        await self._change(steps)

    async def on_register(self, key: str, record: InstanceRecord) -> None:
        """Forgets a predecessor's drain."""
        await self._try(lambda: [] if self.find(key) is None or self.holds(key, record) else [_delete(key)])

    async def on_deregister(self, key: str, caller: Principal) -> None:
        """Only the process itself ends its drain so. Removed by another, it would register again."""
        await self._try(lambda: [_delete(key)] if _is_agent(caller, self.find(key)) else [])

    async def on_late_heartbeat(self, key: str, caller: Principal) -> None:
        """A successor would have registered first. So the process that drained itself lives, and will register."""

        def steps() -> list[Step]:
            drain = self.find(key)
            if drain is None or drain.process or not (drain.is_own and _is_agent(caller, drain)):
                return []
            drain.is_own = False
            return [_put(key, drain)]

        await self._try(steps)

    def _make_room(self, tenant: str, agent: str) -> list[Step]:
        """Drops the oldest drain of an absent instance: if possible the same agent's, so that none can evict others."""
        if len(drains := self.of_tenant(tenant)) < self._limit:
            return []
        stored = self._etcd_cache.stored
        return [_delete(min(drains, key=lambda key: (key in stored, drains[key].agent != agent, drains[key].at)))]

    async def _change(self, steps: Callable[[], list[Step]]) -> None:
        async def plan() -> list[Step]:
            return steps()

        await self._durable.change(plan)

    async def _try(self, steps: Callable[[], list[Step]]) -> None:
        """Agents must come and go without a turn at the durable records, and while etcd awaits `reach settle`."""
        if steps():
            with contextlib.suppress(EtcdError):
                await self._change(steps)


def _stored(key: str) -> str:
    return keys.DRAINS + key.removeprefix(keys.INSTANCES)


def _put(key: str, drain: DrainRecord) -> Step:
    return etcd.put(_stored(key), drain.SerializeToString())


def _delete(key: str) -> Step:
    return etcd.delete(_stored(key))


def _process(record: InstanceRecord) -> str:
    return record.secret and digest(record.secret)


def _is_agent(caller: Principal, drain: DrainRecord | None) -> bool:
    return drain is not None and (caller.name == drain.agent or caller.digest == drain.token_digest)


def _audited(caller: Principal, action: str, key: str, drain: DrainRecord) -> list[Step]:
    """Only what an admin does. Any agent could otherwise push a tenant's other audit records out."""
    instance_id = key.rpartition("/")[2]
    return [audit.record(caller, caller.tenant, action, instance_id, drain.agent)] if caller.has("admin") else []
