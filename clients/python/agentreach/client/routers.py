"""Keeps a client's streams to its routers, and spreads calls over those that are up."""

import asyncio
import functools
import random
from collections.abc import Sequence
from contextvars import Context
from time import monotonic
from typing import Any

from agentreach.client.task_watch import TaskWatch
from agentreach.errors import ReachError
from agentreach.transport import dial, preconditions
from agentreach.transport.framing import SEND, streams
from agentreach.transport.framing.calling import CallingLink
from agentreach.transport.framing.streams import Stream
from agentreach.transport.replicas import Replicas
from agentreach.transport.timers import TimerWheel
from agentreach.transport.tls import Tls
from agentreach.transport.tokens import Token

_REDIAL_SECONDS = 0.5
_MAX_TASK_REQUESTS = 500


class Routers:
    def __init__(self, addresses: Sequence[str], token: Token, tls: Tls) -> None:
        if not addresses:
            raise ReachError("INVALID", "no router address is given")
        self._addresses = random.sample(addresses, len(addresses))
        self._replicas = Replicas(addresses, "router", tls)
        self._tls = tls
        self._token = token
        self.closed = False
        self.loop: asyncio.AbstractEventLoop | None = None
        self.timers = TimerWheel()
        self._links: list[CallingLink | None] = [None] * len(addresses)
        # Includes links that were replaced and still finish their calls.
        self._live: set[CallingLink] = set()
        self._turn = 0
        self._redial_at = 0.0
        self.task_watch = TaskWatch(self.rpc)
        # Thousands of submissions at once wait here, where a router would refuse them.
        self.task_requests = asyncio.Semaphore(_MAX_TASK_REQUESTS)

    def bind(self) -> None:
        """Its first use decides its loop."""
        preconditions.check()
        self.loop = self.loop or asyncio.get_running_loop()
        if self.loop is not asyncio.get_running_loop():
            raise RuntimeError("this Client was first used in another event loop; make one per loop, or use SyncClient")

    def pick(self) -> CallingLink:
        """The established link with the fewest open calls, which a silent router soon is not.

        Failing that, one that is connecting.
        """
        links, best = self._links, None
        for link in links:
            if link is None or not link.usable:
                if monotonic() >= self._redial_at:
                    self._redial()
            elif link.established and (best is None or (link.load, link.picked_at) < (best.load, best.picked_at)):
                best = link
        if best is not None:
            best.picked_at = self._turn = self._turn + 1
            return best
        self._turn += 1
        link = links[index := self._turn % len(links)]
        return link if link is not None and link.usable else self._dial(index)

    def add(self, addresses: Sequence[str]) -> None:
        for address in addresses:
            if address not in self._addresses:
                self._addresses.append(address)
                self._links.append(None)
                self._replicas.addresses.append(address)

    async def rpc(self, stub: Any, method: str, request: object, timeout: float) -> Any:
        self.bind()
        return await self._replicas.call(stub, method, request, self._token(), timeout)

    def _redial(self) -> None:
        self._redial_at = monotonic() + _REDIAL_SECONDS
        for index, link in enumerate(self._links):
            if link is None or not link.usable:
                self._dial(index)

    def _dial(self, index: int) -> CallingLink:
        address, token = self._addresses[index], self._token()
        connect = functools.partial(self._open_stream, address, token)
        # The link outlives whichever handler's call happened to open it.
        link = self._links[index] = Context().run(CallingLink, connect, f"the router at {address}")
        self._token.when_replaced(token, link.retire, link.task)
        self._live.add(link)
        link.task.add_done_callback(lambda _: self._live.discard(link))
        return link

    async def _open_stream(self, address: str, token: str) -> Stream:
        return await streams.connect(address, SEND, dial.bearer(token), "the router", tls=self._tls)

    async def close(self) -> None:
        if self.loop is not None:
            preconditions.check()
        self.closed = True
        await asyncio.gather(self._replicas.close(), *(link.close() for link in list(self._live)))
