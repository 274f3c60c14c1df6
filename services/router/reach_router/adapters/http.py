"""Delivers to any HTTP server: the payload is the body of a request, and the response is the reply."""

from typing import Any

from pydantic_core import to_json

from agentreach.v1.store_pb2 import InstanceRecord
from agentreach.wire import exact_json, payloads
from reach_common.policy.protocols.http import Options
from reach_router.adapters import formats, http_client
from reach_router.adapters.base import Attempt, Delivery, Exchange
from reach_router.adapters.codecs import http_streams
from reach_router.adapters.codecs.http_requests import RequestBuilder
from reach_router.adapters.context import Context, UrlAdapter
from reach_router.adapters.http_client import Reply, excerpt
from reach_router.failures import Failure, Fault

_LINE_STREAMS = ("application/x-ndjson", "application/jsonl")


class HttpAdapter(UrlAdapter):
    def __init__(self, record: InstanceRecord, context: Context) -> None:
        super().__init__(record, context)
        self.capabilities: dict[str, tuple[RequestBuilder, formats.Format]] = {}
        for id, options in self.options(Options).items():
            format = formats.choose(record.instance.agent.protocol, options)
            self.capabilities[id] = RequestBuilder(self.url, options, format.write), format

    def deliver(self, attempt: Attempt) -> Delivery:
        return _Request(attempt, self)


class _Request(Exchange):
    def __init__(self, attempt: Attempt, adapter: HttpAdapter) -> None:
        super().__init__(attempt)
        self._context = adapter.context
        self._builder, self._format = adapter.capabilities[self.envelope.header.target_capability]

    async def exchange(self) -> tuple[bytes, str] | Failure | None:
        self._started = False
        request = await formats.convert(self._builder.build, self.attempt.payload, self.envelope.content_type)
        async with http_client.send(self, self._context, request, self._format) as reply:
            if reply.media_type == "text/event-stream":
                return await self._relay_events(reply)
            if reply.media_type in _LINE_STREAMS:
                return await self._relay_lines(reply)
            body = await reply.body()
        if reply.headers.get("Reach-Input-Required", "").lower() == "true":
            return _question(body)
        return await formats.convert(self._format.read, body, reply.content_type)

    async def _relay_lines(self, reply: Reply) -> Failure | None:
        async for line in reply.lines():
            if line.strip():
                if not formats.is_json(line):
                    return Failure(Fault.LOST, "sent a line that is not JSON")
                await self.send(line, payloads.JSON)
        return None

    async def _relay_events(self, reply: Reply) -> Failure | None:
        async for name, data in reply.events():
            if name == "error":
                data = reply.without_secrets(data)
                return Failure(Fault.FAILED, f"sent an error: {excerpt(data)}", own_code=name, detail=data)
            if name in ("progress", http_streams.COMMENT):
                self._report(data)
            elif name != "done":
                await self._relay(data)
        return None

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
