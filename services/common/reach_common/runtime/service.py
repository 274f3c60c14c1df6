"""A host with what the core services add: a gRPC port with health and reflection, and a watch cache of etcd."""

import asyncio
import contextlib
import math
import socket
from collections.abc import Iterable
from time import monotonic
from typing import Any, TypeVar

from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from agentreach.transport import dial
from agentreach.transport.context import split_addresses
from reach_common.runtime.host import Host, refusing_to_start
from reach_common.runtime.own_ports import OwnPorts
from reach_common.runtime.settings import ServiceSettings
from reach_common.store import keys, service_registration
from reach_common.store.cluster_state import ClusterState
from reach_common.store.etcd import Etcd
from reach_common.store.watch_cache import WatchCache

S = TypeVar("S", bound=ServiceSettings)

_ANYWHERE = ("0.0.0.0", "[::]")
_PORTS_LEASE_SECONDS = 30


class Service(Host[S]):
    def __init__(self, settings: S, tasks: asyncio.TaskGroup, exits: contextlib.AsyncExitStack) -> None:
        super().__init__(settings, tasks, exits)
        self.readiness.append(lambda: None if self.etcd_cache.loaded.is_set() else "etcd")
        self.metrics.append(self._etcd_metrics)
        self.grpc_services: list[str] = []
        options = {
            "grpc.server_handshake_timeout_ms": math.ceil(settings.handshake_seconds * 1000),
            "grpc.max_allowed_incoming_connections": settings.max_connections,
        }
        self.grpc, bound = dial.listen(settings.listen, options=options)
        host, _, port = bound.rpartition(":")
        self.address = settings.advertise or (f"{socket.gethostname()}:{port}" if host in _ANYWHERE else bound)
        self.addresses |= {bound, self.address, settings.ops}
        with refusing_to_start():
            password = settings.etcd_password.get_secret_value()
            self.etcd = Etcd(settings.etcd_addresses(), settings.etcd_user, password, settings.etcd_tls())
        exits.push_async_callback(self.etcd.close)
        self.etcd_cache = WatchCache(self.etcd)
        self.cluster = ClusterState(self.etcd_cache)

    def _status(self) -> dict[str, object]:
        return super()._status() | {"revision": self.etcd_cache.revision}

    def _etcd_metrics(self) -> Iterable[Metric]:
        cache = self.etcd_cache
        yield GaugeMetricFamily("reach_etcd_connected", "1 while the watch is live", cache.connected)
        yield GaugeMetricFamily("reach_etcd_revision", "The revision of the last change seen", cache.revision)
        yield GaugeMetricFamily("reach_etcd_silence_seconds", "Time since etcd was heard", monotonic() - cache.heard_at)
        yield GaugeMetricFamily("reach_etcd_diverged", "1 while etcd is empty or older than before", cache.diverged)
        yield CounterMetricFamily("reach_etcd_stalls", "Watches given up because they fell silent", cache.stalls)

    async def _start(self) -> None:
        status = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(status, self.grpc)
        listed = [*self.grpc_services, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(listed, self.grpc)
        self._protect_own_ports()
        self.spawn(self.etcd_cache.run())
        self.spawn(self._publish_health(status))
        await self.grpc.start()
        self.exits.push_async_callback(self.grpc.stop, 0.5)
        await super()._start()

    def _protect_own_ports(self) -> None:
        """Tells the other services this one's ports, and learns theirs."""
        given = [*self.addresses, *self.settings.etcd_addresses(), *split_addresses(self.settings.own_addresses or "")]
        self.spawn(OwnPorts(given, self.etcd, self.etcd_cache).run())
        pairs, advertised = (address.rpartition(":") for address in self.addresses), self.address.rpartition(":")[0]
        ports = " ".join(sorted(f"{advertised if host in _ANYWHERE else host}:{port}" for host, _, port in pairs))
        record = {keys.PORTS + self.address: ports.encode()}
        self.spawn(service_registration.hold(self.etcd, self.etcd_cache, record, _PORTS_LEASE_SECONDS))

    async def _publish_health(self, status: Any) -> None:
        published = None
        while True:
            ready = self._status()["ready"]
            if ready != published:
                published, states = ready, health_pb2.HealthCheckResponse
                for name in ("", *self.grpc_services):
                    await status.set(name, states.SERVING if ready else states.NOT_SERVING)
            await asyncio.sleep(0.1 if ready else 0.01)
