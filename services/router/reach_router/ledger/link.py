"""The one stream to the ledger. What is unanswered when it breaks is sent again on the next."""

import asyncio
import itertools
import math
from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

import grpc

from agentreach.errors import ReachError
from agentreach.transport import dial
from agentreach.transport.framing.link import FRAMES_PER_TURN
from agentreach.transport.replicas import Replicas
from agentreach.v1.ledger_pb2 import ExchangeRequest, ExchangeResponse, Operation, Result, Work
from agentreach.v1.store_pb2 import ServiceRecord
from agentreach.v1.tasks_pb2_grpc import TasksStub
from reach_common.store import keys
from reach_common.store.cluster_state import ClusterState
from reach_router.reconnecting import ReconnectingStream

Callback = Callable[[Result], None]

_TICK_SECONDS = 0.1
# Long enough for a lone ledger to restart.
_MAX_WAIT_TICKS = 30
# A ledger with a full disk takes each new stream, and breaks it at the first write.
_MAX_STREAMS = 5
_MESSAGE_BYTES = 4 * 1024 * 1024
_MAX_PENDING = 20_000
_MAX_PENDING_BYTES = 256 * 1024 * 1024
_RPC_SECONDS = 10.0
_EXCHANGE = "/agentreach.v1.Ledger/Exchange"


class Worker(Protocol):
    capacity: int

    def on_work(self, work: Work) -> None: ...

    def on_cancelled(self, task_id: str) -> None: ...

    def on_new_stream(self) -> None: ...


class LedgerLink:
    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster
        self._replicas = Replicas([], "ledger")
        self.worker: Worker | None = None
        self.linked = False
        self._stream = ReconnectingStream(
            service="ledger",
            replicas=lambda: cluster.last_known(keys.LEDGERS),
            exchange=self._exchange,
            on_connected=self._link,
            on_down=self._unlink,
            on_tick=self._tick,
            tick_seconds=_TICK_SECONDS,
            ping_ticks=5,
            idle_timeout_ticks=20,
        )
        self._unlinked_ticks = 0
        self._ids = itertools.count(1)
        # Each operation as a serialised request, its callback, and whether it outlasts an outage.
        self._pending: dict[int, tuple[bytes, Callback | None, bool]] = {}
        self._pending_bytes = 0
        # The sizes of those that wait for a person, and not for the ledger.
        self._uncounted: dict[int, int] = {}
        self._unsent: list[bytes] = []
        self._highest_sent = 0
        self._highest_of_lost_streams = deque([0] * _MAX_STREAMS, _MAX_STREAMS)
        self._wake = asyncio.Event()
        # The claims of runs under way, by run. They are made again on each new stream, which keeps them alive.
        self.held: dict[str, ExchangeRequest] = {}

    @property
    def is_idle(self) -> bool:
        return not (len(self._pending) > len(self._uncounted) and self.linked)

    def check(self, size: int = 0) -> None:
        """Raises if a new operation would stand no chance."""
        if not self.linked:
            if not self._cluster.last_known(keys.LEDGERS):
                raise ReachError("UNAVAILABLE", "keyed writes, tasks and approvals need a ledger, and none is deployed")
            if self._unlinked_ticks > _MAX_WAIT_TICKS:
                raise self._unavailable()
        if len(self._pending) - len(self._uncounted) > _MAX_PENDING or self._pending_bytes + size > _MAX_PENDING_BYTES:
            raise ReachError("OVERLOADED", "too many calls are waiting for the ledger", retry_after=1)

    async def ready(self, size: int = 0) -> None:
        """As `check`, but waits out a short outage."""
        self.check(size)
        while not self.linked:
            await asyncio.sleep(_TICK_SECONDS / 10)
            self.check(size)

    async def ask(self, request: ExchangeRequest, *, attended: bool = False) -> Result:
        """`send` for a coroutine. If that is cancelled, the operation is not sent again."""
        answer: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        operation_id = self.send(request, lambda it: None if answer.done() else answer.set_result(it), lasting=attended)
        if attended:
            self._uncounted[operation_id] = size = len(self._pending[operation_id][0])
            self._pending_bytes -= size
        try:
            return await answer
        except asyncio.CancelledError:
            self._resolve(operation_id, Result())
            raise

    def send(self, request: ExchangeRequest, callback: Callback | None = None, *, lasting: bool = False) -> int:
        """`request` holds one operation. The callback is called once, and not before this returns.

        If the ledger stays away, one that is not `lasting` gets an error: UNAVAILABLE, or OUTCOME_UNKNOWN
        if it may have arrived.
        """
        request.operations[0].id = operation_id = next(self._ids)
        data = request.SerializeToString()
        self._pending[operation_id] = data, callback, lasting
        self._pending_bytes += len(data)
        if self.linked:
            self._highest_sent = operation_id
            self._unsent.append(data)
            self._wake.set()
        return operation_id

    async def forward(self, method: str, request: Any, token: str) -> Any:
        """Calls the Tasks service with the user's own token."""
        self._replicas.addresses = [record.address for record in self._cluster.last_known(keys.LEDGERS)]
        if not self._replicas.addresses:
            self.check()
        wait = getattr(request, "wait_seconds", 0)
        timeout = _RPC_SECONDS + (min(wait, 60) if wait > 0 else 0)
        return await self._replicas.call(TasksStub, method, request, token, timeout)

    async def run(self) -> None:
        try:
            await self._stream.run()
        finally:
            await self._replicas.close()

    def ping(self) -> None:
        """Also tells the ledger how many tasks this router takes."""
        capacity = self.worker.capacity if self.worker else 0
        self._unsent.append(ExchangeRequest(task_capacity=capacity).SerializeToString())
        self._wake.set()

    async def _exchange(self, channel: grpc.aio.Channel, record: ServiceRecord) -> None:
        method: Any = channel.stream_stream(_EXCHANGE, response_deserializer=ExchangeResponse.FromString)
        await self._stream.pump(method(metadata=dial.bearer(record.secret)), self._hear, self._next_request, self._wake)

    def _link(self) -> None:
        self._unsent = [data for data, _, _ in self._pending.values()]
        self._highest_sent = max(self._pending, default=self._highest_sent)
        self.linked, self._unlinked_ticks = True, 0
        for claim in self.held.values():
            self.send(claim)
        if self.worker is not None:
            self.worker.on_new_stream()
        self.ping()

    def _unlink(self) -> None:
        if self.linked:
            self.linked = False
            self._highest_of_lost_streams.append(self._highest_sent)
            self._give_up(self._highest_of_lost_streams[0])

    def _next_request(self) -> bytes | None:
        if not (unsent := self._unsent):
            return None
        count = max(1, sum(size <= _MESSAGE_BYTES for size in itertools.accumulate(map(len, unsent))))
        self._unsent = unsent[count:]
        # Serialised messages merge when joined.
        return b"".join(unsent[:count])

    async def _hear(self, response: ExchangeResponse) -> None:
        for count, result in enumerate(response.results, start=1):
            self._resolve(result.id, result)
            if count % FRAMES_PER_TURN == 0:
                await asyncio.sleep(0)
        if self.worker is not None:
            for work in response.work:
                self.worker.on_work(work)
            for task_id in response.cancelled_tasks:
                self.worker.on_cancelled(task_id)

    def _resolve(self, operation_id: int, result: Result) -> None:
        if (pending := self._pending.pop(operation_id, None)) is not None:
            data, callback, _ = pending
            self._pending_bytes -= len(data) - self._uncounted.pop(operation_id, 0)
            if callback is not None:
                callback(result)

    def _tick(self, ping_due: bool) -> None:
        if not self.linked:
            self._unlinked_ticks += 1
            if self._unlinked_ticks > _MAX_WAIT_TICKS:
                self._give_up(math.inf)
        elif ping_due:
            self.ping()

    def _give_up(self, up_to: float) -> None:
        for operation_id in [each for each, (_, _, lasting) in self._pending.items() if each <= up_to and not lasting]:
            error = self._unavailable()
            if operation_id <= self._highest_sent:
                error = ReachError("OUTCOME_UNKNOWN", error.message)
            self._resolve(operation_id, Result(error=error.to_proto()))

    def _unavailable(self) -> ReachError:
        message = f"keyed writes, tasks and approvals need the ledger, which is down: {self._stream.problem}"
        return ReachError("UNAVAILABLE", message, retry_after=1)


def operation() -> tuple[ExchangeRequest, Operation]:
    """A request for `send`, and its operation to fill in."""
    request = ExchangeRequest()
    return request, request.operations.add()
