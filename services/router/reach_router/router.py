"""The parts that every call uses, wired together."""

from collections.abc import Callable, Iterable
from time import monotonic
from typing import TYPE_CHECKING

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from agentreach.alarms import Alarms
from reach_common.directory import Directory
from reach_common.shares import Shares
from reach_router.adapters import Adapters
from reach_router.embeddings import Embeddings
from reach_router.governance.gates import Capacity
from reach_router.governance.governor import Governor
from reach_router.governance.queues import WaitingRoom
from reach_router.ledger.link import LedgerLink
from reach_router.matcher import Matcher
from reach_router.observing.events import EventLink
from reach_router.records import Records
from reach_router.settings import Settings
from reach_router.similarity import Similarity
from reach_router.snapshot import Snapshot

if TYPE_CHECKING:
    from reach_router.observing.spans import Spans


class Router:
    def __init__(
        self, settings: Settings, directory: Directory, adapters: Adapters, clock: Callable[[], float] = monotonic
    ) -> None:
        self.directory = directory
        self.max_hops = settings.max_hops
        self.max_stream_seconds = settings.max_stream_seconds
        self.public_url = (
            settings.public_url or f"{'https' if settings.tls_cert else 'http'}://{settings.http}"
        ).rstrip("/")
        self.clock = clock
        self.alarms = Alarms(clock)
        self.records = Records()
        self.events = EventLink(directory)
        self.spans: Spans | None = None
        self.room = WaitingRoom(settings.max_queued, settings.max_queued_mib << 20)
        self.capacity = Capacity(self.room, settings.max_in_flight, settings.max_in_flight_mib << 20)
        self.governor = Governor(directory, self.room)
        url, key = settings.embeddings_url, settings.embeddings_key.get_secret_value()
        self.similarity = Similarity(Embeddings(url, settings.embeddings_model, key) if url else None)
        self.snapshot = Snapshot(directory, self.governor, adapters, self.similarity.note_change)
        self.ledger = LedgerLink(directory)
        self.matcher = Matcher(self.snapshot, directory, self.similarity, self.governor, self.capacity)
        mib = settings.max_queued_mib
        self.attended_bytes = Shares(
            mib << 20, f"{mib} MiB for nested calls that wait for a person", "--max-queued-mib"
        )

    def metrics(self) -> Iterable[Metric]:
        snapshot = self.snapshot
        down = sum(instance.down for instance in snapshot.instances.values())
        yield GaugeMetricFamily("reach_calls_in_flight", "Calls that hold room at the router", self.capacity.calls)
        yield GaugeMetricFamily("reach_bytes_in_flight", "Their payloads together", self.capacity.bytes)
        yield GaugeMetricFamily("reach_calls_queued", "Calls that wait for a limit", self.room.waiting)
        yield GaugeMetricFamily("reach_instances", "Instances in the routing table", len(snapshot.instances))
        yield GaugeMetricFamily("reach_instances_down", "Of those, the unreachable", down)
        yield GaugeMetricFamily("reach_instances_lapsed", "Of those, kept without a lease", snapshot.lapses.held)
        yield GaugeMetricFamily("reach_governor_linked", "1 while a governor is reached", self.governor.uplink.linked)
        yield GaugeMetricFamily("reach_ledger_linked", "1 while a ledger is reached", self.ledger.linked)
        labels = ["tenant", "capability", "agent", "version"]
        breakers = GaugeMetricFamily("reach_breaker_open", "1 while the breaker is open", labels=labels)
        for key, circuit in list(self.governor.circuits.items()):
            breakers.add_metric(key.split("/"), circuit.breaker.open)
        yield breakers
        yield from self.similarity.metrics()
        yield from self.events.metrics()
        yield from self.records.metrics()
