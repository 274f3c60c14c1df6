"""The router's side of the governor: its limits and breakers by key, and the stream that keeps them in step."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Iterable
from time import monotonic
from typing import Any
from weakref import WeakValueDictionary

import grpc

from agentreach.transport import dial
from agentreach.v1.governor_pb2 import BreakerState, GovernRequest, GovernResponse
from agentreach.v1.governor_pb2_grpc import GovernorStub
from agentreach.v1.store_pb2 import ServiceRecord
from reach_common.policy.schema import CircuitBreaker, RateLimit
from reach_common.store.cluster_state import ClusterState
from reach_router.limits.affinity import Affinity, UntilLoaded
from reach_router.limits.circuit import Circuit
from reach_router.limits.concurrency import ConcurrencyLimiter
from reach_router.limits.queues import QueueBudget
from reach_router.limits.rate import RateLimiter
from reach_router.limits.uplink import Shared, Uplink

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.05
_PING_TICKS = 4
# Counted in ticks, so that a pause of this process is not taken for the governor's silence.
_SILENT_TICKS = 20


class Governor:
    """Limits and breakers live as long as a route or a call uses them, and so outlast changes to either."""

    def __init__(self, cluster: ClusterState, room: QueueBudget) -> None:
        self._cluster = cluster
        self._room = room
        self.uplink = Uplink(lambda: len(cluster.routers) or 1)
        self.quotas: WeakValueDictionary[str, RateLimiter] = WeakValueDictionary()
        self.slot_limits: WeakValueDictionary[str, ConcurrencyLimiter] = WeakValueDictionary()
        self.circuits: WeakValueDictionary[str, Circuit] = WeakValueDictionary()
        # When each breaker that is open in the fleet takes a probe, also those that this router has not used.
        self._open: dict[str, float] = {}
        self.affinity = Affinity()
        self.until_loaded = UntilLoaded(room, self.affinity)
        self._silent_ticks = 0
        self._tick_due = self._ping_due = False

    @property
    def has_tried(self) -> bool:
        """Whether the router has the governor's table of sessions, or has found that it cannot get it."""
        return self.affinity.loaded.is_set()

    def quota(self, key: str, name: str, limit: RateLimit, revision: int) -> RateLimiter:
        quota = self.quotas.get(key) or RateLimiter(self._room, self.uplink, key, name, limit)
        self.quotas[key] = quota
        quota.configure(limit, revision)
        return quota

    def slots(self, key: str, name: str, limit: int, revision: int) -> ConcurrencyLimiter:
        slots = self.slot_limits.get(key) or ConcurrencyLimiter(self._room, self.uplink, key, name)
        self.slot_limits[key] = slots
        slots.configure(limit, revision)
        return slots

    def circuit(self, key: str, rule: CircuitBreaker) -> Circuit:
        if (circuit := self.circuits.get(key)) is None:
            circuit = self.circuits[key] = Circuit(self.uplink, key, rule)
            if key in self._open:
                circuit.breaker.hold_open(self._open[key])
        circuit.breaker.rule = rule
        return circuit

    def open_breakers(self) -> dict[str, float]:
        """When each takes its next probe."""
        known = {key: circuit.breaker for key, circuit in self.circuits.items()}
        unused = {key: probe_at for key, probe_at in self._open.items() if key not in known}
        return unused | {key: breaker.probe_at for key, breaker in known.items() if breaker.open}

    async def run(self) -> None:
        await asyncio.gather(self._follow_leader(), self.affinity.run(), self.until_loaded.run())

    async def _follow_leader(self) -> None:
        await self._cluster.etcd_cache.loaded.wait()
        record = None
        while True:
            # With etcd down or the record lost, the last leader is still the best guess.
            record = self._cluster.governor or record
            if record is not None:
                await self._converse(record)
            if self._cluster.governor in (None, record):
                self._set_linked(False)
                for _ in range(2):
                    await asyncio.sleep(_TICK_SECONDS)
                    self._collect(self.uplink.active)

    async def _converse(self, record: ServiceRecord) -> None:
        """Returns when the stream breaks or falls silent, or another governor leads."""
        self._silent_ticks = 0
        async with dial.channel(record.address, keepalive=False) as channel:
            exchange = asyncio.create_task(self._exchange(GovernorStub(channel), record.secret))
            try:
                for tick in itertools.count():
                    await asyncio.wait([exchange], timeout=_TICK_SECONDS)
                    self._silent_ticks += 1
                    replaced = self._cluster.governor not in (None, record)
                    if exchange.done() or replaced or self._silent_ticks > _SILENT_TICKS:
                        break
                    self._tick_due = True
                    self._ping_due |= tick % _PING_TICKS == 0
                    self.uplink.wake.set()
            finally:
                exchange.cancel()
                await asyncio.wait([exchange])
            if not exchange.cancelled():
                exchange.result()

    async def _exchange(self, stub: Any, secret: str) -> None:
        stream = stub.Govern(metadata=dial.bearer(secret))
        with contextlib.suppress(grpc.RpcError):
            if not isinstance(await stream.read(), GovernResponse):
                return
            self._set_linked(True)
            writer = asyncio.create_task(self._write(stream))
            sharing = asyncio.create_task(self.affinity.share(lambda: stub.ShareAffinity(metadata=dial.bearer(secret))))
            try:
                while isinstance(response := await stream.read(), GovernResponse):
                    self._silent_ticks = 0
                    self._hear(response)
            finally:
                writer.cancel()
                sharing.cancel()

    async def _write(self, stream: Any) -> None:
        uplink = self.uplink
        self._ping_due = True
        with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
            while True:
                uplink.wake.clear()
                request = self._collect(uplink.active if self._tick_due else uplink.urgent)
                request.ping, self._tick_due, self._ping_due = self._ping_due, False, False
                if request.ListFields():
                    await stream.write(request)
                await uplink.wake.wait()

    def _collect(self, items: Iterable[Shared]) -> GovernRequest:
        request, now, due = GovernRequest(), monotonic(), list(items)
        self.uplink.urgent.clear()
        for item in due:
            if not item.report(request, now):
                self.uplink.active.discard(item)
        return request

    def _hear(self, response: GovernResponse) -> None:
        now = monotonic()
        for tokens in response.quotas:
            if quota := self.quotas.get(tokens.key):
                quota.on_grant(tokens, now)
        for grant in response.slots:
            if slots := self.slot_limits.get(grant.key):
                slots.on_grant(grant)
        for state in response.breakers:
            self._hear_breaker(state, now)

    def _hear_breaker(self, state: BreakerState, now: float) -> None:
        if state.open:
            self._open[state.key] = now + state.wait_seconds
        else:
            self._open.pop(state.key, None)
        if circuit := self.circuits.get(state.key):
            circuit.on_state(state, now)

    def _set_linked(self, linked: bool) -> None:
        if not linked:
            self.affinity.loaded.set()
            if not self.uplink.linked:
                return
        if linked:
            log.info("linked to the governor")
            self._open.clear()
        else:
            log.warning("lost the governor; using an equal share of each limit")
        self.uplink.linked = linked
        now = monotonic()
        shared: list[Shared] = [*self.quotas.values(), *self.slot_limits.values(), *self.circuits.values()]
        for item in shared:
            item.relink(now)
