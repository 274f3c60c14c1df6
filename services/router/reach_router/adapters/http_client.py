"""Sends a call's HTTP request with its headers and credentials, and judges the status of the response."""

import contextlib
from collections.abc import AsyncIterator

import aiohttp
from multidict import CIMultiDict

from agentreach.errors import ReachError
from agentreach.v1.frame_pb2 import RAN_NO
from agentreach.wire import payloads
from reach_common import dial
from reach_router.adapters import formats, statuses
from reach_router.adapters.base import Exchange, call_headers
from reach_router.adapters.codecs import http_streams
from reach_router.adapters.codecs.http_requests import HttpRequest
from reach_router.adapters.context import Context
from reach_router.failures import Failed, Failure, Fault

_EXCERPT_BYTES = 300


class Reply:
    """A response whose body is still to be read, in one of three ways."""

    def __init__(self, response: aiohttp.ClientResponse, proof: dict[str, str]) -> None:
        self._response, self._proof = response, proof
        self.headers = response.headers
        content_type = self.headers.get("Content-Type", "")
        self.content_type = content_type if content_type.isascii() else payloads.BYTES
        self.media_type = payloads.media_type(self.content_type)

    async def body(self) -> bytes:
        return await dial.read_body(self._response)

    def lines(self) -> AsyncIterator[bytes]:
        return http_streams.lines(self._response)

    def events(self) -> AsyncIterator[tuple[str, bytes]]:
        """Each server-sent event's name and data as they came, `[DONE]` too. A comment is named COMMENT."""
        return http_streams.events(self._response)

    def without_secrets(self, error: bytes) -> bytes:
        """Servers like to quote the key that they refuse."""
        for value in self._proof.values():
            error = error.replace(value.split()[-1].encode(), b"[secret]")
        return error


@contextlib.asynccontextmanager
async def send(
    exchange: Exchange, context: Context, request: HttpRequest, format: formats.Format = formats.JSON
) -> AsyncIterator[Reply]:
    """Gives a 2xx reply. All else raises Failed, also a broken connection or a ReachError while the reply is read.

    For a status, the failure has it as `own_code`, and the body as `detail`, read in `format` and without secrets.
    """
    try:
        response, proof = await _respond(exchange, context, request, format)
        async with response:
            reply = Reply(response, proof)
            if not 200 <= response.status < 300:
                raise Failed(await _failure(response.status, reply, format, bool(proof)))
            yield reply
    except dial.NOT_CONNECTED as error:
        raise Failed(Failure(Fault.UNREACHABLE, f"cannot be reached ({dial.cause(error)})")) from None
    except (aiohttp.ClientError, OSError) as error:
        raise Failed(Failure(Fault.LOST, f"lost its connection during the call ({type(error).__name__})")) from None
    except ReachError as error:
        raise Failed(Failure(Fault.FINAL, error.message, error.code)) from None


async def _respond(
    exchange: Exchange, context: Context, request: HttpRequest, format: formats.Format
) -> tuple[aiohttp.ClientResponse, dict[str, str]]:
    accept = exchange.envelope.meta.accept
    headers = CIMultiDict(Accept=accept if accept and format is formats.JSON else format.accept)
    headers.update(request.headers)
    headers.update(call_headers(exchange.envelope))
    session, may_renew = context.session(exchange.attempt.idempotent), True
    while True:
        headers.update(proof := await exchange.authorize(context.credentials))
        tls = context.credentials.ssl_context() or True
        response = await session.request(
            request.method, request.url, data=request.body, headers=headers, ssl=tls, allow_redirects=False
        )
        if response.status != 401 or not (may_renew and context.credentials.refused(proof)):
            return response, proof
        response.release()
        may_renew = False


async def _failure(status: int, reply: Reply, format: formats.Format, authenticated: bool) -> Failure:
    try:
        body = reply.without_secrets(await reply.body())
    except (aiohttp.ClientError, OSError, ReachError):
        body = b""  # The status has said what became of the request.
    try:
        detail, content_type = await formats.convert(format.read, body, reply.content_type)
    except Failed:
        detail, content_type = body, reply.content_type
    if status == 429:
        seconds = statuses.retry_after(reply.headers)
        failure = Failure(Fault.THROTTLED, "answered 429", status=status, retry_after=seconds)
    elif status == 508:
        failure = Failure(Fault.FINAL, f"the agent answered 508: {excerpt(detail)}", "LOOP")
    elif status == 401 and authenticated:
        # Nothing is wrong with the caller's request.
        failure = Failure(Fault.FINAL, "the agent answered 401 to the router's credentials", "UNAVAILABLE", RAN_NO)
    elif 400 <= status < 500:
        message = f"the agent answered {status}: {excerpt(detail)}"
        failure = Failure(Fault.FINAL, message, "REJECTED", payload=detail, content_type=content_type)
    else:
        failure = Failure(Fault.FAILED, f"answered {status}", status=status)
    failure.own_code, failure.detail = str(status), detail
    return failure


def excerpt(body: bytes) -> str:
    return body[:_EXCERPT_BYTES].decode(errors="replace").strip()
