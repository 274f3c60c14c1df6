"""Closes the HTTP connections of clients that keep a service waiting. One sweep serves all, so no request pays."""

import asyncio
import contextlib
import resource
from collections.abc import Awaitable, Callable, Hashable
from enum import Enum
from time import monotonic
from typing import Any, cast

from aiohttp import web

from agentreach.transport.framing import STEP_BYTES


class Wait(Enum):
    """What a service may wait for."""

    FIRST_REQUEST = "first request"
    BODY = "body"
    READER = "reader"
    NEXT_REQUEST = "next request"


# In multiples of --slow-client-seconds. Socket buffers hide a reader's steps, and proxies keep idle connections.
TIMEOUT_FACTORS = {Wait.FIRST_REQUEST: 1, Wait.BODY: 1, Wait.READER: 4, Wait.NEXT_REQUEST: 8}
# The second part changes whenever the client gets on.
Waiting = tuple[Wait, Hashable]


class Watched(asyncio.Protocol):
    """Goes before a server's own protocol among the bases of a class."""

    watcher: "Connections"
    _resumed = 0
    _blocked = False

    def request_wait(self) -> Waiting | None:
        """None while the client waits for the service."""
        raise NotImplementedError

    def give_up(self, wait: Wait) -> None:
        self.wire.abort()

    def waiting(self) -> Waiting | None:
        if (unsent := self.wire.get_write_buffer_size()) or self._blocked:
            return Wait.READER, (self._resumed, unsent)
        return self.request_wait()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.wire = cast(asyncio.Transport, transport)
        super().connection_made(transport)
        self.watcher.add(self)

    def connection_lost(self, exc: Any) -> None:
        self.watcher.remove(self)
        super().connection_lost(exc)

    def pause_writing(self) -> None:
        self._blocked = True
        super().pause_writing()

    def resume_writing(self) -> None:
        self._blocked, self._resumed = False, self._resumed + 1
        super().resume_writing()


class Connections:
    """Beyond `limit`, or half of the files that the process may open, idle ones are closed at once."""

    def __init__(self, limit: int, seconds: float) -> None:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):  # macOS reports a hard limit that it does not grant.
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self._limit = min(limit, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)
        self.seconds = seconds
        self._seen: dict[Watched, tuple[Waiting | None, float]] = {}

    def add(self, connection: Watched) -> None:
        self._seen[connection] = None, 0

    def remove(self, connection: Watched) -> None:
        self._seen.pop(connection, None)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self.seconds / 5)
            now, excess = monotonic(), len(self._seen) - self._limit
            for connection, (earlier, since) in list(self._seen.items()):
                if (waiting := connection.waiting()) != earlier:
                    self._seen[connection] = waiting, now
                elif waiting is not None and excess > 0 and waiting[0] in (Wait.FIRST_REQUEST, Wait.NEXT_REQUEST):
                    excess -= 1
                    connection.give_up(waiting[0])
                elif waiting is not None and now - since >= TIMEOUT_FACTORS[waiting[0]] * self.seconds:
                    connection.give_up(waiting[0])


def slow_body(seconds: float) -> str:
    return f"the body brought less than {STEP_BYTES >> 10} KiB in {seconds:g} s; --slow-client-seconds raises the limit"


class _Handler(Watched, web.RequestHandler):
    def request_wait(self) -> Waiting | None:
        if not self._request_in_progress:
            return Wait.NEXT_REQUEST if self._request_count else Wait.FIRST_REQUEST, self._request_count
        if (request := self._current_request) is None or request.content.is_eof():
            return None
        return Wait.BODY, (self._request_count, request.content.total_bytes // STEP_BYTES)

    def give_up(self, wait: Wait) -> None:
        request = self._current_request
        if wait is Wait.BODY and request is not None and request.content.exception() is None:
            self._lingering_time = 0  # The answer closes the connection, with no wait for the rest.
            request.content.set_exception(web.HTTPRequestTimeout(text=slow_body(self.watcher.seconds)))
        else:
            super().give_up(wait)


Shortcut = Callable[[web.Request], Awaitable[web.StreamResponse] | None]
"""Knows an application's busiest route on sight, which saves the search for it. It gives None for any other."""


class WatchedRunner(web.AppRunner):
    def __init__(self, application: web.Application, watcher: Connections, shortcut: Shortcut | None) -> None:
        super().__init__(application, shutdown_timeout=0.5)
        self._watcher, self._shortcut = watcher, shortcut

    async def _make_server(self) -> web.Server:
        plain, shortcut = await super()._make_server(), self._shortcut

        def handle(request: Any) -> Awaitable[web.StreamResponse]:
            return (shortcut and shortcut(request)) or plain.request_handler(request)

        server = _Server(handle, request_factory=plain.request_factory, handler_cancellation=True)
        server.watcher = self._watcher
        return server


class _Server(web.Server):
    watcher: Connections

    def __call__(self) -> web.RequestHandler:
        handler = _Handler(self, loop=self._loop, access_log=None)  # type: ignore[arg-type]
        handler.watcher = self.watcher
        return handler
