"""Gathers events into batches and sends them to the observer. A call never waits for that."""

import asyncio
import contextlib
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterable

import grpc
import msgspec
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from agentreach.errors import ReachError
from agentreach.transport import dial
from agentreach.v1.observer_pb2 import RecordRequest
from agentreach.v1.observer_pb2_grpc import ObserverStub
from agentreach.v1.store_pb2 import ServiceRecord
from reach_common.store import keys
from reach_common.store.cluster_state import ClusterState
from reach_common.wire import events
from reach_common.wire.events import Event
from reach_router.reconnecting import ReconnectingStream

# Few enough that encoding them holds no call up for long.
_EVENTS_PER_PIECE = 256
_MAX_BACKLOG_BYTES = 16 * 1024 * 1024
_MAX_BATCH_BYTES = 8 * 1024 * 1024
_SHUTDOWN_TIMEOUT_SECONDS = 2.0

_encode = msgspec.json.Encoder().encode_lines


class EventLink:
    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster
        self._address = ""
        self._note_open_calls: Callable[[RecordRequest], None] = lambda _: None
        self._due = asyncio.Event()
        self._stream = ReconnectingStream(
            service="observer",
            replicas=lambda: cluster.last_known(keys.OBSERVERS),
            exchange=self._exchange,
            # Queries go to the first observer, and only the one that gets the batches knows the open calls.
            should_move=lambda record: self._batch is None and record != cluster.last_known(keys.OBSERVERS)[0],
            on_tick=self._tick,
            tick_seconds=0.1,
            # A batch is the ping, and is sent with or without events.
            ping_ticks=5,
            idle_timeout_ticks=105,
        )
        self._fresh: list[Event] = []
        self._backlog: deque[bytes] = deque()
        self._backlog_bytes = 0
        # Kept until it is acknowledged, and sent again under the same id.
        self._batch: RecordRequest | None = None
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
        self._address, self._note_open_calls = address, note_open_calls
        try:
            await self._stream.run()
        finally:
            if (record := self._stream.replica) is not None:
                self._note_open_calls = lambda _: None
                with contextlib.suppress(TimeoutError, grpc.RpcError):
                    async with asyncio.timeout(_SHUTDOWN_TIMEOUT_SECONDS), dial.channel(record.address) as channel:
                        while self._fresh or self._backlog or self._batch:
                            await self._send(channel, record)

    def _tick(self, ping_due: bool) -> None:
        self.epoch = time.time() - time.monotonic()
        if ping_due:
            self._due.set()
        elif self._stream.replica is None:
            self._seal()

    async def _exchange(self, channel: grpc.aio.Channel, record: ServiceRecord) -> None:
        while True:
            await self._send(channel, record)
            self._stream.heard()
            if self._backlog_bytes <= _MAX_BATCH_BYTES:
                self._due.clear()
                await self._due.wait()

    async def _send(self, channel: grpc.aio.Channel, record: ServiceRecord) -> None:
        self._seal()
        if (batch := self._batch) is None:
            batch_id, rows = secrets.token_hex(16), b"".join(self._pieces())
            batch = self._batch = RecordRequest(
                router=self._address, batch_id=batch_id, format=events.FORMAT, rows=rows
            )
        del batch.open_calls[:]
        batch.open_counts.clear()
        self._note_open_calls(batch)
        try:
            await ObserverStub(channel).Record(batch, metadata=dial.bearer(record.secret))
        except grpc.RpcError as failure:
            is_last = record == self._cluster.last_known(keys.OBSERVERS)[-1]
            if is_last and ReachError.from_rpc(failure, "it").code == "INVALID":
                # Sending it again would only hold up the next.
                self._batch = None
                self.dropped += batch.rows.count(b"\n")
            raise
        self._batch = None

    def _pieces(self) -> Iterable[bytes]:
        size = 0
        while self._backlog and size < _MAX_BATCH_BYTES:
            yield (piece := self._take_piece())
            size += len(piece)

    def metrics(self) -> Iterable[Metric]:
        linked = self._stream.replica is not None
        yield GaugeMetricFamily("reach_observer_linked", "1 while an observer takes events", linked)
        yield CounterMetricFamily("reach_events_dropped", "Events that no observer took in time", self.dropped)
