"""Gathers events into batches and sends them to the observer. A call never waits for that."""

import asyncio
import logging
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterable

import msgspec
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from agentreach.errors import ReachError
from agentreach.transport.replicas import Replicas
from agentreach.v1.observer_pb2 import RecordRequest
from agentreach.v1.observer_pb2_grpc import ObserverStub
from reach_common.store import keys
from reach_common.store.cluster_state import ClusterState
from reach_common.wire import events
from reach_common.wire.events import Event

log = logging.getLogger(__name__)

# Few enough that encoding them holds no call up for long.
_EVENTS_PER_PIECE = 256
_MAX_BACKLOG_BYTES = 16 * 1024 * 1024
_MAX_BATCH_BYTES = 8 * 1024 * 1024
_TICK_SECONDS = 0.5
_RPC_SECONDS = 10.0
_FAREWELL_SECONDS = 2.0

_encode = msgspec.json.Encoder().encode_lines


class EventLink:
    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster
        self._observers: dict[str, Replicas] = {}
        self._fresh: list[Event] = []
        self._backlog: deque[bytes] = deque()
        self._backlog_bytes = 0
        # Kept until it is acknowledged, and sent again under the same id.
        self._batch: RecordRequest | None = None
        self.linked = False
        self.dropped = 0
        # Turns the router's clock into Unix time.
        self.epoch = time.time() - time.monotonic()

    def add(self, event: Event) -> None:
        self._fresh.append(event)
        if len(self._fresh) >= _EVENTS_PER_PIECE:
            self._seal()

    def _seal(self) -> None:
        fresh, self._fresh = self._fresh, []
        if not self._cluster.last_known(keys.OBSERVERS):
            self.dropped += len(fresh)
        elif fresh:
            self._backlog.append(piece := _encode(fresh))
            self._backlog_bytes += len(piece)
            while self._backlog_bytes > _MAX_BACKLOG_BYTES:
                self.dropped += self._take_piece().count(b"\n")

    def _take_piece(self) -> bytes:
        piece = self._backlog.popleft()
        self._backlog_bytes -= len(piece)
        return piece

    async def run(self, address: str, note_open_calls: Callable[[RecordRequest], None]) -> None:
        try:
            while True:
                await self._send(address, note_open_calls)
                if not (self.linked and self._backlog_bytes > _MAX_BATCH_BYTES):
                    await asyncio.sleep(_TICK_SECONDS if self.linked else _TICK_SECONDS / 5)
        finally:
            await asyncio.wait([farewell := asyncio.create_task(self._flush(address))], timeout=_FAREWELL_SECONDS)
            farewell.cancel()
            for observer in self._observers.values():
                await observer.close()

    async def _flush(self, address: str) -> None:
        while self.linked and (self._fresh or self._backlog or self._batch):
            await self._send(address, lambda _: None)

    async def _send(self, address: str, note_open_calls: Callable[[RecordRequest], None]) -> None:
        self.epoch = time.time() - time.monotonic()
        self._seal()
        if not (records := self._cluster.last_known(keys.OBSERVERS)):
            return
        if (batch := self._batch) is None:
            batch = self._batch = RecordRequest(router=address, batch_id=secrets.token_hex(16), format=events.FORMAT)
            batch.rows = b"".join(self._pieces())
        del batch.open_calls[:]
        batch.open_counts.clear()
        note_open_calls(batch)
        for gone in self._observers.keys() - {record.address for record in records}:
            await self._observers.pop(gone).close()
        for record in records:
            if (observer := self._observers.get(record.address)) is None:
                observer = self._observers[record.address] = Replicas([record.address], "observer")
            try:
                await observer.call(ObserverStub, "Record", batch, record.secret, _RPC_SECONDS)
            except ReachError as error:
                problem = error
            else:
                self._batch, self.linked = None, True
                return
        if self.linked:
            log.warning("lost the observer", extra={"cause": problem.message})
        self.linked = False
        if problem.code == "INVALID":
            # Sending it again would only hold up the next.
            self._batch = None
            self.dropped += batch.rows.count(b"\n")

    def _pieces(self) -> Iterable[bytes]:
        size = 0
        while self._backlog and size < _MAX_BATCH_BYTES:
            yield (piece := self._take_piece())
            size += len(piece)

    def metrics(self) -> Iterable[Metric]:
        yield GaugeMetricFamily("reach_observer_linked", "1 while an observer takes events", self.linked)
        yield CounterMetricFamily("reach_events_dropped", "Events that no observer took in time", self.dropped)
