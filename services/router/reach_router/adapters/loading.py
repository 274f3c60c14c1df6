"""Replaces an adapter whose library is still being imported, so that only its own calls wait for that."""

import asyncio
from collections.abc import Awaitable

from agentreach.v1.store_pb2 import InstanceRecord
from reach_router.adapters.base import Adapter, Attempt, Delivery


class Loading(Adapter):
    def __init__(self, record: InstanceRecord, adapter: Awaitable[Adapter]) -> None:
        super().__init__(record)
        self.loaded = asyncio.create_task(self._load(adapter))

    async def _load(self, awaited: Awaitable[Adapter]) -> Adapter:
        adapter = await awaited
        self.can_rejoin = adapter.can_rejoin
        return adapter

    def deliver(self, attempt: Attempt) -> Delivery:
        return self.loaded.result().deliver(attempt) if self.loaded.done() else _Deferred(self.loaded, attempt)

    async def probe(self) -> bool:
        return await (await asyncio.shield(self.loaded)).probe()

    async def ping(self) -> bool:
        return await (await asyncio.shield(self.loaded)).ping()

    def may_return(self, now: float) -> bool:
        # An attempt that timed out while it was deferred is not held against the agent.
        return not self.loaded.done() or self.loaded.result().may_return(now)

    def retire(self) -> None:
        self.loaded.add_done_callback(lambda loaded: None if loaded.cancelled() else loaded.result().retire())


class _Deferred:
    def __init__(self, loaded: asyncio.Task[Adapter], attempt: Attempt) -> None:
        self._delivery: Delivery | None = None
        self._waiting = asyncio.create_task(self._deliver(loaded, attempt))

    async def _deliver(self, loaded: asyncio.Task[Adapter], attempt: Attempt) -> None:
        self._delivery = (await asyncio.shield(loaded)).deliver(attempt)

    def credit(self, size: int) -> None:
        if self._delivery is not None:
            self._delivery.credit(size)

    def cancel(self) -> bool:
        self._waiting.cancel()
        return self._delivery is not None and self._delivery.cancel()
