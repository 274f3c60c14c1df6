"""The life of a service process: settings, logs, health, metrics, and a graceful stop."""

import asyncio
import concurrent.futures
import contextlib
import gc
import logging
import signal
import ssl
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import uvloop
from aiohttp import web
from prometheus_client import REGISTRY, Metric
from prometheus_client.registry import Collector
from pydantic import ValidationError

from agentreach.errors import ReachError
from agentreach.transport import tls
from reach_common.net import contexts, guard
from reach_common.net.address_rules import AddressRules
from reach_common.runtime import exposition, logs
from reach_common.runtime.connections import Connections, Shortcut, WatchedRunner
from reach_common.runtime.settings import HostSettings

log = logging.getLogger(__name__)

T = TypeVar("T")
S = TypeVar("S", bound=HostSettings)
H = TypeVar("H", bound="Host[Any]")


class Host(Collector, Generic[S]):
    """What a service's `assemble` builds on. At SIGTERM it turns unready, runs `drains`, and unwinds `exits`."""

    def __init__(self, settings: S, tasks: asyncio.TaskGroup, exits: contextlib.AsyncExitStack) -> None:
        self.settings = settings
        self.exits = exits
        self.drains: list[Callable[[], Awaitable[None]]] = []
        # Each says what the service still waits for, or nothing.
        self.readiness: list[Callable[[], str | None]] = [lambda: "nothing: it is draining" if self.draining else None]
        self.metrics: list[Callable[[], Iterable[Metric]]] = []
        # Each fetches what a source of metrics cannot read at once.
        self.before_scrape: list[Callable[[], Awaitable[None]]] = []
        self.draining = False
        self.connections = Connections(settings.max_connections, settings.slow_client_seconds)
        self._tasks = tasks
        # Both hold for the whole process, so that no link can be made without them.
        guard.rules = AddressRules(
            settings.allow_addresses, settings.deny_addresses, guard.is_local, settings.tenant_addresses
        )
        with refusing_to_start():
            self.tls = settings.tls()
        tls.use(self.tls)
        self.addresses: set[str] = set()
        self._admit(settings.listen)
        if not settings.ops_plaintext:
            self._admit(settings.ops)

    def _admit(self, address: str) -> None:
        with refusing_to_start():
            self.tls.check_listener(address, "--plaintext")
        self.addresses.add(address)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Runs until the service stops. If it fails the process exits, rather than limp on."""
        task = self._tasks.create_task(work)
        self.exits.push_async_callback(stop, task)
        return task

    async def serve_http(
        self, application: web.Application, address: str, shortcut: Shortcut | None = None
    ) -> web.AppRunner:
        self._admit(address)
        context = contexts.for_server(self.tls, mutual=self.tls.mutual)
        return await self._serve_http(application, address, context, shortcut)

    async def _serve_http(
        self,
        application: web.Application,
        address: str,
        context: ssl.SSLContext | None,
        shortcut: Shortcut | None = None,
    ) -> web.AppRunner:
        runner = WatchedRunner(application, self.connections, shortcut)
        await runner.setup()
        self.exits.push_async_callback(runner.cleanup)
        host, _, port = address.rpartition(":")
        try:
            await web.TCPSite(runner, host.strip("[]"), int(port), backlog=1024, ssl_context=context).start()
        except OSError as error:
            raise OSError(f"cannot listen on {address}: {error.strerror}") from None
        return runner

    def health_routes(self) -> list[web.RouteDef]:
        async def alive(_: web.Request) -> web.Response:
            return web.json_response({"alive": True})

        async def ready(_: web.Request) -> web.Response:
            status = self._status()
            return web.json_response(status, status=200 if status["ready"] else 503)

        return [web.get("/healthz", alive), web.get("/readyz", ready)]

    def collect(self) -> Iterable[Metric]:
        for source in self.metrics:
            yield from source()

    def _status(self) -> dict[str, object]:
        waiting = [reason for check in self.readiness if (reason := check())]
        return {"ready": not waiting, "waiting_for": waiting}

    async def _scrape(self, _: web.Request) -> web.StreamResponse:
        for refresh in self.before_scrape:
            await refresh()
        text = await exposition.render(REGISTRY.collect())
        response = web.Response(
            body=text, headers={"Content-Type": exposition.CONTENT_TYPE}, zlib_executor_size=1 << 16
        )
        response.enable_compression()
        return response

    async def _start(self) -> None:
        REGISTRY.register(self)
        self.spawn(self.connections.run())
        ops = web.Application()
        ops.add_routes([*self.health_routes(), web.get("/metrics", self._scrape)])
        # A kubelet's probes can speak TLS, but have no certificate to show.
        context = None if self.settings.ops_plaintext else contexts.for_server(self.tls, mutual=False)
        await self._serve_http(ops, self.settings.ops, context)


class _Loop(uvloop.Loop):
    """Bounds the TLS handshakes of every HTTP port, for which neither aiohttp nor uvicorn has a setting."""

    def __init__(self, handshake_seconds: float) -> None:
        super().__init__()
        self._handshake_seconds = handshake_seconds

    async def create_server(self, *arguments: Any, **options: Any) -> Any:
        if options.get("ssl"):
            options["ssl_handshake_timeout"] = self._handshake_seconds
        return await super().create_server(*arguments, **options)


@contextlib.contextmanager
def refusing_to_start() -> Iterator[None]:
    """Makes a ReachError end the process with its message, and no traceback."""
    try:
        yield
    except ReachError as error:
        raise OSError(error.message) from None


def in_daemon_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    """For long blocking work that must not keep the process from stopping."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        future.set_running_or_notify_cancel()
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(future)


async def stop(task: asyncio.Task[Any]) -> None:
    if not task.cancelling():
        task.cancel()
    await asyncio.wait([task])


def main(
    name: str,
    settings_type: type[HostSettings],
    host_type: type[H],
    assemble: Callable[[H], Awaitable[None]],
    argv: Sequence[str] | None = None,
) -> None:
    try:
        settings = settings_type(
            _cli_parse_args=list(sys.argv[1:] if argv is None else argv), _cli_prog_name=f"reach serve {name}"
        )
    except ValidationError as error:
        problems = (f"--{str(e['loc'][0]).replace('_', '-')}: {e['msg']}" for e in error.errors())
        sys.exit(f"reach serve {name}: {'; '.join(problems)}")
    logs.configure(name, settings.log_level)
    try:
        uvloop.run(_serve(settings, host_type, assemble), loop_factory=lambda: _Loop(settings.handshake_seconds))
    except* OSError as failures:
        log.error(str(failures.exceptions[0]))
        sys.exit(1)
    except* Exception:
        log.exception("stopped by a fault")
        sys.exit(1)


async def _serve(settings: HostSettings, host_type: type[H], assemble: Callable[[H], Awaitable[None]]) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with asyncio.TaskGroup() as tasks, contextlib.AsyncExitStack() as exits:
        # Loading libraries makes many objects, and hardly any garbage.
        gc.disable()
        service = host_type(settings, tasks, exits)
        await assemble(service)
        await service._start()
        # What start-up made stays for good, and calls make few cycles: collect seldom, and skip the former.
        gc.freeze()
        gc.set_threshold(20_000, 20, 20)
        gc.enable()
        log.info("listening", extra={"address": settings.listen, "ops": settings.ops})
        await stopping.wait()
        log.info("draining")
        service.draining = True
        await asyncio.gather(*(drain() for drain in service.drains))
    log.info("stopped")
