"""Puts the APIs behind the inbound checks and serves them. The protocols' SDKs speak ASGI, hence uvicorn."""

import asyncio
import contextlib
import functools
import logging
import math
import socket
from collections.abc import Iterator

import uvicorn
from mcp.server.transport_security import RequestBodyLimitMiddleware
from prometheus_client.core import GaugeMetricFamily
from starlette.applications import Starlette
from starlette.routing import Mount, Route
from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol
from yarl import URL

from agentreach.transport.context import split_addresses
from agentreach.transport.framing import STEP_BYTES
from reach_common.net import contexts
from reach_common.runtime.connections import TIMEOUT_FACTORS, Wait, Waiting, Watched
from reach_common.runtime.host import Host
from reach_common.wire import protobuf_json
from reach_gateway.a2a.server import routes as a2a_routes
from reach_gateway.callers import Callers
from reach_gateway.inbound import MAX_BODY_BYTES, InboundChecks, send_refusal
from reach_gateway.mcp.server import McpServer
from reach_gateway.openai.errors import send_error
from reach_gateway.openai.server import OpenAiServer
from reach_gateway.settings import Settings


class WatchedConnection(Watched, H11Protocol):
    """Tells the sweep for slow clients what one of uvicorn's connections waits for."""

    _received = 0

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        super().data_received(data)

    def request_wait(self) -> Waiting | None:
        if not self.cycle:
            return Wait.FIRST_REQUEST, None
        if self.cycle.response_complete:
            return Wait.NEXT_REQUEST, self.cycle
        return (Wait.BODY, (self.cycle, self._received // STEP_BYTES)) if self.cycle.more_body else None


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # They are the host's.


async def serve(gateway: Host[Settings]) -> None:
    settings = gateway.settings
    protobuf_json.speed_up()
    for library in ("mcp", "a2a", "uvicorn"):
        # Here they are servers, whose faults nothing else reports. Below this level they log requests and payloads.
        logging.getLogger(library).setLevel(logging.WARNING)
    callers = Callers(split_addresses(settings.routers), settings.max_clients)
    gateway.exits.push_async_callback(callers.close)
    gateway.metrics.append(lambda: [GaugeMetricFamily("reach_gateway_clients", "Tokens with a client", len(callers))])

    mcp = McpServer()
    gateway.spawn(mcp.run())
    routes = [Route("/mcp", mcp), *a2a_routes(settings.gateway_url)]
    public, own = URL(settings.gateway_url or ""), URL(f"//{settings.listen}")
    # A proxy may or may not strip the prefix.
    mounts = [Mount(prefix, routes=routes)] if (prefix := public.path.rstrip("/")) else []
    apis = Starlette(routes=[*routes, *mounts])
    apis.router.redirect_slashes = False
    hosts = [*filter(None, (public.raw_host, own.raw_host, *split_addresses(settings.allowed_hosts)))]
    checked = functools.partial(InboundChecks, callers=callers, hosts=hosts, max_requests=settings.max_connections // 2)
    chat = checked(OpenAiServer(), send_error)
    others = checked(RequestBodyLimitMiddleware(apis, MAX_BODY_BYTES), send_refusal)

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].startswith(f"{prefix}/v1/"):
            scope["path"] = scope["path"].removeprefix(prefix)
        await (chat if scope["path"].startswith("/v1/") else others)(scope, receive, send)

    server = _Server(
        uvicorn.Config(
            dispatch,
            http=type("Connection", (WatchedConnection,), {"watcher": gateway.connections}),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=math.ceil(TIMEOUT_FACTORS[Wait.NEXT_REQUEST] * settings.slow_client_seconds),
            timeout_graceful_shutdown=math.ceil(settings.drain_seconds),
        )
    )
    server.config.load()
    server.config.ssl = contexts.for_server(gateway.tls, mutual=gateway.tls.mutual)
    try:
        family = socket.AF_INET6 if settings.listen.startswith("[") else socket.AF_INET
        listener = socket.create_server((own.raw_host, own.port), family=family, backlog=1024)
    except OSError as error:
        raise OSError(f"cannot listen on {settings.listen}: {error.strerror}") from None
    serving = gateway.spawn(server.serve([listener]))

    async def drain() -> None:
        server.should_exit = True
        await asyncio.wait([serving])

    gateway.drains.append(drain)
