"""What every request passes first: the check of its host and origin, then of its token."""

import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import cast

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from yarl import URL

from agentreach import CallOptions, ReachError
from agentreach.transport import dial
from agentreach.wire import payloads
from agentreach.wire.listings import error_document
from reach_common.wire.call_headers import call_options
from reach_gateway.callers import Caller, Callers

# Room for the largest payload in base64.
MAX_BODY_BYTES = payloads.MAX_PAYLOAD * 3 // 2
_MAX_BODIES_BYTES = 512 * 1024 * 1024
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True, slots=True)
class RequestInfo:
    """Who made a request, and what its headers say about the call."""

    caller: Caller
    options: CallOptions
    headers: dict[str, str]
    """By their names in lower case."""

    @staticmethod
    def of(request: HTTPConnection | None) -> "RequestInfo":
        assert request is not None
        return cast(RequestInfo, request.scope["info"])


class InboundChecks:
    """`fail` tells a client of an error in its API's own way, given whether the response has started."""

    def __init__(
        self,
        api: ASGIApp,
        fail: Callable[[ReachError, Send, bool], Awaitable[None]],
        callers: Callers,
        hosts: Iterable[str],
        max_requests: int,
    ) -> None:
        self._api, self._fail, self._callers, self._max_requests = api, fail, callers, max_requests
        self._hosts = {*_LOOPBACK, *map(str.lower, hosts)} - {"0.0.0.0", "::"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Names travel in UTF-8. Of a header that is repeated, the first counts.
        headers = {name.decode(): value.decode(errors="replace") for name, value in reversed(scope["headers"])}
        sent: Message = {}

        async def noting(message: Message) -> None:
            nonlocal sent
            await send(sent := message)

        try:
            self._check_site("host", f"//{headers.get('host', '')}")
            if "origin" in headers:
                self._check_site("origin", headers["origin"])
            async with self._callers.admit(_token(headers)) as caller:
                if caller.requests > self._max_requests:
                    limit = f"a token may have {self._max_requests} requests open; --max-connections raises the limit"
                    raise ReachError("OVERLOADED", limit, retry_after=1)
                options = cast(CallOptions, call_options(lambda name: headers.get(name.lower())))
                scope["info"] = RequestInfo(caller, options, headers)
                with _counted(receive, caller, int(headers.get("content-length", 0))) as counting:
                    async with caller.while_valid():
                        await self._api(scope, counting, noting)
        except ReachError as error:
            if not sent or sent["type"] == "http.response.start" or sent.get("more_body"):
                await self._fail(error, send, bool(sent))

    def _check_site(self, what: str, url: str) -> None:
        """A web page can point a name of its own at this address, but cannot hide that name."""
        if _host_in(url) not in self._hosts:
            hint = "name it in --gateway-url or --allowed-hosts"
            raise ReachError("FORBIDDEN", f"this gateway does not serve the {what} {url.lstrip('/')!r:.100}: {hint}")


@functools.lru_cache(maxsize=64)
def _host_in(url: str) -> str | None:
    with contextlib.suppress(ValueError):
        return URL(url).raw_host
    return None


@contextlib.contextmanager
def _counted(receive: Receive, caller: Caller, announced: int) -> Iterator[Receive]:
    """The APIs keep a body until they have answered. One of unknown length is cut off where it passes the limit."""
    held = min(announced, MAX_BODY_BYTES)
    if caller.body_bytes + held > _MAX_BODIES_BYTES:
        limit = f"the open requests of a token may have {_MAX_BODIES_BYTES >> 20} MiB of bodies together"
        raise ReachError("OVERLOADED", limit, retry_after=1)

    async def counting() -> Message:
        nonlocal held
        message = await receive()
        held += (size := len(message.get("body", b"")))
        caller.body_bytes += size
        return {"type": "http.disconnect"} if size and caller.body_bytes > _MAX_BODIES_BYTES else message

    caller.body_bytes += held
    try:
        yield receive if announced else counting
    finally:
        caller.body_bytes -= held


def refusal(error: ReachError) -> JSONResponse:
    challenge = {"WWW-Authenticate": "Bearer"} if error.code == "UNAUTHENTICATED" else None
    return JSONResponse({"error": error_document(error)}, error.http_status, challenge)


async def send_refusal(error: ReachError, send: Send, has_started: bool) -> None:
    response = refusal(error)
    if not has_started:
        await send({"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers})
    await send({"type": "http.response.body", "body": b"" if has_started else response.body})


def _token(headers: dict[str, str]) -> str:
    if not (token := dial.token_in(headers.get("authorization", ""))):
        raise ReachError("UNAUTHENTICATED", "send a token, as `Authorization: Bearer TOKEN`")
    return token
