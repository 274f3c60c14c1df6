"""Assembles the ledger."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Iterable, Sequence
from pathlib import Path

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from pydantic import Field, SecretStr

from agentreach.v1.ledger_pb2_grpc import add_LedgerServicer_to_server
from agentreach.v1.store_pb2 import ServiceRecord
from agentreach.v1.tasks_pb2_grpc import add_TasksServicer_to_server
from reach_common.identity.secrets import Secrets
from reach_common.runtime import host, service
from reach_common.runtime.settings import Address, ServiceSettings
from reach_common.store import etcd, keys, service_registration
from reach_common.store.etcd import EtcdError
from reach_ledger import sweeper
from reach_ledger.attendance import Attendance
from reach_ledger.backlog import Backlog
from reach_ledger.backlog_metrics import BacklogMetrics
from reach_ledger.changes import Changes
from reach_ledger.database import Database
from reach_ledger.exchange import ExchangeServer
from reach_ledger.outbox import OutboxDispatcher
from reach_ledger.restore_detection import RestoreDetection
from reach_ledger.servicer import TasksServicer

log = logging.getLogger(__name__)

_LEASE_SECONDS = 5


class Settings(ServiceSettings):
    listen: Address = "127.0.0.1:7403"
    """host:port for gRPC."""
    ops: Address = "127.0.0.1:7493"
    """host:port for /metrics, /healthz and /readyz, which need no token."""
    database: SecretStr = SecretStr("~/.reach/ledger.db")
    """The path of a SQLite file, or a postgresql:// URL. Replicas need PostgreSQL."""
    replace_database: str = ""
    """The id of an earlier database that is lost for good. Its keys may then run again."""
    retention_hours: float = Field(7 * 24, gt=0)
    """How long a task that has ended is kept, with its payload and reply."""
    max_open_tasks: int = Field(100_000, ge=1)
    """One caller's tasks that have not ended. A hundredth bounds its approvals, a tenth a channel's notices."""
    message_patience_hours: float = Field(24, gt=0)
    """How long a callback or chat message is tried before it counts as failed."""
    secrets_dir: Path | None = None
    """Holds each secret that policy names, as the file TENANT/NAME."""


async def assemble(ledger: service.Service[Settings]) -> None:
    settings, cluster = ledger.settings, ledger.cluster
    database = Database(settings.database.get_secret_value(), settings.retention_hours * 3600)
    record = ServiceRecord(address=ledger.address, secret=secrets.token_urlsafe(24))
    key, announced = keys.LEDGERS + ledger.address, asyncio.Event()

    etcd_cache = ledger.etcd_cache

    def chosen_database() -> str:
        entry = etcd_cache.stored.get(keys.LEDGER_DATABASE)
        return entry.value.decode() if entry else ""

    def is_stranger() -> bool:
        # Another database, even an empty one, would grant keys that have already run.
        return chosen_database() not in ("", database.id)

    backlog = Backlog(settings.max_open_tasks)
    attendance = Attendance(database)
    exchange = ExchangeServer(database, record.secret, is_stranger, backlog, attendance)
    changes = Changes(database)
    restores = RestoreDetection(database, ledger.etcd)
    outbox = OutboxDispatcher(database, cluster, Secrets(settings.secrets_dir), settings.message_patience_hours * 3600)
    add_LedgerServicer_to_server(exchange, ledger.grpc)  # type: ignore[arg-type]
    add_TasksServicer_to_server(TasksServicer(cluster, database, changes, outbox, backlog), ledger.grpc)  # type: ignore[arg-type]
    ledger.grpc_services += ["agentreach.v1.Ledger", "agentreach.v1.Tasks"]

    def waiting_for() -> str | None:
        if not database.is_up:
            return "its database"
        if is_stranger():
            return (
                f"the database that earlier ledgers used; to give that up, pass --replace-database {chosen_database()}"
            )
        return None if announced.is_set() else "its announcement"

    async def choose_database() -> None:
        await etcd_cache.loaded.wait()
        while True:
            if database.is_up and chosen_database() in {"", settings.replace_database} - {database.id}:
                seen = etcd_cache.stored.get(keys.LEDGER_DATABASE)
                with contextlib.suppress(EtcdError):
                    choice = etcd.put(keys.LEDGER_DATABASE, database.id.encode())
                    await ledger.etcd.commit(choice, unchanged={keys.LEDGER_DATABASE: seen.revision if seen else 0})
            await asyncio.sleep(1 if announced.is_set() else 0.02)

    async def announce() -> None:
        warned = False
        while not database.id or chosen_database() != database.id:
            if database.is_up and is_stranger() and not warned:
                log.error("waiting for %s", waiting_for())
                warned = True
            await asyncio.sleep(0.02)
        # Routers learn this process's secret only from its announcement.
        await restores.check()
        ledger.spawn(restores.keep_marking())
        announced.set()
        await service_registration.hold(ledger.etcd, etcd_cache, {key: record.SerializeToString()}, _LEASE_SECONDS)

    def metrics() -> Iterable[Metric]:
        running = sum(len(session.load.held) for session in exchange.sessions)
        yield GaugeMetricFamily("reach_ledger_database_up", "1 while writes go through", database.is_up)
        yield GaugeMetricFamily("reach_ledger_routers", "Routers that are connected", len(exchange.sessions))
        yield GaugeMetricFamily("reach_ledger_tasks_running", "Tasks that those routers have", running)
        yield CounterMetricFamily("reach_ledger_commits", "Write transactions", database.commits)

    for work in (database.run(), sweeper.run(database), outbox.run(), choose_database()):
        ledger.spawn(work)
    for work in (
        exchange.keep_alive(),
        exchange.dispatch(),
        exchange.scan(),
        attendance.run(),
        database.follow_replicas(),
    ):
        ledger.spawn(work)
    announcement = ledger.spawn(announce())
    ledger.readiness.append(waiting_for)
    backlog_metrics = BacklogMetrics(database, cluster)
    ledger.before_scrape.append(backlog_metrics.refresh)
    ledger.metrics += [metrics, backlog_metrics.metrics]
    ledger.drains += [lambda: host.stop(announcement), exchange.close, changes.close]


def main(argv: Sequence[str] | None = None) -> None:
    host.main("ledger", Settings, service.Service, assemble, argv)


if __name__ == "__main__":
    main()
