"""Carries the requests of the MCP and A2A SDKs, which are written for httpx, over the router's own sessions.

The SDKs fold most failures into one error. A transport sees each request, so it can tell whether the agent ran.
"""

import asyncio
import contextlib
from abc import abstractmethod
from collections.abc import AsyncIterator, Mapping
from functools import partial
from typing import AnyStr, NoReturn

import aiohttp
import httpx2
from yarl import URL

from agentreach.v1.frame_pb2 import RAN_NO, RAN_YES
from agentreach.wire import payloads
from reach_common import dial
from reach_router.adapters import statuses
from reach_router.adapters.auth.credentials import Proof
from reach_router.adapters.base import Attempt, Exchange, call_headers
from reach_router.adapters.context import Context
from reach_router.failures import Failed, Failure, Fault

# An MCP result holds its payload twice, once of them escaped.
MAX_MESSAGE_BYTES = 3 * payloads.MAX_PAYLOAD
_SHUTDOWN_TIMEOUT_SECONDS = 2
_MAX_MESSAGE_CHARACTERS = 1000
_SESSION_HEADERS = ("host", "accept-encoding", "user-agent")


class Transport(httpx2.AsyncBaseTransport):
    """For one attempt or one description. `client` follows no redirect, and has no timeout, proxy or retry."""

    def __init__(
        self, context: Context, idempotent: bool = True, headers: Mapping[str, str] | None = None, ref: str = ""
    ) -> None:
        self._credentials, self._session = context.credentials, context.session(idempotent)
        self._headers, self._ref = dict(headers or {}), ref
        self.client = httpx2.AsyncClient(transport=self, timeout=None, trust_env=False, max_redirects=0)
        self.armed = False
        """The adapter sets it once the preliminaries are over, and the next request is the call."""
        self.sent = False
        """The call may have reached the agent."""
        self.status = 0
        self._proofs: list[Proof] = []
        self.failure: Failure | None = None
        """The first thing that went wrong on the wire."""
        self.bodies: list[bytearray] | None = None
        """If it is set, each response's body is kept here as well."""

    def without_secrets(self, words: AnyStr) -> AnyStr:
        for proof in self._proofs:
            words = proof.without_secrets(words)
        return words

    def explain(self, error: Exception) -> Failure:
        """For an error of the SDK that is not the agent's answer."""
        if self.failure is not None:
            return self.failure
        if not self.sent:
            cause = f"it answered {self.status}" if self.status >= 400 else type(error).__name__
            return Failure(Fault.DECLINED, f"does not speak its protocol at this endpoint ({cause})")
        if 400 <= self.status < 500:
            return statuses.failure_of(self.status, str(self.status))
        return Failure(Fault.LOST, f"gave no answer that could be read ({type(error).__name__})")

    def undescribed(self, error: Exception) -> Failed:
        """As `explain`, for an error while reading what the server offers."""
        return Failed(Failure(Fault.DECLINED, self.explain(error).message.removeprefix("the agent ")))

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if request.method == "GET" and "Mcp-Session-Id" in request.headers and "Last-Event-ID" not in request.headers:
            return httpx2.Response(405)  # A stream for news outside any call, of which none is wanted.
        if request.method == "DELETE":
            # The end of a session must not hold back or replace the answer that came before it.
            with contextlib.suppress(aiohttp.ClientError, OSError, Failed):
                async with asyncio.timeout(_SHUTDOWN_TIMEOUT_SECONDS):
                    (await self._request(request)).release()
            return httpx2.Response(204)
        sent_before = self.sent
        try:
            response = await self._request(request)
        except Failed as failed:
            self._refuse(failed.failure, sent_before)
        except dial.NOT_CONNECTED as error:
            self._refuse(Failure(Fault.UNREACHABLE, f"cannot be reached ({dial.cause(error)})"), sent_before)
        except (aiohttp.ClientError, OSError) as error:
            self._lose(error)
        # aiohttp has already undone any encoding.
        headers = [(name, value) for name, value in response.raw_headers if name.lower() != b"content-encoding"]
        return httpx2.Response(response.status, headers=headers, stream=_Body(self, response))

    async def _request(self, request: httpx2.Request) -> aiohttp.ClientResponse:
        return await self._credentials.present(self._ref, partial(self._ask, request, self.sent))

    async def _ask(self, request: httpx2.Request, sent_before: bool, proof: Proof) -> aiohttp.ClientResponse:
        if proof not in self._proofs:
            self._proofs.append(proof)
        own = {name: value for name, value in request.headers.items() if name not in _SESSION_HEADERS}
        body, tls = await request.aread() or None, self._credentials.ssl_context() or True
        self.sent = self.sent or self.armed
        response = await self._session.request(
            request.method,
            URL(str(request.url), encoded=True),
            data=body,
            headers=own | self._headers | proof.headers,
            ssl=tls,
            allow_redirects=False,
        )
        self.status = status = response.status
        # The protocol's own error may be in the body of a rejection, unless that is about who calls.
        if status < 300 or (statuses.is_rejection(status) and status not in (401, 403)):
            return response
        response.close()
        failure = statuses.failure_of(
            status, str(status), headers=response.headers, authenticated=bool(proof.headers), sent=self.sent
        )
        self.sent = sent_before or failure.ran != RAN_NO
        raise Failed(failure)

    def _refuse(self, failure: Failure, sent_before: bool) -> NoReturn:
        """What is said of a later request, such as a poll, says nothing of the call."""
        self.sent = sent_before or failure.ran != RAN_NO
        self._fail(Failure(Fault.LOST, f"took the call, and then: {failure.message}") if sent_before else failure)

    def _lose(self, error: Exception) -> NoReturn:
        when, fault = ("during", Fault.LOST) if self.sent else ("before", Fault.DECLINED)
        self._fail(Failure(fault, f"lost its connection {when} the call ({type(error).__name__})"))

    def _fail(self, failure: Failure) -> NoReturn:
        self.failure = self.failure or failure
        raise httpx2.TransportError(failure.message)


class _Body(httpx2.AsyncByteStream):
    def __init__(self, transport: Transport, response: aiohttp.ClientResponse) -> None:
        self._transport, self._response = transport, response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        has_events, size = self._response.content_type == "text/event-stream", 0
        if (bodies := self._transport.bodies) is not None:
            bodies.append(kept := bytearray())
        try:
            while piece := await self._response.content.readany():
                size = 0 if has_events and (b"\n\n" in piece or b"\r\n\r\n" in piece) else size + len(piece)
                if size > MAX_MESSAGE_BYTES:
                    self._transport._fail(statuses.too_large(RAN_YES if self._transport.sent else RAN_NO))
                if bodies is not None:
                    kept += piece
                yield piece
        except (aiohttp.ClientError, OSError) as error:
            self._transport._lose(error)

    async def aclose(self) -> None:
        self._response.release()


class HttpxExchange(Exchange):
    def __init__(self, attempt: Attempt, context: Context) -> None:
        super().__init__(attempt)
        ref = self.envelope.meta.auth_token_ref
        self.transport = Transport(context, attempt.idempotent, call_headers(self.envelope), ref)

    @abstractmethod
    async def outcome(self) -> tuple[bytes, str] | Failure | None:
        """As `exchange`, but a failure may still quote the credentials."""

    async def exchange(self) -> tuple[bytes, str] | Failure | None:
        if isinstance(outcome := await self.outcome(), Failure):
            clean = self.transport.without_secrets
            limit = None if outcome.code == "INPUT_REQUIRED" else _MAX_MESSAGE_CHARACTERS
            outcome.message = clean(outcome.message)[:limit]
            outcome.payload, outcome.detail = clean(outcome.payload), clean(outcome.detail)
        return outcome

    def progress(self, message: str = "", fraction: float | None = None) -> None:
        super().progress(self.transport.without_secrets(message), fraction)

    def cancel(self) -> bool:
        return super().cancel() and self.transport.sent


def rejection(message: str, own_code: str, body: tuple[bytes, str]) -> Failure:
    payload, content_type = statuses.within_limit(body)
    failure = Failure(Fault.FINAL, message or "the agent turned the request down", "REJECTED", own_code=own_code)
    failure.payload, failure.content_type, failure.detail = payload, content_type, payload
    return failure
