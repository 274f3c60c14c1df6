"""What every request passes first: the check of its host and origin, then of its token."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import cast

from starlette.datastructures import Headers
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

    @staticmethod
    def of(request: HTTPConnection | None) -> "RequestInfo":
        assert request is not None
        return cast(RequestInfo, request.scope["info"])


class InboundChecks:
    def __init__(self, apis: ASGIApp, callers: Callers, hosts: Iterable[str], max_requests: int) -> None:
        self._apis, self._callers, self._max_requests = apis, callers, max_requests
        self._hosts = {*_LOOPBACK, *map(str.lower, hosts)} - {"0.0.0.0", "::"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, sent = Headers(scope=scope), cast(Message, {})

        async def noting(message: Message) -> None:
            nonlocal sent
            await send(sent := message)

        async with contextlib.AsyncExitStack() as exits:
            try:
                self._check_site("host", f"//{headers.get('Host', '')}")
                if "Origin" in headers:
                    self._check_site("origin", headers["Origin"])
                caller = await exits.enter_async_context(self._callers.admit(_token(headers)))
                if caller.requests > self._max_requests:
                    limit = f"a token may have {self._max_requests} requests open; --max-connections raises the limit"
                    raise ReachError("OVERLOADED", limit, retry_after=1)
                receive = exits.enter_context(_counted(receive, caller, int(headers.get("Content-Length", 0))))
                scope["info"] = RequestInfo(caller, _options(headers))
                async with caller.while_valid():
                    await self._apis(scope, receive, noting)
            except ReachError as error:
                if not sent:
                    challenge = {"WWW-Authenticate": "Bearer"} if error.code == "UNAUTHENTICATED" else None
                    await refusal(error, challenge)(scope, receive, send)
                elif sent["type"] == "http.response.start" or sent.get("more_body"):
                    await send({"type": "http.response.body"})

    def _check_site(self, what: str, url: str) -> None:
        """A web page can point a name of its own at this address, but cannot hide that name."""
        with contextlib.suppress(ValueError):
            if URL(url).raw_host in self._hosts:
                return
        hint = "name it in --gateway-url or --allowed-hosts"
        raise ReachError("FORBIDDEN", f"this gateway does not serve the {what} {url.lstrip('/')!r:.100}: {hint}")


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


def refusal(error: ReachError, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"error": error_document(error)}, error.http_status, headers)


def _token(headers: Headers) -> str:
    if not (token := dial.token_in(headers.get("Authorization", ""))):
        raise ReachError("UNAUTHENTICATED", "send a token, as `Authorization: Bearer TOKEN`")
    return token


def _options(headers: Headers) -> CallOptions:
    # Starlette reads headers as Latin-1, and names travel in UTF-8.
    return cast(
        CallOptions, call_options(lambda name: headers.get(name, "").encode("latin-1").decode(errors="replace"))
    )
