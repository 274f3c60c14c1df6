"""Keeps an agent that opens no port attached to a router, over a stream that the agent dials."""

import asyncio
import contextlib
import itertools
import logging
import random
from collections.abc import Callable, Coroutine, Iterator, Sequence
from time import monotonic
from typing import Any

from agentreach.agent.deliveries import Deliveries, RouterLink
from agentreach.errors import ReachError
from agentreach.transport import dial
from agentreach.transport.context import split_addresses
from agentreach.transport.framing import ATTACH, ROUTERS_KEY, SECRET_KEY, streams
from agentreach.transport.framing.streams import Stream
from agentreach.transport.tls import Tls
from agentreach.transport.tokens import Token
from agentreach.v1.frame_pb2 import Frame

log = logging.getLogger("agentreach")

_PAUSE_SECONDS = 0.2
# The addresses that routers give for each other may lead nowhere from here.
_LEARNT_SECONDS = 1.0


class _AttachedLink(RouterLink):
    def __init__(self, stream: Stream, deliveries: Deliveries) -> None:
        super().__init__(stream, deliveries)
        # Set when the router asks the agent to move, or the stream is over.
        self.should_move = asyncio.Event()

    def stop_reading(self) -> None:
        # The router is the server here, and a server cannot half-close.
        self._lose_calls()
        super().stop_reading()

    def _received(self, frame: Frame, kind: str | None, payload: bytes | None) -> None:
        if kind == "go_away":
            self.should_move.set()
        else:
            super()._received(frame, kind, payload)


class Attachment:
    """It learns of further routers from the one it reaches, and `on_reached` hears of each that it attaches to."""

    def __init__(
        self, routers: Sequence[str], token: Token, deliveries: Deliveries, on_reached: Callable[[str], None], tls: Tls
    ) -> None:
        self._given = random.sample(routers, len(routers))
        self._learnt: list[str] = []
        self._token = token
        self._deliveries = deliveries
        self._on_reached = on_reached
        self._tls = tls
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self, max_wait: float) -> None:
        self._spawn(self._keep(await self._attach(monotonic() + max_wait)))

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _keep(self, link: _AttachedLink) -> None:
        while await link.should_move.wait() and not self._deliveries.draining:
            # The old link serves on until the new one stands.
            successor = await self._attach(None)
            link.go_away()
            link = successor

    async def _attach(self, give_up_at: float | None) -> _AttachedLink:
        warned = False
        for address, seconds, is_last in self._tries():
            metadata = (*dial.bearer(token := self._token()), (SECRET_KEY, self._deliveries.secret))
            try:
                stream = await streams.connect(address, ATTACH, metadata, "the router", seconds, tls=self._tls)
                break
            except ReachError as error:
                if give_up_at is not None and (not error.retryable or monotonic() > give_up_at):
                    raise
                if is_last:
                    if not warned:
                        log.warning("waiting for a router to attach to: %s", error.message)
                    warned = True
                    await asyncio.sleep(_PAUSE_SECONDS * random.uniform(0.5, 1))
        known = split_addresses(stream.metadata.get(ROUTERS_KEY, ""))
        self._learnt = [each for each in random.sample(known, len(known)) if each not in self._given]
        self._on_reached(address)
        link = _AttachedLink(stream, self._deliveries)
        if self._deliveries.draining:
            link.go_away()
        self._token.when_replaced(token, link.should_move.set, self._spawn(self._serve(link, stream)))
        return link

    def _tries(self) -> Iterator[tuple[str, float, bool]]:
        """Each address, its time to answer, and whether a round ends with it. A round has two learnt ones."""
        learnt = itertools.cycle(self._learnt)
        while True:
            round_ = [(address, dial.CONNECT_SECONDS) for address in self._given]
            round_ += [(address, _LEARNT_SECONDS) for address in itertools.islice(learnt, 2)]
            yield from ((*each, index == len(round_) - 1) for index, each in enumerate(round_))
            self._given.append(self._given.pop(0))

    async def _serve(self, link: _AttachedLink, stream: Stream) -> None:
        self._deliveries.links.add(link)
        try:
            with contextlib.suppress(ReachError):
                await link.serve()
        finally:
            self._deliveries.links.discard(link)
            link.should_move.set()
            await stream.close()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
