"""The router's periodic maintenance: judging expired leases, and forgetting what is long gone."""

import asyncio
import itertools
import logging
from time import monotonic

from agentreach.errors import ReachError
from agentreach.transport.replicas import Replicas
from agentreach.v1.registry_pb2 import StatusRequest
from agentreach.v1.registry_pb2_grpc import RegistryStub
from reach_common.store.watch_cache import WatchCache
from reach_router.routing.table import RoutingTable
from reach_router.telemetry.call_metrics import CallMetrics

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25
_PRUNE_TICKS = 240
_STATUS_SECONDS = 1.0


async def run(
    table: RoutingTable, records: CallMetrics, etcd_cache: WatchCache, registry: Replicas, secret: str
) -> None:
    for tick in itertools.count(1):
        await asyncio.sleep(_TICK_SECONDS)
        if table.expiries:
            steady = await _steady_seconds(etcd_cache, registry, secret) if table.expiries.held else 0
            drop, restore = table.expiries.judge(table.leased, steady)
            for key in drop:
                log.warning("instance dropped: its heartbeats stopped", extra={"agent": table.instances[key].name})
                table.changes.expired(table.instances[key])
                table.remove(key)
            for key, record in restore.items():
                table.changes.count("restored")
                table.add(key, record)
        if tick % _PRUNE_TICKS == 0:
            for catalog in table.catalogs.values():
                catalog.prune(monotonic())
            records.prune()


async def _steady_seconds(etcd_cache: WatchCache, registry: Replicas, secret: str) -> float:
    # After a restore, a registry may not know the tokens with which agents would register again.
    if etcd_cache.diverged or not etcd_cache.connected:
        return 0
    try:
        return float(
            (await registry.call(RegistryStub, "Status", StatusRequest(), secret, _STATUS_SECONDS)).steady_seconds
        )
    except ReachError:
        return 0
