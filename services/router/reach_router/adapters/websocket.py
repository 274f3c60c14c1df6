"""Delivers to any WebSocket server: the payload is one message, and what comes back is the reply.

Each attempt has a connection of its own. So no call can get another's reply, the handshake carries the call's
headers, a slow reader holds back only its own stream, and closing the connection is the cancellation.
"""

import contextlib
import secrets
from urllib.parse import quote

import aiohttp
from aiohttp import WSCloseCode, WSMsgType
from pydantic_core import to_json

from agentreach.v1.frame_pb2 import RAN_NO
from agentreach.v1.store_pb2 import InstanceRecord
from agentreach.wire import payloads
from reach_common import dial
from reach_common.policy.protocols.websocket import Options
from reach_router.adapters import formats, statuses
from reach_router.adapters.auth.credentials import Proof
from reach_router.adapters.base import Attempt, Delivery, Exchange, call_headers
from reach_router.adapters.connections import close_later
from reach_router.adapters.context import Context, UrlAdapter
from reach_router.failures import Failed, Failure, Fault
from reach_router.payloads import exact_json

_NORMAL = (0, WSCloseCode.OK)  # A close frame need not have a code.
_STATUSES: dict[int, int] = {
    WSCloseCode.UNSUPPORTED_DATA: 400,
    WSCloseCode.INVALID_TEXT: 400,
    WSCloseCode.POLICY_VIOLATION: 400,
    WSCloseCode.INTERNAL_ERROR: 500,
    WSCloseCode.TRY_AGAIN_LATER: 503,
} | {4000 + status: status for status in range(400, 600)}


class WebSocketAdapter(UrlAdapter):
    def __init__(self, record: InstanceRecord, context: Context) -> None:
        super().__init__(record, context)
        self.capabilities = self.options(Options)

    def deliver(self, attempt: Attempt) -> Delivery:
        return _Conversation(attempt, self)


class _Conversation(Exchange):
    def __init__(self, attempt: Attempt, adapter: WebSocketAdapter) -> None:
        super().__init__(attempt)
        self._adapter = adapter
        self._options = adapter.capabilities[self.envelope.header.target_capability]
        self._format = formats.choose(adapter.record.instance.agent.protocol, self._options)
        self._id = f"reach-{secrets.token_hex(12)}"
        self._proof = Proof({})

    async def exchange(self) -> tuple[bytes, str] | Failure | None:
        self._started = False
        content_type = self.envelope.content_type
        request, _ = await formats.convert(self._format.write, self._identified(self.attempt.payload), content_type)
        socket = await self._adapter.context.credentials.present(self.envelope.meta.auth_token_ref, self._connect)
        self._started = True
        try:
            # A server that hangs up on the request may have said why, so its answer is read in any case.
            with contextlib.suppress(aiohttp.ClientError, OSError):
                await socket.send_frame(request, WSMsgType.TEXT if payloads.is_json(content_type) else WSMsgType.BINARY)
            return await self._read(socket)
        except (aiohttp.ClientError, OSError):
            return _lost()
        finally:
            close_later(dial.close_websocket(socket))

    def _identified(self, payload: bytes) -> bytes:
        if (field := self._options.id_field) is None:
            return payload
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(value := exact_json.loads(payload), dict) and field not in value:
                return exact_json.dumps(value | {field: self._id}).encode()
        raise Failed.invalid(f"the payload must be a JSON object without the field {field}, which the router adds")

    async def _connect(self, proof: Proof) -> dial.WebSocket:
        url, context, self._proof = self._adapter.url, self._adapter.context, proof
        if self._options.path:
            url = url.with_path(url.raw_path.rstrip("/") + quote(self._options.path), encoded=True, keep_query=True)
        session, headers = context.session(idempotent=False), call_headers(self.envelope) | proof.headers
        tls = context.credentials.ssl_context()
        try:
            return await dial.websocket(session, url, headers, self._options.subprotocol, tls)
        except aiohttp.WSServerHandshakeError as error:
            status, has_proof = error.status, bool(proof.headers)
            failure = statuses.failure_of(
                status, str(status), headers=error.headers, authenticated=has_proof, sent=False
            )
            failure.message += " in the WebSocket handshake"
            raise Failed(failure) from None
        except (aiohttp.ClientError, OSError) as error:
            raise Failed(Failure(Fault.UNREACHABLE, f"cannot be reached ({dial.cause(error)})")) from None

    async def _read(self, socket: dial.WebSocket) -> tuple[bytes, str] | Failure | None:
        options = self._options
        while (frame := await socket.receive()).type in (WSMsgType.TEXT, WSMsgType.BINARY):
            if len(frame.data) > payloads.MAX_PAYLOAD:
                return statuses.too_large()
            # A text frame is UTF-8, whatever its XML declares.
            is_xml_text = frame.type is WSMsgType.TEXT and self._format is not formats.JSON
            content_type = "text/xml; charset=utf-8" if is_xml_text else ""
            message = await formats.convert(self._format.read, frame.data, content_type)
            if not self._is_ours(message):
                continue
            if not (options.stream or options.last):
                return message
            await self.send(*message)
            if options.last and formats.is_last(message, options.last):
                return None
        if frame.type is WSMsgType.CLOSE:
            is_complete = options.stream and not options.last and frame.data in _NORMAL
            return None if is_complete else self._closed(frame.data, frame.extra or "")
        if isinstance(frame.data, aiohttp.WebSocketError) and frame.data.code == WSCloseCode.MESSAGE_TOO_BIG:
            return statuses.too_large()
        return _lost()

    def _is_ours(self, message: tuple[bytes, str]) -> bool:
        if (field := self._options.id_field) is None:
            return True
        value = payloads.as_value(*message)
        return isinstance(value, dict) and value.get(field) == self._id

    def _closed(self, code: int, reason: str) -> Failure:
        if code == WSCloseCode.MESSAGE_TOO_BIG:
            return Failure(Fault.FINAL, "the payload is larger than the agent accepts", "TOO_LARGE", RAN_NO)
        if code not in _STATUSES:
            return Failure(Fault.LOST, f"closed the connection before its reply was complete ({code})")
        reason = self._proof.without_secrets(reason)
        detail = to_json({"code": code, "message": reason})
        return statuses.failure_of(_STATUSES[code], str(code), reason, detail, authenticated=bool(self._proof.headers))


def _lost() -> Failure:
    return Failure(Fault.LOST, "lost its connection during the call")
