"""The router's side of the governor: its limits and breakers by key, and the stream that keeps them in step."""

import asyncio
import functools
from collections.abc import Iterable
from time import monotonic
from weakref import WeakValueDictionary

import grpc

from agentreach.transport import dial
from agentreach.v1.governor_pb2 import GovernRequest, GovernResponse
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
from reach_router.reconnecting import ReconnectingStream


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
        self._tick_due = self._ping_due = False
        self._leader: list[ServiceRecord] = []
        self._stream = ReconnectingStream(
            service="governor",
            replicas=self._last_leader,
            exchange=self._exchange,
            should_move=lambda record: cluster.governor not in (None, record),
            on_connected=lambda: self._set_linked(True),
            on_down=lambda: self._set_linked(False),
            on_tick=self._tick,
            tick_seconds=0.05,
            ping_ticks=4,
            idle_timeout_ticks=20,
        )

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
        await self._stream.run()

    def _last_leader(self) -> list[ServiceRecord]:
        # With etcd down or the record lost, the last leader is still the best guess.
        if self._cluster.governor is not None:
            self._leader = [self._cluster.governor]
        return self._leader

    async def _exchange(self, channel: grpc.aio.Channel, record: ServiceRecord) -> None:
        stub, metadata = GovernorStub(channel), dial.bearer(record.secret)
        share = functools.partial(self.affinity.share, lambda: stub.ShareAffinity(metadata=metadata))
        self._ping_due = True
        await self._stream.pump(stub.Govern(metadata=metadata), self._hear, self._next_request, self.uplink.wake, share)

    def _tick(self, ping_due: bool) -> None:
        if self.uplink.linked:
            self._tick_due = True
            self._ping_due |= ping_due
            self.uplink.wake.set()
        else:
            self._collect(self.uplink.active)

    def _next_request(self) -> GovernRequest | None:
        if not (self._tick_due or self._ping_due or self.uplink.urgent):
            return None
        request = self._collect(self.uplink.active if self._tick_due else self.uplink.urgent)
        request.ping, self._tick_due, self._ping_due = self._ping_due, False, False
        return request if request.ListFields() else None

    def _collect(self, items: Iterable[Shared]) -> GovernRequest:
        request, now, due = GovernRequest(), monotonic(), list(items)
        self.uplink.urgent.clear()
        for item in due:
            if not item.report(request, now):
                self.uplink.active.discard(item)
        return request

    async def _hear(self, response: GovernResponse) -> None:
        now = monotonic()
        for tokens in response.quotas:
            if quota := self.quotas.get(tokens.key):
                quota.on_grant(tokens, now)
        for grant in response.slots:
            if slots := self.slot_limits.get(grant.key):
                slots.on_grant(grant)
        for state in response.breakers:
            if state.open:
                self._open[state.key] = now + state.wait_seconds
            else:
                self._open.pop(state.key, None)
            if circuit := self.circuits.get(state.key):
                circuit.on_state(state, now)

    def _set_linked(self, linked: bool) -> None:
        if linked:
            self._open.clear()
        else:
            self.affinity.loaded.set()
            if not self.uplink.linked:
                return
        self.uplink.linked = linked
        now = monotonic()
        shared: list[Shared] = [*self.quotas.values(), *self.slot_limits.values(), *self.circuits.values()]
        for item in shared:
            item.relink(now)
