"""A router's one stream, as the governor and the ledger serve it."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import grpc
from google.protobuf.message import Message

from agentreach.transport import dial

Response = TypeVar("Response", bound=Message)


class RouterStream(Generic[Response]):
    """`greeting` tells the router that it is accepted. Whoever adds to `outgoing` sets `wake`."""

    def __init__(self, greeting: Response) -> None:
        self.outgoing = [greeting]
        self.wake = asyncio.Event()
        # The service counts them, and each request starts the count again.
        self.idle_ticks = 0
        self.ended = False

    def end(self) -> None:
        self.ended = True
        self.wake.set()

    async def serve(self, context: dial.ServerContext, receive: Callable[[Any], None]) -> None:
        """Returns once either side has ended it."""
        reader = asyncio.create_task(self._read(context, receive))
        try:
            with contextlib.suppress(grpc.aio.BaseError):
                while not self.ended:
                    self.wake.clear()
                    while self.outgoing:
                        await context.write(self.outgoing.pop(0))
                    await self.wake.wait()
        finally:
            reader.cancel()
            self.end()

    async def _read(self, context: dial.ServerContext, receive: Callable[[Any], None]) -> None:
        try:
            with contextlib.suppress(grpc.aio.BaseError):
                while isinstance(request := await context.read(), Message) and not self.ended:
                    self.idle_ticks = 0
                    receive(request)
        finally:
            self.end()
