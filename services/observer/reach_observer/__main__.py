"""Assembles the observer."""

import asyncio
import importlib.util
import secrets
from collections.abc import Sequence
from pathlib import Path

from pydantic import Field, SecretStr
from yarl import URL

from agentreach.v1.events_pb2_grpc import add_EventsServicer_to_server
from agentreach.v1.observer_pb2_grpc import add_ObserverServicer_to_server
from agentreach.v1.store_pb2 import ServiceRecord
from reach_common.runtime import host, service
from reach_common.runtime.settings import Address, ServiceSettings
from reach_common.store import keys, service_registration
from reach_observer.console import site
from reach_observer.engines import Embedded, Engine, Server
from reach_observer.open_calls import OpenCalls
from reach_observer.queries import Queries
from reach_observer.servicers import EventsServicer, ObserverServicer
from reach_observer.store import Store

_LEASE_SECONDS = 5


class Settings(ServiceSettings):
    listen: Address = "127.0.0.1:7406"
    """host:port for gRPC."""
    console: Address = "127.0.0.1:7486"
    """host:port for the web console."""
    ops: Address = "127.0.0.1:7496"
    """host:port for /metrics, /healthz and /readyz, which need no token."""
    events: SecretStr = SecretStr("~/.reach/events")
    """A folder, or a ClickHouse server as http(s)://USER:PASSWORD@HOST:PORT/DATABASE. Replicas need a server."""
    events_days: float = Field(7, gt=0, le=366)
    """How long events are kept."""
    events_threads: int = Field(2, ge=1)
    """For a folder: how many threads one query may use."""
    events_memory_mib: int = Field(2048, ge=512)
    """For a folder: the memory beyond which queries and writes are refused."""


def _engine(settings: Settings) -> Engine:
    place = settings.events.get_secret_value()
    if place.startswith(("http://", "https://")):
        return Server(URL(place))
    if "://" in place or "?" in place:
        raise OSError("--events takes an http(s):// URL, or a folder with no question mark in its path")
    if not importlib.util.find_spec("chdb"):
        raise OSError("The observer needs the observer extra. In a clone of the project: pip install '.[observer]'")
    return Embedded(Path(place).expanduser().resolve(), settings.events_threads, settings.events_memory_mib * 2**20)


async def assemble(observer: service.Service[Settings]) -> None:
    settings = observer.settings
    engine = _engine(settings)
    observer.exits.push_async_callback(engine.close)
    store, open_calls = Store(engine, settings.events_days * 86400), OpenCalls()
    queries = Queries(store, open_calls)
    record = ServiceRecord(address=observer.address, secret=secrets.token_urlsafe(24))

    intake, answers = ObserverServicer(store, open_calls, record.secret), EventsServicer(observer.cluster, queries)
    add_ObserverServicer_to_server(intake, observer.grpc)  # type: ignore[arg-type]
    add_EventsServicer_to_server(answers, observer.grpc)  # type: ignore[arg-type]
    observer.grpc_services += ["agentreach.v1.Observer", "agentreach.v1.Events"]
    observer.metrics += [intake.metrics, answers.seconds.collect]

    announced = asyncio.Event()

    def waiting_for() -> str | None:
        if not store.opened.is_set():
            return f"its event store: {store.problem}"
        return None if announced.is_set() else "its announcement"

    async def announce() -> None:
        await store.opened.wait()
        records = {keys.OBSERVERS + observer.address: record.SerializeToString()}
        await service_registration.hold(
            observer.etcd, observer.etcd_cache, records, _LEASE_SECONDS, on_change=lambda _: announced.set()
        )

    observer.spawn(store.run())
    announcement = observer.spawn(announce())
    observer.readiness.append(waiting_for)
    observer.drains.append(lambda: host.stop(announcement))

    application = site.application(observer.cluster, queries)
    application.add_routes(observer.health_routes())
    await observer.serve_http(application, settings.console)


def main(argv: Sequence[str] | None = None) -> None:
    host.main("observer", Settings, service.Service, assemble, argv)


if __name__ == "__main__":
    main()
