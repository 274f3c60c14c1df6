"""Delivers to any HTTP server: the payload is the body of a request, and the response is the reply."""

from typing import Any

import aiohttp
from pydantic_core import to_json

from agentreach.errors import ReachError
from agentreach.v1.frame_pb2 import RAN_NO
from agentreach.v1.store_pb2 import InstanceRecord
from agentreach.wire import exact_json, payloads
from reach_common import dial
from reach_common.policy.protocols.http import Options
from reach_router.adapters import formats, statuses
from reach_router.adapters.base import Attempt, Delivery, Exchange, call_headers
from reach_router.adapters.codecs import http_streams, url_templates
from reach_router.adapters.context import Context, UrlAdapter
from reach_router.failures import Failed, Failure, Fault

_EXCERPT_BYTES = 300
_LINE_STREAMS = ("application/x-ndjson", "application/jsonl")


class HttpAdapter(UrlAdapter):
    def __init__(self, record: InstanceRecord, context: Context) -> None:
        super().__init__(record, context)
        protocol = record.instance.agent.protocol
        self.capabilities = {
            id: (options, formats.choose(protocol, options)) for id, options in self.options(Options).items()
        }

    def deliver(self, attempt: Attempt) -> Delivery:
        return _Request(attempt, self)


class _Request(Exchange):
    def __init__(self, attempt: Attempt, adapter: HttpAdapter) -> None:
        super().__init__(attempt)
        self._adapter = adapter
        self._proof: dict[str, str] = {}
        self._options, self._format = adapter.capabilities[self.envelope.header.target_capability]

    async def exchange(self) -> tuple[bytes, str] | Failure | None:
        try:
            async with await self._respond() as response:
                return await self._read(response)
        except dial.NOT_CONNECTED as error:
            return Failure(Fault.UNREACHABLE, f"cannot be reached ({dial.cause(error)})")
        except (aiohttp.ClientError, OSError) as error:
            return Failure(Fault.LOST, f"lost its connection during the call ({type(error).__name__})")
        except ReachError as error:
            return Failure(Fault.FINAL, error.message, error.code)

    async def _respond(self) -> aiohttp.ClientResponse:
        context, method, meta = self._adapter.context, self._options.method, self.envelope.meta
        payload, content_type = self.attempt.payload, self.envelope.content_type
        url = url_templates.fill(self._adapter.url, self._options, payload, content_type)
        headers, body = call_headers(self.envelope), None
        headers["Accept"] = meta.accept if meta.accept and self._format is formats.JSON else self._format.accept
        if method not in ("GET", "DELETE"):
            self._started = False
            body, headers["Content-Type"] = await formats.convert(self._format.write, payload, content_type)
        session, may_renew = context.session(self.attempt.idempotent), True
        while True:
            proof = await self.authorize(context.credentials)
            tls = context.credentials.ssl_context() or True
            response = await session.request(
                method, url, data=body, headers=headers | proof, ssl=tls, allow_redirects=False
            )
            if response.status != 401 or not (may_renew and context.credentials.refused(proof)):
                self._proof = proof
                return response
            response.release()
            may_renew = False

    async def _read(self, response: aiohttp.ClientResponse) -> tuple[bytes, str] | Failure | None:
        content_type = response.headers.get("Content-Type", "")
        content_type = content_type if content_type.isascii() else payloads.BYTES
        if not 200 <= response.status < 300:
            return await self._failure(response, content_type)
        media = payloads.media_type(content_type)
        if media == "text/event-stream":
            return await self._relay_events(response)
        if media in _LINE_STREAMS:
            return await self._relay_lines(response)
        body = await dial.read_body(response)
        if response.headers.get("Reach-Input-Required", "").lower() == "true":
            return _question(body)
        return await formats.convert(self._format.read, body, content_type)

    async def _failure(self, response: aiohttp.ClientResponse, content_type: str) -> Failure:
        status = response.status
        try:
            body = await dial.read_body(response)
        except (aiohttp.ClientError, OSError, ReachError):
            body = b""  # The status has said what became of the request.
        body = self._without_secrets(body)
        try:
            detail, content_type = await formats.convert(self._format.read, body, content_type)
        except Failed:
            detail = body
        if status == 429:
            seconds = statuses.retry_after(response.headers)
            failure = Failure(Fault.THROTTLED, "answered 429", status=status, retry_after=seconds)
        elif status == 508:
            failure = Failure(Fault.FINAL, f"the agent answered 508: {_excerpt(detail)}", "LOOP")
        elif status == 401 and self._proof:
            # Nothing is wrong with the caller's request.
            failure = Failure(Fault.FINAL, "the agent answered 401 to the router's credentials", "UNAVAILABLE", RAN_NO)
        elif 400 <= status < 500:
            message = f"the agent answered {status}: {_excerpt(detail)}"
            failure = Failure(Fault.FINAL, message, "REJECTED", payload=detail, content_type=content_type)
        else:
            failure = Failure(Fault.FAILED, f"answered {status}", status=status)
        failure.own_code, failure.detail = str(status), detail
        return failure

    async def _relay_lines(self, response: aiohttp.ClientResponse) -> Failure | None:
        async for line in http_streams.lines(response):
            if line.strip():
                if not formats.is_json(line):
                    return Failure(Fault.LOST, "sent a line that is not JSON")
                await self.send(line, payloads.JSON)
        return None

    async def _relay_events(self, response: aiohttp.ClientResponse) -> Failure | None:
        async for name, data in http_streams.events(response):
            if name == "error":
                data = self._without_secrets(data)
                return Failure(Fault.FAILED, f"sent an error: {_excerpt(data)}", own_code=name, detail=data)
            if name in ("progress", http_streams.COMMENT):
                self._report(data)
            elif name != "done":
                await self._relay(data)
        return None

    def _without_secrets(self, error: bytes) -> bytes:
        """Servers like to quote the key that they refuse."""
        for value in self._proof.values():
            error = error.replace(value.split()[-1].encode(), b"[secret]")
        return error

    def _report(self, data: bytes) -> None:
        report = payloads.as_value(data, payloads.JSON) or ""
        fields: dict[str, Any] = report if isinstance(report, dict) else {"message": report}
        message, fraction = fields.get("message"), fields.get("fraction")
        is_fraction = isinstance(fraction, int | float) and 0 <= fraction <= 1
        self.progress(message if isinstance(message, str) else "", fraction if is_fraction else None)

    async def _relay(self, text: bytes) -> None:
        if text:
            payload, content_type = await formats.convert(self._format.read, text)
            chunk = payload if content_type == payloads.JSON else to_json(text.decode(errors="replace"))
            if len(chunk) > payloads.MAX_PAYLOAD:
                raise payloads.too_large("a chunk of the reply")
            await self.send(chunk, payloads.JSON)


def _question(body: bytes) -> Failure:
    document = payloads.as_value(body, payloads.JSON)
    if not isinstance(document, dict) or not isinstance(prompt := document.get("prompt"), str):
        return Failure(Fault.FAILED, 'asked for input without a JSON body that has a "prompt"')
    payload = exact_json.dumps(document.get("payload"))
    return Failure(Fault.FINAL, prompt, "INPUT_REQUIRED", payload=payload, content_type=payloads.JSON)


def _excerpt(body: bytes) -> str:
    return body[:_EXCERPT_BYTES].decode(errors="replace").strip()
