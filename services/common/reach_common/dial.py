"""The one place where services open HTTP, WebSocket and AMQP connections. gRPC's twin is agentreach.transport.dial."""

import asyncio
import contextlib
import ssl
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal

import aiohttp
from yarl import URL

from agentreach.transport import handshakes
from agentreach.transport.tls import Pem, default, is_loopback
from agentreach.wire import payloads
from reach_common.net import contexts, guard
from reach_common.net.guard import Egress

if TYPE_CHECKING:
    from aio_pika.abc import AbstractConnection

# Shorter than the fastest timeout tier, so that an attempt that never connects is known not to have run.
CONNECT_SECONDS = 1.5
_SHUTDOWN_TIMEOUT_SECONDS = 2
_AMQP_HEARTBEAT_SECONDS = 10

# What a request raises if there never was a connection to send it on.
NOT_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL)

# Compression costs both sides time, and holds back a stream. A server that compresses anyway is understood.
_HEADERS = {"User-Agent": "Agent-Reach", "Accept-Encoding": "identity"}

TENANT_HEADER = "Reach-Tenant"
# For callers that name no egress policy. The router sets it around each plug-in adapter.
implied_egress = ContextVar("implied_egress", default=guard.UNCONFINED)

WebSocket = aiohttp.ClientWebSocketResponse[Literal[False]]


def ssl_context(pem: Pem) -> ssl.SSLContext:
    return pem.load_into(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if pem.ca else ssl.create_default_context())


def cause(error: BaseException) -> str:
    """Why there is no connection, in words that quote nothing of the URL, which may hold a secret."""
    if refusal := guard.refusal_in(error):
        return refusal
    for each in (error.__cause__, error):
        if isinstance(each, ssl.SSLError):
            return f"TLS: {handshakes.describe(each)}"
        if isinstance(each, ConnectionRefusedError):
            return "nothing listens on its port"
    return type(error).__name__


def http_session(idle_seconds: float, egress: Egress | None = None) -> aiohttp.ClientSession:
    """A session with no hidden behaviour: no retries, cookies, proxies, pool limit or overall timeout.

    It obeys the egress policy, and names its tenant. Pass `allow_redirects=False` with each request.
    """
    egress = egress or implied_egress.get()
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=idle_seconds, socket_factory=egress.checked_socket)
    session = _session(connector)
    session.headers[TENANT_HEADER] = egress.tenant
    return session


class HttpSessions:
    """An `http_session` for each egress policy, since a connection is checked only as it opens."""

    def __init__(self, idle_seconds: float) -> None:
        self._idle_seconds = idle_seconds
        self._open: dict[Egress, aiohttp.ClientSession] = {}

    def of(self, egress: Egress) -> aiohttp.ClientSession:
        if (session := self._open.get(egress)) is None:
            session = self._open[egress] = http_session(self._idle_seconds, egress)
        return session

    async def release(self, egress: Egress) -> None:
        if (session := self._open.pop(egress, None)) is not None:
            await session.close()

    async def aclose(self) -> None:
        for egress in list(self._open):
            await self.release(egress)


def own_http_session(idle_seconds: float) -> aiohttp.ClientSession:
    """The same for a URL in this process's settings: with its certificate, and without the egress policy."""
    tls = contexts.for_client(default()) or True
    return _session(aiohttp.TCPConnector(limit=0, keepalive_timeout=idle_seconds, ssl=tls))


def check_own_url(what: str, url: URL) -> None:
    """For a URL of an `own_http_session`. Raises OSError, which keeps a service from starting."""
    if url.scheme == "http" and not (default().plaintext or is_loopback(f"{url.raw_host}:{url.port}")):
        advice = "use an https:// URL, or allow unencrypted traffic with --plaintext"
        raise OSError(f"refusing to use {what} at {url.raw_host} without TLS: {advice}")


def _session(
    connector: aiohttp.BaseConnector | None,
    middlewares: Sequence[aiohttp.ClientMiddlewareType] = (),
    is_owner: bool = True,
) -> aiohttp.ClientSession:
    session = aiohttp.ClientSession(
        connector=connector,
        connector_owner=is_owner,
        middlewares=middlewares,
        timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers=_HEADERS,
    )
    # aiohttp would repeat PUT and DELETE on a dropped connection, and has no public switch for that.
    session._retry_connection = False
    return session


async def read_body(response: aiohttp.ClientResponse) -> bytes:
    """Raises ReachError as soon as it is larger than a payload may be."""
    pieces, size = [], 0
    while piece := await response.content.readany():
        pieces.append(piece)
        if (size := size + len(piece)) > payloads.MAX_PAYLOAD:
            raise payloads.too_large("the reply")
    return b"".join(pieces)


async def websocket(
    session: aiohttp.ClientSession,
    url: URL,
    headers: Mapping[str, str],
    subprotocol: str | None,
    tls: ssl.SSLContext | None,
) -> WebSocket:
    """Through the connector of an `http_session`. It sends no pings, and gives text frames as bytes."""
    # ws_connect has no switch for redirects, which would take the credentials elsewhere.
    async with _session(session.connector, [_refuse_redirects], is_owner=False) as strict:
        return await strict.ws_connect(
            url,
            headers=headers,
            protocols=[subprotocol] if subprotocol else [],
            ssl=tls or True,
            max_msg_size=payloads.MAX_PAYLOAD + 1,
            decode_text=False,
        )


async def close_websocket(socket: WebSocket) -> None:
    """aiohttp's own limit does not cover a peer that has stopped reading, or one that keeps sending."""
    await asyncio.wait_for(socket.close(), _SHUTDOWN_TIMEOUT_SECONDS)


async def _refuse_redirects(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    response = await send(request)
    if 300 <= response.status < 400:
        response.close()
        raise aiohttp.WSServerHandshakeError(
            response.request_info, (), status=response.status, headers=response.headers
        )
    return response


async def amqp(
    url: URL, login: tuple[str, str] | None, tls: ssl.SSLContext | None, egress: Egress | None = None
) -> "AbstractConnection":
    """A connection that stays broken once it breaks. It needs the amqp extra."""
    import aio_pika
    from aiormq.connection import TransportFactory

    class Checked(TransportFactory):
        async def create(self, url: URL, **named: Any) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
            return await connect(url, await named["ssl_context_provider"].get_context() if is_secure else None, egress)

    is_secure = url.scheme == "amqps"
    # The library would take settings from the URL's query, among them files to read and whether to verify TLS.
    url = url.with_query(heartbeat=_AMQP_HEARTBEAT_SECONDS)
    if login is not None:
        url = url.with_user(login[0]).with_password(login[1])
    connection = aio_pika.Connection(url, ssl_context=tls)
    connection.kwargs["transport_factory"] = Checked()
    await connection.connect(CONNECT_SECONDS)
    return connection


async def connect(
    url: URL, tls: ssl.SSLContext | None = None, egress: Egress | None = None
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """A TCP connection that obeys the egress policy. Raises OSError."""
    name = url.raw_host if tls else None
    async with asyncio.timeout(CONNECT_SECONDS):
        *others, last = await guard.resolve(url, egress or implied_egress.get())
        for ip in others:
            with contextlib.suppress(OSError):
                return await asyncio.open_connection(ip, guard.port_of(url), ssl=tls, server_hostname=name)
        return await asyncio.open_connection(last, guard.port_of(url), ssl=tls, server_hostname=name)


async def accepts_connections(url: URL, egress: Egress | None = None) -> bool:
    try:
        _, writer = await connect(url, egress=egress)
    except OSError:
        return False
    writer.close()
    return True
