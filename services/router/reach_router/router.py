"""The parts that every call uses, wired together."""

from collections.abc import Callable, Iterable
from time import monotonic
from typing import TYPE_CHECKING

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from agentreach.transport.timers import TimerWheel
from reach_common.limits.shares import Shares
from reach_common.store.cluster_state import ClusterState
from reach_router.adapters import Adapters
from reach_router.ledger.link import LedgerLink
from reach_router.limits.governor import Governor
from reach_router.limits.limiter import Capacity
from reach_router.limits.queues import QueueBudget
from reach_router.routing.embeddings import Embeddings
from reach_router.routing.matcher import Matcher
from reach_router.routing.similarity import Similarity
from reach_router.routing.table import RoutingTable
from reach_router.settings import Settings
from reach_router.telemetry.call_metrics import CallMetrics
from reach_router.telemetry.events import EventLink

if TYPE_CHECKING:
    from reach_router.telemetry.spans import Spans


class Router:
    def __init__(
        self, settings: Settings, cluster: ClusterState, adapters: Adapters, clock: Callable[[], float] = monotonic
    ) -> None:
        self.cluster = cluster
        self.max_hops = settings.max_hops
        self.max_stream_seconds = settings.max_stream_seconds
        self.public_url = (
            settings.public_url or f"{'https' if settings.tls_cert else 'http'}://{settings.http}"
        ).rstrip("/")
        self.clock = clock
        self.timers = TimerWheel(clock)
        self.call_metrics = CallMetrics()
        self.events = EventLink(cluster)
        self.spans: Spans | None = None
        self.room = QueueBudget(settings.max_queued, settings.max_queued_mib << 20)
        self.capacity = Capacity(self.room, settings.max_in_flight, settings.max_in_flight_mib << 20)
        self.governor = Governor(cluster, self.room)
        url, key = settings.embeddings_url, settings.embeddings_key.get_secret_value()
        self.similarity = Similarity(Embeddings(url, settings.embeddings_model, key) if url else None)
        self.table = RoutingTable(cluster, self.governor, adapters, self.similarity.note_change)
        self.ledger = LedgerLink(cluster)
        self.matcher = Matcher(self.table, cluster, self.similarity, self.governor, self.capacity)
        mib = settings.max_queued_mib
        self.attended_bytes = Shares(
            mib << 20, f"{mib} MiB for nested calls that wait for a person", "--max-queued-mib"
        )

    def metrics(self) -> Iterable[Metric]:
        table = self.table
        down = sum(instance.down for instance in table.instances.values())
        yield GaugeMetricFamily("reach_calls_in_flight", "Calls that hold room at the router", self.capacity.calls)
        yield GaugeMetricFamily("reach_bytes_in_flight", "Their payloads together", self.capacity.bytes)
        yield GaugeMetricFamily("reach_calls_queued", "Calls that wait for a limit", self.room.waiting)
        yield GaugeMetricFamily("reach_instances", "Instances in the routing table", len(table.instances))
        yield GaugeMetricFamily("reach_instances_down", "Of those, the unreachable", down)
        yield GaugeMetricFamily("reach_instances_lapsed", "Of those, kept without a lease", table.expiries.held)
        yield GaugeMetricFamily("reach_governor_linked", "1 while a governor is reached", self.governor.uplink.linked)
        yield GaugeMetricFamily("reach_ledger_linked", "1 while a ledger is reached", self.ledger.linked)
        labels = ["tenant", "capability", "agent", "version"]
        breakers = GaugeMetricFamily("reach_breaker_open", "1 while the breaker is open", labels=labels)
        for key, circuit in list(self.governor.circuits.items()):
            breakers.add_metric(key.split("/"), circuit.breaker.open)
        yield breakers
        yield from self.similarity.metrics()
        yield from self.events.metrics()
        yield from self.call_metrics.metrics()
