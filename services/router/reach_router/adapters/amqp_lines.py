"""A connection to an AMQP broker, and its lines: each is a channel with a reply queue, lent to one attempt at a time.

A broker answers a bad publication by closing the channel. With a line to itself, an attempt knows that it was meant,
and takes no other along.
"""

import asyncio
import contextlib
import logging
import secrets
import ssl
from collections.abc import AsyncIterator

from aio_pika.abc import AbstractChannel, AbstractConnection, AbstractIncomingMessage
from aio_pika.exceptions import (
    AMQPConnectionError,
    AMQPError,
    AuthenticationError,
    ChannelInvalidStateError,
    ProbableAuthenticationError,
)
from yarl import URL

from reach_common import dial
from reach_common.net.guard import Egress
from reach_router.adapters.connections import SharedConnection, close_later
from reach_router.failures import Failed, Failure, Fault

BROKEN = (AMQPError, ChannelInvalidStateError, OSError, RuntimeError)

_IDLE_LINES = 32
# Beyond these, the chunks of a slow reader wait in the broker.
_PREFETCH = 4


def _without_traceback(record: logging.LogRecord) -> bool:
    """The library logs a broken connection as if it were a bug."""
    if record.exc_info and isinstance(error := record.exc_info[1], AMQPConnectionError):
        record.msg, record.args, record.exc_info = "an AMQP connection broke: %r", (error,), None
    return True


logging.getLogger("aiormq.connection").addFilter(_without_traceback)


class Line:
    def __init__(self, channel: AbstractChannel) -> None:
        self.channel = channel
        self.reply_to = ""
        self.correlation_id = ""
        self._inbox: asyncio.Queue[AbstractIncomingMessage | None] = asyncio.Queue()

    async def open(self) -> None:
        await self.channel.initialize()
        self.channel.close_callbacks.add(self._on_end)
        (await self.channel.get_underlay_channel()).on_consumer_cancel_callbacks.add(self._on_end)
        await self.channel.set_qos(prefetch_count=_PREFETCH)
        queue = await self.channel.declare_queue(exclusive=True, auto_delete=True)
        await queue.consume(self._on_message)
        self.reply_to = queue.name

    def is_clean(self) -> bool:
        return not self.channel.is_closed and self._inbox.empty()

    async def receive(self) -> AbstractIncomingMessage:
        if (message := await self._inbox.get()) is None:
            raise ConnectionError("the reply queue is gone")
        with contextlib.suppress(*BROKEN):  # The reply is no less good for that.
            await message.ack()
        return message

    async def _on_message(self, message: AbstractIncomingMessage) -> None:
        if self.correlation_id and message.correlation_id == self.correlation_id:
            self._inbox.put_nowait(message)
        else:
            await message.ack()

    def _on_end(self, *_: object) -> None:
        self._inbox.put_nowait(None)


class Broker(SharedConnection):
    def __init__(self, url: URL, login: tuple[str, str] | None, tls: ssl.SSLContext | None, egress: Egress) -> None:
        super().__init__((login, tls))
        self._url, self._login, self._tls, self._egress = url, login, tls, egress
        self._connection: AbstractConnection | None = None
        self._idle: list[Line] = []
        self._spare_channels = 0

    async def open(self) -> None:
        try:
            self._connection = await dial.amqp(self._url, self._login, self._tls, self._egress)
        except (AuthenticationError, ProbableAuthenticationError):
            raise Failed(Failure(Fault.DECLINED, "was not called: the broker refused the router's login")) from None
        except Exception as error:
            raise Failed(Failure(Fault.UNREACHABLE, f"cannot be reached ({dial.cause(error)})")) from None
        assert self._connection.transport is not None
        self._spare_channels = self._connection.transport.connection.connection_tune.channel_max or 65535

    def is_open(self) -> bool:
        return self._connection is not None and self._connection.connected.is_set()

    async def close(self) -> None:
        if self._connection is not None:
            await self._connection.close()

    @contextlib.asynccontextmanager
    async def line(self) -> AsyncIterator[Line]:
        """With a new correlation id. A line that is left by an error, or a cancellation, goes with its queue."""
        while self._idle and not self._idle[-1].is_clean():
            close_later(self._close_line(self._idle.pop()))
        line, is_reusable = self._idle.pop() if self._idle else self._new_line(), False
        try:
            if not line.reply_to:
                await line.open()
            line.correlation_id = secrets.token_hex(16)
            yield line
            is_reusable = line.is_clean()
        finally:
            line.correlation_id = ""
            if is_reusable and len(self._idle) < _IDLE_LINES:
                self._idle.append(line)
            else:
                close_later(self._close_line(line))

    def _new_line(self) -> Line:
        assert self._connection is not None
        # A broker answers one channel too many by closing the whole connection.
        if not self._spare_channels:
            raise Failed(Failure(Fault.THROTTLED, "has as many calls as the broker allows channels"))
        line = Line(self._connection.channel(publisher_confirms=True, on_return_raises=True))
        self._spare_channels -= 1
        return line

    async def _close_line(self, line: Line) -> None:
        try:
            await line.channel.close()
        finally:
            self._spare_channels += 1
