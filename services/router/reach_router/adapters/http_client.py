"""Sends a call's HTTP request with its headers and credentials, and judges the status of the response."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial

import aiohttp
from multidict import CIMultiDict

from agentreach.errors import ReachError
from agentreach.v1.frame_pb2 import RAN_NO
from agentreach.wire import payloads
from reach_common import dial
from reach_router.adapters import formats, statuses
from reach_router.adapters.auth.credentials import Proof
from reach_router.adapters.base import Exchange, call_headers
from reach_router.adapters.codecs import http_streams
from reach_router.adapters.codecs.http_requests import HttpRequest
from reach_router.adapters.context import Context
from reach_router.failures import Failed, Failure, Fault
from reach_router.payloads import charsets

_EXCERPT_BYTES = 300
# SOAP sends its faults with these, and then the fault says more than the status.
_FAULT_STATUSES = (400, 500)


class Reply:
    """A response whose body is still to be read."""

    def __init__(self, response: aiohttp.ClientResponse, proof: Proof) -> None:
        self._response = response
        self.without_secrets = proof.without_secrets
        self.headers = response.headers
        has_body = response.status not in (204, 205) and response.method != "HEAD"
        content_type = self.headers.get("Content-Type", "") if has_body else ""
        self.media_type = payloads.media_type(content_type)
        self.content_type = next(filter(str.isascii, (content_type, self.media_type)), payloads.BYTES)

    async def body(self) -> bytes:
        return await dial.read_body(self._response)

    async def read(self, format: formats.Format) -> tuple[bytes, str]:
        body = await self.body()
        try:
            return await formats.convert(format.read, body, self.content_type)
        except Failed as failed:
            if not failed.failure.own_code:
                raise
        # It is an error in spite of its status, so it may quote the credentials.
        return await formats.convert(format.read, self.without_secrets(body), self.content_type)

    def lines(self) -> AsyncIterator[bytes]:
        return http_streams.lines(self._response)

    def events(self) -> AsyncIterator[tuple[str, bytes]]:
        """Each server-sent event's name and data as they came, `[DONE]` too. A comment is named COMMENT."""
        has_end = "Content-Length" in self.headers or "chunked" in self.headers.get("Transfer-Encoding", "").lower()
        return http_streams.events(self._response, has_end)

    def release(self) -> None:
        self._response.release()


@contextlib.asynccontextmanager
async def send(
    exchange: Exchange, context: Context, request: HttpRequest, format: formats.Format = formats.JSON
) -> AsyncIterator[Reply]:
    """Gives a 2xx reply. All else raises Failed, also a broken connection or a ReachError while the reply is read.

    For a status, the failure has it as `own_code`, and the body as `detail`, read in `format` and without secrets.
    """
    try:
        exchange.note_started(False)
        ask = partial(_ask, exchange, context, request, format)
        reply = await context.credentials.present(exchange.envelope.meta.auth_token_ref, ask)
        try:
            yield reply
        finally:
            reply.release()
    except dial.NOT_CONNECTED as error:
        raise Failed(Failure(Fault.UNREACHABLE, f"cannot be reached ({dial.cause(error)})")) from None
    except (aiohttp.ClientError, OSError) as error:
        raise Failed(Failure(Fault.LOST, f"lost its connection during the call ({type(error).__name__})")) from None
    except ReachError as error:
        raise Failed(Failure(Fault.FINAL, error.message, error.code)) from None


async def _ask(
    exchange: Exchange, context: Context, request: HttpRequest, format: formats.Format, proof: Proof
) -> Reply:
    headers = CIMultiDict(format.headers)
    if format is formats.JSON and (accept := exchange.envelope.meta.accept):
        headers["Accept"] = accept
    headers.update(request.headers)
    headers.update(call_headers(exchange.envelope) | proof.headers)
    if proof.headers and "Cookie" in headers:
        headers["Cookie"] = _cookies(CIMultiDict(request.headers), CIMultiDict(proof.headers))
    session, tls = context.session(exchange.attempt.idempotent), context.credentials.ssl_context() or True
    exchange.note_started(True)
    response = await session.request(
        request.method,
        request.url,
        data=request.body,
        headers=headers,
        skip_auto_headers=("Content-Type",) if request.body is None else None,
        ssl=tls,
        allow_redirects=False,
    )
    reply = Reply(response, proof)
    if 200 <= response.status < 300:
        return reply
    async with response:
        failure = await _failure(response.status, reply, format, bool(proof.headers))
    exchange.note_started(failure.ran != RAN_NO)
    raise Failed(failure)


def _cookies(*sources: CIMultiDict[str]) -> str:
    """Of two with one name, the later stays."""
    cookies = (each.strip() for headers in sources for each in headers.get("Cookie", "").split(";"))
    return "; ".join({each.partition("=")[0]: each for each in cookies if each}.values())


async def _failure(status: int, reply: Reply, format: formats.Format, authenticated: bool) -> Failure:
    body, content_type = b"", reply.content_type
    # Without its body, the status still says what became of the request.
    with contextlib.suppress(aiohttp.ClientError, OSError, ReachError):
        body = reply.without_secrets(await reply.body())
        try:
            body, content_type = await formats.convert(format.read, body, content_type)
        except Failed as failed:
            if failed.failure.own_code and status in _FAULT_STATUSES:
                failed.failure.retry_after = statuses.retry_after(reply.headers)
                return failed.failure
            if failed.failure.own_code:
                body, content_type = failed.failure.detail, payloads.JSON
    detail = body
    with contextlib.suppress(ValueError):
        detail = charsets.to_utf8(body, charsets.label_in(content_type))
    failure = statuses.failure_of(
        status, str(status), excerpt(detail), body, content_type, headers=reply.headers, authenticated=authenticated
    )
    failure.detail = detail
    return failure


def excerpt(body: bytes) -> str:
    return body[:_EXCERPT_BYTES].decode(errors="replace").strip()
