"""Keeps a table in step with its peers' tables: a router's with the governor's, and the governor's with every router's.

Both ends run this code. Merging gives the same result in any order, so nothing needs an acknowledgement: a new stream
starts with the whole table.
"""

import asyncio
import contextlib
from collections import defaultdict, deque
from collections.abc import Callable
from time import monotonic
from typing import Any

import grpc

from agentreach.v1.governor_pb2 import AffinityUpdate
from reach_common.affinity.table import Binding, Owner, Table

# A few milliseconds of work for either end. With the pause, a large table leaves the event loop free half of the time.
BATCH = 1000
_PAUSE_SECONDS = 0.003
# A copy's life grows by its time in transit. Only a larger difference is a renewal.
SLACK_SECONDS = 30


class Peer:
    """What the other end of one stream has yet to be sent."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._backlog = deque(table.keys())
        self._changed: deque[int] = deque()
        self.wake = asyncio.Event()
        self.has_sent_all = False

    @property
    def is_up_to_date(self) -> bool:
        return not self._changed and not self._backlog

    def note(self, key: int) -> None:
        self._changed.append(key)
        # A peer that has stopped reading must not cost ever more memory.
        if len(self._changed) > self._table.limit:
            self._backlog, self._changed = deque(self._table.keys()), deque()

    def next_update(self, now: float) -> AffinityUpdate | None:
        if self.is_up_to_date:
            return None
        keys = [self._changed.popleft() for _ in range(min(BATCH, len(self._changed)))]
        keys += [self._backlog.popleft() for _ in range(min(BATCH - len(keys), len(self._backlog)))]
        rows = defaultdict[Owner, list[tuple[int, int, int, float, float]]](list)
        for key in keys:
            if (binding := self._table.get(key, now)) is not None:
                instance, moves, bound_at, expires, owner = binding
                rows[owner].append((key, instance, moves, bound_at, expires - now))
        update = AffinityUpdate()
        for (tenant, caller), owned in rows.items():
            columns = zip(
                ("keys", "instances", "moves", "bound_at", "seconds_left"), zip(*owned, strict=True), strict=True
            )
            update.callers.add(tenant=tenant, caller=caller, **dict(columns))
        return update


class Replica:
    """`is_complete` says whether this table may be called whole, and `on_update` hears of each message from a peer."""

    def __init__(
        self, table: Table, on_update: Callable[[Peer], None], is_complete: Callable[[], bool] = lambda: True
    ) -> None:
        self.table = table
        self.peers: set[Peer] = set()
        self._on_update = on_update
        self._is_complete = is_complete

    def put(self, key: int, binding: Binding, heard_from: Peer | None = None) -> None:
        """Peers hear of it at the next `flush`."""
        self.table.put(key, binding)
        for peer in self.peers:
            if peer is not heard_from:
                peer.note(key)

    def flush(self) -> None:
        for peer in self.peers:
            peer.wake.set()

    def merge(self, update: AffinityUpdate, peer: Peer, now: float) -> None:
        for each in update.callers:
            owner = each.tenant, each.caller
            rows = zip(each.keys, each.instances, each.moves, each.bound_at, each.seconds_left, strict=True)
            for key, instance, moves, bound_at, seconds_left in rows:
                theirs = Binding(instance, moves, bound_at, now + seconds_left, owner)
                if (ours := self.table.get(key, now)) is None:
                    self.put(key, theirs, peer)
                    continue
                merged = theirs if theirs.rank > ours.rank else ours
                if merged.expires < (expires := max(ours.expires, theirs.expires)):
                    merged = merged._replace(expires=expires)
                if _is_behind(ours, merged):
                    self.put(key, merged, peer)
                if _is_behind(theirs, merged):
                    peer.note(key)
        peer.has_sent_all |= update.complete

    async def exchange(self, stream: Any) -> None:
        """Returns when the stream ends. `stream` is either end of a ShareAffinity call."""
        peer = Peer(self.table)
        self.peers.add(peer)
        writer = asyncio.create_task(self._write(stream, peer))
        try:
            with contextlib.suppress(grpc.aio.BaseError):
                while isinstance(update := await stream.read(), AffinityUpdate):
                    self.merge(update, peer, monotonic())
                    self._on_update(peer)
                    self.flush()
        finally:
            self.peers.discard(peer)
            writer.cancel()

    async def _write(self, stream: Any, peer: Peer) -> None:
        said_complete = False
        with contextlib.suppress(grpc.aio.BaseError, asyncio.InvalidStateError):
            while True:
                peer.wake.clear()
                update = peer.next_update(monotonic())
                if not said_complete and peer.is_up_to_date and self._is_complete():
                    update = update or AffinityUpdate()
                    update.complete = said_complete = True
                if update is None:
                    await peer.wake.wait()
                else:
                    await stream.write(update)
                    await asyncio.sleep(_PAUSE_SECONDS)


def _is_behind(copy: Binding, merged: Binding) -> bool:
    return copy.rank != merged.rank or copy.expires < merged.expires - SLACK_SECONDS
