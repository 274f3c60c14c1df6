"""Turns a call's final result, or its chunks as they come, into an HTTP response."""

import asyncio
import contextlib
import math
import secrets
from collections import deque
from typing import Any

from aiohttp import web
from pydantic_core import to_json

from agentreach.errors import ReachError
from agentreach.transport.framing import CHUNK_OVERHEAD
from agentreach.v1.envelope_pb2 import Envelope
from agentreach.v1.frame_pb2 import End, Progress
from agentreach.wire import exact_json, payloads
from agentreach.wire.listings import error_document, to_dict
from agentreach.wire.replies import Progress as ProgressReport
from reach_common.identity.principals import Principal
from reach_router.inbound.http import http_transfers
from reach_router.pipeline.call import Call
from reach_router.pipeline.driver import Pipeline

EVENT_STREAM = "text/event-stream"
_EVENT_STREAM = EVENT_STREAM.encode()
KEEP_ALIVE = b": waiting\n\n"
KEEP_ALIVE_SECONDS = 15.0
_MAX_UNSENT_PROGRESS = 256


class HttpCall:
    """Receives the answer of one call."""

    def __init__(
        self, pipeline: Pipeline, caller: Principal, request: web.Request, head: bytes, payload: bytes
    ) -> None:
        self._request = request
        self._wants_events = _EVENT_STREAM in head and EVENT_STREAM in Envelope.FromString(head).meta.accept
        # Each is an event's name, its JSON, the content type behind that, and the credit that writing it earns.
        self._events: deque[tuple[bytes, bytes, str, int]] = deque()
        self._end: End | None = None
        self._payload = b""
        self._news: asyncio.Future[None] | None = None
        self._call = Call(pipeline, caller, self, 0, payload)
        pipeline.start(self._call, head)

    def data(self, call_id: int, payload: bytes, content_type: str, idempotent: bool = False) -> None:
        self._events.append((b"chunk", as_json(payload, content_type), content_type, len(payload) + CHUNK_OVERHEAD))
        self._notify()

    def progress(self, call_id: int, progress: Progress) -> None:
        if self._wants_events and len(self._events) < _MAX_UNSENT_PROGRESS:
            self._events.append((b"progress", progress_json(progress), "", 0))
            self._notify()

    def end(self, call_id: int, payload: bytes) -> End:
        self._end, self._payload = End(), payload
        self._notify()
        return self._end

    async def respond(self) -> web.StreamResponse:
        try:
            return await (self._stream() if self._wants_events else self._gather())
        finally:
            self._call.on_cancel()

    def _notify(self) -> None:
        if self._news is not None and not self._news.done():
            self._news.set_result(None)

    def _wait(self) -> asyncio.Future[None]:
        self._news = asyncio.get_running_loop().create_future()
        return self._news

    async def _gather(self) -> web.StreamResponse:
        chunks, size, has_base64 = [], 0, False
        try:
            while self._events or self._end is None:
                if not self._events:
                    await self._wait()
                    continue
                _, chunk, content_type, cost = self._events.popleft()
                has_base64 |= not payloads.is_json(content_type) and chunk.startswith(b"{")
                chunks.append(chunk)
                size += cost
                self._request[http_transfers.MEMORY].add(cost)
                if error := self._refusal_to_gather(size):
                    error.trace_id = self._call.trace_id
                    raise error
                self._call.on_credit(cost)
        finally:
            if size:
                self._request[http_transfers.MEMORY].add(-size)
        end = self._end
        if end.task_id:
            return _accepted(end)
        headers = _headers(end)
        if has_base64:
            headers["Reach-Base64"] = "true"
        if end.HasField("error"):
            if end.error.code != "INPUT_REQUIRED":
                return error_response(self._error(end), headers)
            headers |= {"Reach-Input-Required": "true", "Reach-Session": end.error.session_id}
            said = {"chunks": exact_json.loads(b"[%b]" % b",".join(chunks), as_written=True)} if chunks else {}
            return json_response(self._question(end) | said, headers=headers)
        if "Reach-Degraded" in headers:
            body, content_type = self._degraded(end), payloads.JSON
        elif end.streamed:
            body, content_type = b"[%b]" % b",".join(chunks), payloads.JSON
        else:
            body, content_type = self._payload, end.content_type or payloads.JSON
        headers["Content-Type"] = _printable(content_type)
        return web.Response(body=body, headers=headers)

    def _refusal_to_gather(self, size: int) -> ReachError | None:
        if size > payloads.MAX_PAYLOAD:
            return payloads.too_large("the streamed reply, gathered into one,")
        if size > http_transfers.PIECE and not (share := self._request[http_transfers.MEMORY]).fits():
            # Not retryable, since the agent has begun.
            message = f"the call was stopped in the middle of its reply: {share.refusal().message}"
            return ReachError("OVERLOADED", message, retryable=False)
        return None

    async def _stream(self) -> web.StreamResponse:
        if not self._events and self._end is None:
            await asyncio.wait([self._wait()], timeout=KEEP_ALIVE_SECONDS)
        if self._end is not None and self._end.task_id:
            return _accepted(self._end)
        if self._end is not None and not self._end.attempts and self._end.HasField("error"):
            # It never reached an agent, and no byte is out yet, so the status can still say so.
            return error_response(self._error(self._end), _headers(self._end))
        response = event_stream()
        response.headers["Reach-Trace-Id"] = self._call.trace_id
        with contextlib.suppress(ConnectionError):
            await response.prepare(self._request)
            if not self._events and self._end is None:
                await response.write(KEEP_ALIVE)
            while self._events or self._end is None:
                if self._events:
                    events, self._events = self._events, deque()
                    text = b"".join(event(name, data, content_type) for name, data, content_type, _ in events)
                    await http_transfers.write(self._request, response, text)
                    self._call.on_credit(sum(cost for _, _, _, cost in events))
                elif not (await asyncio.wait([self._wait()], timeout=KEEP_ALIVE_SECONDS))[0]:
                    await response.write(KEEP_ALIVE)
            await http_transfers.write(self._request, response, self._last_events(self._end))
            await response.write_eof()
        return response

    def _last_events(self, end: End) -> bytes:
        summary = {name: getattr(end, name) for name in ("agent", "version", "instance_id", "attempts", "trace_id")}
        if end.error.code == "INPUT_REQUIRED":
            return event(b"done", exact_json.dumps(summary | self._question(end)))
        if end.HasField("error"):
            return event(b"error", exact_json.dumps({"error": error_document(self._error(end))}))
        degraded = end.HasField("degraded")
        done = event(
            b"done", to_json(summary | {"replayed": end.replayed, "degraded": degraded, "streamed": end.streamed})
        )
        if end.streamed:
            return done
        if degraded:
            return b"degraded: true\n" + event(b"chunk", self._degraded(end)) + done
        return event(b"chunk", as_json(self._payload, end.content_type), end.content_type) + done

    def _error(self, end: End) -> ReachError:
        return ReachError.from_proto(end.error, payloads.as_value(self._payload, end.content_type))

    def _question(self, end: End) -> dict[str, Any]:
        payload = payloads.as_value(self._payload, end.content_type)
        return {
            "input_required": True,
            "prompt": end.error.message,
            "session_id": end.error.session_id,
            "payload": payload,
        }

    def _degraded(self, end: End) -> bytes:
        payload = payloads.as_value(self._payload, payloads.JSON)
        return exact_json.dumps({"degraded": True, **to_dict(end.degraded), "payload": payload})


def json_response(document: object, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(body=exact_json.dumps(document), status=status, headers=headers, content_type=payloads.JSON)


def error_response(error: ReachError, headers: dict[str, str] | None = None) -> web.Response:
    error.trace_id = error.trace_id or secrets.token_hex(16)
    headers = {"Reach-Trace-Id": error.trace_id, **(headers or {})}
    if error.retry_after or error.code == "RATE_LIMITED":
        headers["Retry-After"] = str(max(1, math.ceil(error.retry_after)))
    if error.code == "UNAUTHENTICATED":
        headers["WWW-Authenticate"] = "Bearer"
    return json_response({"error": error_document(error)}, error.http_status, headers)


def _accepted(end: End) -> web.Response:
    document = {"task_id": end.task_id} | ({"state": end.error.code} if end.HasField("error") else {})
    return json_response(document, 202, {"Reach-Trace-Id": end.trace_id, "Location": f"/v1/tasks/{end.task_id}"})


def event_stream() -> web.StreamResponse:
    headers = {"Content-Type": EVENT_STREAM, "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return web.StreamResponse(headers=headers)


def _headers(end: End) -> dict[str, str]:
    headers = {"Reach-Attempts": str(end.attempts), "Reach-Trace-Id": end.trace_id}
    if end.agent:
        headers |= {"Reach-Agent": end.agent, "Reach-Version": end.version, "Reach-Instance": end.instance_id}
    if end.replayed:
        headers["Reach-Replayed"] = "true"
    if end.HasField("degraded"):
        headers["Reach-Degraded"] = "true"
    return headers


def event(name: bytes, data: bytes, content_type: str = "") -> bytes:
    """`content_type` is that of the payload in `data`. By it a reader tells bytes from JSON that looks like them."""
    # In JSON a line break can only be white space, and in an event it would end the data.
    text = b"event: %b\ndata: %b\n\n" % (name, data.replace(b"\n", b" ").replace(b"\r", b" "))
    return text if payloads.is_json(content_type) else b"type: %b\n%b" % (_printable(content_type).encode(), text)


def _printable(content_type: str) -> str:
    return content_type if content_type.isprintable() else payloads.BYTES


def as_json(payload: bytes, content_type: str) -> bytes:
    return payload if payload and payloads.is_json(content_type) else to_json(payloads.as_value(payload, content_type))


def progress_json(progress: Progress) -> bytes:
    return to_json(ProgressReport.from_proto(progress), inf_nan_mode="null")
