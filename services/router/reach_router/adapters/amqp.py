"""Delivers through an AMQP 0-9-1 broker: the payload is published with `reply_to` and `correlation_id`."""

import asyncio
import contextlib

from aio_pika import Message
from aio_pika.abc import AbstractIncomingMessage
from aiormq.exceptions import ChannelAccessRefused, ChannelNotFoundEntity, ChannelPreconditionFailed, PublishError
from yarl import URL

from agentreach.v1.frame_pb2 import RAN_NO
from agentreach.v1.store_pb2 import InstanceRecord
from agentreach.wire import payloads
from reach_common.policy.protocols.amqp import Options
from reach_router.adapters import formats, statuses
from reach_router.adapters.amqp_lines import BROKEN, Broker, Line
from reach_router.adapters.base import Adapter, Attempt, Delivery, Exchange, call_headers
from reach_router.adapters.connections import ConnectionPool
from reach_router.adapters.context import Context
from reach_router.failures import Failed, Failure, Fault

_MAX_PROPERTY_BYTES = 255


class AmqpAdapter(Adapter):
    def __init__(self, record: InstanceRecord, context: Context) -> None:
        super().__init__(record)
        self.capabilities = self.options(Options)
        self._url = URL(record.instance.agent.endpoint)
        self._credentials = context.credentials
        self._egress = context.egress
        self._pool = ConnectionPool[Broker]()

    def connected(self, ref: str = "") -> contextlib.AbstractAsyncContextManager[Broker]:
        login, tls = self._credentials.login(ref), self._credentials.ssl_context()
        return self._pool.use(ref, (login, tls), lambda: Broker(self._url, login, tls, self._egress))

    def deliver(self, attempt: Attempt) -> Delivery:
        return _Request(attempt, self)

    async def probe(self) -> bool:
        try:
            async with self.connected():
                return True
        except Failed as failed:
            return failed.failure.fault is not Fault.UNREACHABLE

    def retire(self) -> None:
        self._pool.retire()


class _Request(Exchange):
    def __init__(self, attempt: Attempt, adapter: AmqpAdapter) -> None:
        super().__init__(attempt)
        self._adapter = adapter
        self._options = adapter.capabilities[self.envelope.header.target_capability]
        self._format = formats.choose(adapter.record.instance.agent.protocol, self._options)
        self._deadline = asyncio.get_running_loop().time() + self.envelope.meta.timeout_ms / 1000

    async def exchange(self) -> tuple[bytes, str] | Failure | None:
        self._started = False
        body, content_type = await formats.convert(self._format.write, self.attempt.payload, self.envelope.content_type)
        if len(content_type.encode()) > _MAX_PROPERTY_BYTES:
            raise Failed.invalid(f"AMQP carries a content type of at most {_MAX_PROPERTY_BYTES} bytes")
        try:
            async with self._adapter.connected(self.envelope.meta.auth_token_ref) as broker, broker.line() as line:
                await self._publish(line, body, content_type)
                return await self._read(line)
        except (*BROKEN, asyncio.CancelledError) as error:
            # The library cancels whoever waits on a connection whose heartbeats have stopped.
            if isinstance(error, asyncio.CancelledError) and self._task.cancelling():
                raise
            if self._started:
                return Failure(Fault.LOST, f"got no reply through the broker ({type(error).__name__})")
            return Failure(Fault.UNREACHABLE, f"cannot be reached: no reply queue was opened ({type(error).__name__})")

    async def _publish(self, line: Line, body: bytes, content_type: str) -> None:
        name, key = self._options.exchange, self._options.routing_key
        key = self.envelope.header.target_capability if key is None else key
        exchange = await line.channel.get_exchange(name, ensure=False) if name else line.channel.default_exchange
        message = Message(
            body,
            content_type=content_type,
            headers=dict(call_headers(self.envelope)),
            reply_to=line.reply_to,
            correlation_id=line.correlation_id,
            expiration=max(self._deadline - asyncio.get_running_loop().time(), 0.001),
        )
        self._started = True
        try:
            await exchange.publish(message, key, mandatory=True)
        except PublishError:
            raise Failed(Failure(Fault.UNREACHABLE, f"has no queue for the routing key {key!r}")) from None
        except (ChannelNotFoundEntity, ChannelAccessRefused, ChannelPreconditionFailed) as error:
            reason = f"the broker refused the request: {error.args[-1]!s:.200}"
            if "message size" in reason:
                raise Failed(Failure(Fault.FINAL, reason, "TOO_LARGE", RAN_NO)) from None
            raise Failed(Failure(Fault.DECLINED, f"was not called: {reason}")) from None

    async def _read(self, line: Line) -> tuple[bytes, str] | Failure | None:
        last, is_first = self._options.last, True
        while True:
            reply = await line.receive()
            if len(reply.body) > payloads.MAX_PAYLOAD:
                raise Failed(statuses.too_large())
            if not (status := _header(reply, "reach-status") or "200").startswith("2"):
                return await self._failure(status, reply)
            message = await self._translate(reply)
            more = not formats.is_last(message, last) if last else _header(reply, "reach-more") in ("true", "1")
            if is_first and not (more or last):
                return message
            if reply.body:
                await self.send(*message)
            elif more:
                self.progress()
            if not more:
                return None
            is_first = False

    async def _translate(self, reply: AbstractIncomingMessage) -> tuple[bytes, str]:
        content_type = reply.content_type or ""
        is_sound = content_type.isascii() and content_type.isprintable()
        return await formats.convert(self._format.read, reply.body, content_type if is_sound else "")

    async def _failure(self, status: str, reply: AbstractIncomingMessage) -> Failure:
        detail = reply.body
        with contextlib.suppress(Failed):
            detail, _ = await self._translate(reply)
        text = detail[:1024].decode(errors="replace")
        number = int(status) if len(status) == 3 and status.isdecimal() else 500
        detail, headers = detail if formats.is_json(detail) else b"", {"Retry-After": _header(reply, "retry-after")}
        return statuses.failure_of(number, status[:20], text, detail, headers=headers)


def _header(reply: AbstractIncomingMessage, name: str) -> str:
    """As text, whichever of AMQP's types it has."""
    value = next((value for key, value in reply.headers.items() if key.lower() == name), "")
    return (value.decode(errors="replace") if isinstance(value, bytes | bytearray) else str(value)).lower()
