"""SSL contexts for HTTP that follow a process's certificate files, and that say why they refuse a client."""

import functools
import logging
import ssl
from collections.abc import Callable
from time import monotonic
from typing import Any

from agentreach.transport import handshakes
from agentreach.transport.tls import Pem, Tls

log = logging.getLogger(__name__)

_USE_HTTPS = b"HTTP/1.0 400 Bad Request\r\nContent-Length: 35\r\n\r\nThis port speaks TLS: use https://\n"
_LOG_EVERY_SECONDS = 1.0


class _Following(ssl.SSLContext):
    """Event loops call `wrap_bio` for each connection, which goes to a context made of the files as they are then."""

    def follow(self, tls: Tls, build: Callable[[Pem], ssl.SSLContext]) -> ssl.SSLContext:
        self._tls, self._build = tls, functools.lru_cache(maxsize=1)(build)
        return self

    def wrap_bio(self, incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO, *more: Any, **named: Any) -> ssl.SSLObject:
        connection = self._build(self._tls.pem()).wrap_bio(incoming, outgoing, *more, **named)
        if isinstance(connection, _Accepted):
            connection.incoming, connection.outgoing = incoming, outgoing
        return connection


class _Accepted(ssl.SSLObject):
    """Event loops drop a failed handshake without sending its alert, which leaves the client to guess."""

    incoming: ssl.MemoryBIO
    outgoing: ssl.MemoryBIO
    _refused = False
    _logged_at = -_LOG_EVERY_SECONDS

    def do_handshake(self) -> None:
        if self._refused:
            # Hanging up on a client that is still sending could cost it the alert.
            self.incoming.read()
            raise ssl.SSLWantReadError
        try:
            super().do_handshake()
        except (ssl.SSLWantReadError, ssl.SSLEOFError):
            raise
        except ssl.SSLError as error:
            self._refused, is_plaintext = True, getattr(error, "reason", "") == "HTTP_REQUEST"
            if is_plaintext:
                self.outgoing.read()
                self.outgoing.write(_USE_HTTPS)
            if monotonic() - _Accepted._logged_at >= _LOG_EVERY_SECONDS:
                _Accepted._logged_at = monotonic()
                cause = "a plaintext client" if is_plaintext else handshakes.describe(error)
                log.warning("a TLS handshake failed", extra={"cause": cause})
            # This makes the loop send what is waiting. The client then hangs up, or the handshake times out.
            raise ssl.SSLWantReadError from None


def for_server(tls: Tls, *, mutual: bool) -> ssl.SSLContext | None:
    def build(pem: Pem) -> ssl.SSLContext:
        context = pem.load_into(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        context.verify_mode = ssl.CERT_REQUIRED if mutual else ssl.CERT_NONE
        context.sslobject_class = _Accepted
        return context

    return _Following(ssl.PROTOCOL_TLS_SERVER).follow(tls, build) if tls.cert else None


def for_client(tls: Tls) -> ssl.SSLContext | None:
    """For a URL in the operator's settings, which may be a service of ours or a public one: it trusts both."""

    def build(pem: Pem) -> ssl.SSLContext:
        return pem.load_into(ssl.create_default_context())

    return _Following(ssl.PROTOCOL_TLS_CLIENT).follow(tls, build) if tls.ca else None
