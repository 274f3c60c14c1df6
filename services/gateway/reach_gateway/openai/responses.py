"""The way back to a client, and all that this API needs of ASGI."""

import asyncio
from collections.abc import Mapping

from starlette.types import Message, Receive, Send

from agentreach.wire import payloads
from reach_gateway.inbound import MAX_BODY_BYTES


class Line:
    """A client that leaves before its response has started can be replaced by its own retry."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._replaced: asyncio.Future[None] | None = None
        self.has_started = False

    async def connected(self) -> None:
        while self._replaced is not None:
            await self._replaced

    async def send(self, message: Message) -> None:
        await self.connected()
        self.has_started = True
        await self._send(message)

    def hold(self) -> None:
        self._replaced = asyncio.get_running_loop().create_future()

    def replace(self, send: Send) -> None:
        assert self._replaced is not None
        self._send = send
        self._replaced.set_result(None)
        self._replaced = None


async def read_body(receive: Receive) -> bytes | None:
    """None if the client has left."""
    pieces, size = [], 0
    while (message := await receive())["type"] == "http.request":
        pieces.append(message.get("body", b""))
        if (size := size + len(pieces[-1])) > MAX_BODY_BYTES:
            raise payloads.too_large("the request")
        if not message.get("more_body"):
            return b"".join(pieces)
    return None


async def start(send: Send, status: int, headers: Mapping[str, str]) -> None:
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": status, "headers": encoded})


async def send_json(send: Send, body: bytes, status: int = 200, headers: Mapping[str, str] | None = None) -> None:
    await start(send, status, {"Content-Type": payloads.JSON, "Content-Length": str(len(body)), **(headers or {})})
    await send({"type": "http.response.body", "body": body})


def event(data: bytes) -> bytes:
    # In JSON a line break can only be white space, and in an event it would end the data.
    return b"data: %b\n\n" % data.replace(b"\n", b" ").replace(b"\r", b" ")
