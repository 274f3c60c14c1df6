"""Remembers which instance each live session is on. Calls read and write the router's own copy, and never wait."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from reach_common.affinity.replica import BATCH, SLACK_SECONDS, Peer, Replica
from reach_common.affinity.table import Binding, Owner, Table
from reach_router.limits.limiter import Limiter
from reach_router.limits.queues import QueueBudget, Waiter

IDLE_SECONDS = 30 * 60
# A call renews a binding that has less than this left, so that every copy outlasts the call by IDLE_SECONDS.
_RENEW_BELOW_SECONDS = IDLE_SECONDS + 4 * SLACK_SECONDS
LIFETIME_SECONDS = 35 * 60
_TICK_SECONDS = 0.5


class Affinity:
    def __init__(self) -> None:
        self._table = Table()
        self.replica = Replica(self._table, self._heard)
        # Set once the governor's table has arrived, or has proved to be out of reach.
        self.loaded = asyncio.Event()

    def get(self, key: int, now: float) -> int | None:
        """The instance that last served the session, if it was used in the last half hour."""
        binding = self._table.get(key, now)
        return None if binding is None else binding.instance

    def bind(self, key: int, instance: int, now: float, owner: Owner) -> None:
        """Notes an attempt. `owner` is the caller's tenant and name, by which a full table is shared out."""
        known = self._table.get(key, now)
        if known is None or known.instance != instance:
            moves = 0 if known is None else known.moves + 1
            self.replica.put(key, Binding(instance, moves, time.time(), now + LIFETIME_SECONDS, owner))
            self.replica.flush()
        elif known.expires - now < _RENEW_BELOW_SECONDS:
            self.replica.put(key, known._replace(expires=now + LIFETIME_SECONDS))

    async def run(self) -> None:
        """Sends renewals in batches, and frees what has expired."""
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            self._table.expire(time.monotonic(), 5 * BATCH)
            self.replica.flush()

    async def share(self, open_stream: Callable[[], Any]) -> None:
        """Runs for as long as the router is linked to one governor."""
        while True:
            await self.replica.exchange(open_stream())
            self.loaded.set()
            await asyncio.sleep(_TICK_SECONDS)

    def _heard(self, governor: Peer) -> None:
        if governor.has_sent_all:
            self.loaded.set()


class UntilLoaded(Limiter):
    """Holds the sessions' calls that reach a router while it starts, which would otherwise be placed afresh."""

    def __init__(self, room: QueueBudget, affinity: Affinity) -> None:
        super().__init__(room, "the table of sessions")
        self._loaded = affinity.loaded

    async def run(self) -> None:
        await self._loaded.wait()
        self._serve()

    def try_take(self, call: Waiter) -> bool:
        return self._loaded.is_set()
