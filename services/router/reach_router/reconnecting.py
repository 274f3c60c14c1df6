"""Keeps the router connected to one replica of a service: dials, pings, notices silence and fails over.

The links to the governor, the ledger and the observer each use one. They decide only what is sent.
"""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf.message import Message

from agentreach.errors import ReachError
from agentreach.transport import dial
from agentreach.v1.store_pb2 import ServiceRecord

log = logging.getLogger(__name__)

_REDIAL_SECONDS = 0.1


@dataclass(kw_only=True)
class ReconnectingStream:
    service: str
    # In the order in which they are tried.
    replicas: Callable[[], Sequence[ServiceRecord]]
    # Uses one connection for as long as it works. It calls `pump`, or `heard` after each unary reply.
    exchange: Callable[[grpc.aio.Channel, ServiceRecord], Coroutine[Any, Any, None]]
    # Whether to leave this replica for a better one, which does not count as a loss.
    should_move: Callable[[ServiceRecord], bool] = lambda _: False
    # At the first reply on each connection.
    on_connected: Callable[[], None] = lambda: None
    # After a connection is lost, and each time that no replica has answered.
    on_down: Callable[[], None] = lambda: None
    # Whether connected or not. It is told whether a ping is due.
    on_tick: Callable[[bool], None]
    tick_seconds: float
    ping_ticks: int
    # Counted in ticks, so that a pause of this process is not taken for the service's silence.
    idle_timeout_ticks: int

    def __post_init__(self) -> None:
        # The replica that answered last, until the service is down.
        self.replica: ServiceRecord | None = None
        self.problem = "it has not been reached yet"
        self._dialled: ServiceRecord | None = None
        self._has_answered = False
        self._idle_ticks = 0

    async def run(self) -> None:
        while True:
            replicas = self.replicas()
            for replica in replicas:
                await self._connect(replica)
                if self.should_move(replica):
                    break
                if self._has_answered or replica is replicas[-1]:
                    await self._back_off()
            if not replicas:
                await self._back_off()

    def heard(self) -> None:
        self._idle_ticks = 0
        if not self._has_answered:
            if self.replica != self._dialled:
                log.info(f"linked to the {self.service}")
            self._has_answered, self.replica = True, self._dialled
            self.on_connected()

    async def pump(
        self,
        call: Any,
        receive: Callable[[Any], Awaitable[None]],
        next_request: Callable[[], object | None],
        wake: asyncio.Event,
        alongside: Callable[[], Coroutine[Any, Any, None]] | None = None,
    ) -> None:
        """Runs a streaming call. Once the service has answered, each `wake` sends all that `next_request` gives."""
        tasks: list[asyncio.Task[None]] = []
        try:
            while isinstance(response := await call.read(), Message):
                self.heard()
                if not tasks:
                    tasks.append(asyncio.create_task(_write(call, next_request, wake)))
                    if alongside is not None:
                        tasks.append(asyncio.create_task(alongside()))
                await receive(response)
        finally:
            for task in tasks:
                task.cancel()

    async def _connect(self, replica: ServiceRecord) -> None:
        """Returns when the exchange ends or falls silent, or it is time to move."""
        self._dialled, self._has_answered, self._idle_ticks = replica, False, 0
        async with dial.channel(replica.address, keepalive=False) as channel:
            exchange = asyncio.create_task(self.exchange(channel, replica))
            try:
                for tick in itertools.count(1):
                    if (await asyncio.wait([exchange], timeout=self.tick_seconds))[0]:
                        self.problem = "it closed the stream"
                        return exchange.result()
                    self._idle_ticks += 1
                    if self._idle_ticks > self.idle_timeout_ticks:
                        self.problem = "it does not answer"
                        return None
                    if self.should_move(replica):
                        return None
                    self.on_tick(tick % self.ping_ticks == 0)
            except grpc.RpcError as failure:
                self.problem = ReachError.from_rpc(failure, "it").message
            finally:
                exchange.cancel()
                await asyncio.wait([exchange])

    async def _back_off(self) -> None:
        if self.replica is not None:
            log.warning(f"lost the {self.service}", extra={"cause": self.problem})
            self.replica = None
        self.on_down()
        for _ in range(round(_REDIAL_SECONDS / self.tick_seconds)):
            await asyncio.sleep(self.tick_seconds)
            self.on_tick(False)


async def _write(call: Any, next_request: Callable[[], object | None], wake: asyncio.Event) -> None:
    # The reader learns why the stream broke.
    with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
        while True:
            wake.clear()
            while (request := next_request()) is not None:
                await call.write(request)
            await wake.wait()
