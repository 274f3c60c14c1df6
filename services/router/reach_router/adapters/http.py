"""Delivers to any HTTP server: the payload is the body of a request, and the response is the reply."""

from typing import Any, NamedTuple

from agentreach.v1.store_pb2 import InstanceRecord
from agentreach.wire import exact_json, payloads
from reach_common.policy.protocols.http import Options
from reach_router.adapters import formats, http_client, statuses
from reach_router.adapters.base import Attempt, Delivery, Exchange
from reach_router.adapters.codecs import http_streams, soap
from reach_router.adapters.codecs.http_requests import HttpRequest, RequestBuilder
from reach_router.adapters.context import Context, UrlAdapter
from reach_router.adapters.http_client import Reply, excerpt
from reach_router.failures import Failed, Failure, Fault

_LINE_STREAMS = ("application/x-ndjson", "application/jsonl")


class _Capability(NamedTuple):
    options: Options
    builder: RequestBuilder
    format: formats.Format


class HttpAdapter(UrlAdapter):
    def __init__(self, record: InstanceRecord, context: Context) -> None:
        super().__init__(record, context)
        self.capabilities: dict[str, _Capability] = {}
        for id, options in self.options(Options).items():
            protocol = record.instance.agent.protocol
            format = formats.Soap(options, options.soap) if options.soap else formats.choose(protocol, options)
            self.capabilities[id] = _Capability(options, RequestBuilder(self.url, options, format.write), format)

    def deliver(self, attempt: Attempt) -> Delivery:
        return _Request(attempt, self)


class _Request(Exchange):
    def __init__(self, attempt: Attempt, adapter: HttpAdapter) -> None:
        super().__init__(attempt)
        self._context = adapter.context
        self._options, self._builder, self._format = adapter.capabilities[self.envelope.header.target_capability]

    async def exchange(self) -> tuple[bytes, str] | Failure | None:
        self._started = False
        request = await formats.convert(self._builder.build, self.attempt.payload, self.envelope.content_type)
        if self._options.soap and self._options.soap.username_token:
            request = self._with_login(request)
        async with http_client.send(self, self._context, request, self._format) as reply:
            if reply.media_type == "text/event-stream":
                return await self._relay_events(reply)
            if reply.media_type in _LINE_STREAMS:
                return await self._relay_lines(reply)
            if reply.headers.get("Reach-Input-Required", "").lower() == "true":
                return _question(await reply.body())
            return await reply.read(self._format)

    def _with_login(self, request: HttpRequest) -> HttpRequest:
        if (login := self._context.credentials.login(self.envelope.meta.auth_token_ref)) is None:
            raise Failed(Failure(Fault.DECLINED, "was not called: soap.username_token needs auth.basic"))
        return request._replace(body=soap.with_login(request.body or b"", *login))

    async def _relay_lines(self, reply: Reply) -> Failure | None:
        async for line in reply.lines():
            if line.strip():
                try:
                    chunk, _ = await formats.convert(formats.read_json, line, reply.content_type)
                except Failed:
                    return Failure(Fault.LOST, "sent a line that is not JSON")
                await self.send(chunk, payloads.JSON)
        return None

    async def _relay_events(self, reply: Reply) -> tuple[bytes, str] | Failure | None:
        # A router's own events hold JSON, and it names the trace of each call.
        is_json = "Reach-Trace-Id" in reply.headers or reply.headers.get("Reach-Events") == "json"
        chunks = formats.Events(self._format, self._options.events or ("json" if is_json else None))
        has_chunks = False
        async for name, data in reply.events():
            if name == "error":
                data = reply.without_secrets(data)
                if is_json and (status := (fields := _fields(data)).pop("status", None)) in range(400, 600):
                    detail = exact_json.dumps(fields)
                    return statuses.failure_of(int(status), str(status), excerpt(detail), detail)
                return Failure(Fault.FAILED, f"sent an error: {excerpt(data)}", own_code=name, detail=data)
            if data == http_streams.DONE:
                break
            if name in ("progress", "ping", http_streams.COMMENT):
                self._report(data if name == "progress" else b"")
            elif name == "done":
                fields = _fields(data) if is_json else {}
                if fields.get("input_required") is True:
                    return _question(data)
                if "payload" in fields and not has_chunks:
                    return exact_json.dumps(fields["payload"]), payloads.JSON
            elif data:
                has_chunks = True
                await self.send(*await formats.convert(chunks.read, data, reply.content_type))
        return None

    def _report(self, data: bytes) -> None:
        report = _fields(data)
        message, fraction = report.get("message"), report.get("fraction")
        is_fraction = isinstance(fraction, int | float) and 0 <= fraction <= 1
        self.progress(message if isinstance(message, str) else "", fraction if is_fraction else None)


def _fields(data: bytes) -> dict[str, Any]:
    value = payloads.as_value(data, payloads.JSON)
    return value if isinstance(value, dict) else {"message": value}


def _question(body: bytes) -> Failure:
    document = _fields(body)
    if not isinstance(prompt := document.get("prompt"), str):
        return Failure(Fault.FAILED, 'asked for input without a JSON body that has a "prompt"')
    payload = exact_json.dumps(document.get("payload"))
    return Failure(Fault.FINAL, prompt, "INPUT_REQUIRED", payload=payload, content_type=payloads.JSON)
