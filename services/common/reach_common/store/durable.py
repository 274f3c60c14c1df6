"""Writes the records that outlive leases, each change by one compare-and-swap on `keys.LINEAGE`."""

import asyncio
import itertools
import logging
import random
import time
from collections.abc import Awaitable, Callable, Sequence

from agentreach.errors import ReachError
from agentreach.v1.audit_pb2 import AuditRecord
from agentreach.v1.store_pb2 import Lineage
from reach_common.identity.principals import Principal
from reach_common.store import audit, etcd, keys, restore_detection
from reach_common.store.etcd import Etcd, EtcdError, Operation
from reach_common.store.watch_cache import WatchCache

log = logging.getLogger(__name__)

# A change has one audit record at most.
Step = Operation | AuditRecord
Plan = Callable[[], Awaitable[Sequence[Step]]]

_TRIES = 50
_TXN_BYTES = 1024 * 1024


class Durable:
    def __init__(self, store: Etcd, etcd_cache: WatchCache) -> None:
        self._etcd = store
        self._etcd_cache = etcd_cache
        self._writing = asyncio.Lock()

    async def change(self, plan: Plan) -> None:
        """Applies what `plan` returns, and waits for the watch cache to show it.

        `plan` reads the watch cache, and runs again if another replica changed anything in the meantime.
        """
        async with self._writing:
            for _ in range(_TRIES):
                seen = await self._current_revision()
                successor = restore_detection.successor(self._etcd_cache.lineage)
                steps = await plan()
                if not steps or await self._swap(seen, successor, steps):
                    return
                await asyncio.sleep(random.uniform(0, 0.02))
        raise EtcdError("too many changes at once; try again")

    async def settle(self, admin: Principal, keep_running: bool) -> None:
        async with self._writing:
            await self._etcd_cache.catch_up()
            etcd_cache = self._etcd_cache
            entry = etcd_cache.stored.get(keys.LINEAGE)
            stored = restore_detection.read(entry.value) if entry else None
            if keep_running:
                if not etcd_cache.diverged:
                    raise ReachError("INVALID", "this registry holds nothing newer than etcd does")
                await self._restore()
            elif stored is None:
                raise ReachError("INVALID", "etcd is empty: accepting that would leave no token to log in with")
            settled = restore_detection.successor(etcd_cache.lineage if keep_running else stored)
            earlier = max(known.settled_at for known in (stored, etcd_cache.lineage, settled) if known)
            settled.settled_at = max(time.time(), earlier + 1)
            record = audit.record(admin, admin.tenant, "etcd.settle", "running" if keep_running else "stored")
            if not await self._swap(entry.revision if entry else 0, settled, [record]):
                raise EtcdError("etcd changed while it was being settled; try again")

    async def _restore(self) -> None:
        held, stored = self._etcd_cache.durable, self._etcd_cache.stored
        extra = [key for key in stored if key.startswith(keys.DURABLE) and key not in held]
        # Heads go last, so that a service starting meanwhile never sees one without its chunks.
        missing = sorted(
            (key for key in held if key != keys.LINEAGE and (key not in stored or stored[key].value != held[key])),
            key=lambda key: key.endswith("/head"),
        )
        batch: list[Operation] = []
        for operation in itertools.chain((etcd.put(key, held[key]) for key in missing), map(etcd.delete, extra)):
            batch.append(operation)
            if len(batch) == etcd.MAX_TXN_OPERATIONS or sum(each.ByteSize() for each in batch) > _TXN_BYTES:
                await self._etcd.commit(*batch)
                batch = []
        await self._etcd.commit(*batch)

    async def _current_revision(self) -> int:
        """The revision of `keys.LINEAGE`, once the watch cache has reached it."""
        entry, _ = await self._etcd.get(keys.LINEAGE)
        if entry is not None:
            await self._etcd_cache.reach(entry.revision)
        if self._etcd_cache.diverged:
            raise EtcdError("etcd came back empty or older; nothing can be changed until `reach settle` is run")
        cached = self._etcd_cache.stored.get(keys.LINEAGE)
        return cached.revision if cached else 0

    async def _swap(self, seen: int, successor: Lineage, steps: Sequence[Step]) -> bool:
        operations = [step for step in steps if not isinstance(step, AuditRecord)]
        if record := next((step for step in steps if isinstance(step, AuditRecord)), None):
            operations += await audit.appending(self._etcd, record)
        stamp = etcd.put(keys.LINEAGE, successor.SerializeToString())
        revision = await self._etcd.commit(*operations, stamp, unchanged={keys.LINEAGE: seen})
        if not revision:
            # The change may be our own: applied by one member, timed out, and then sent to the next.
            entry, _ = await self._etcd.get(keys.LINEAGE)
            if entry is None or successor.stamps[-1] not in restore_detection.read(entry.value).stamps:
                return False
            revision = entry.revision
        if record:
            fields = {name: getattr(record, name) for name in ("tenant", "actor", "subject", "detail")}
            log.info(record.action, extra=fields)
        await self._etcd_cache.reach(revision)
        return True
