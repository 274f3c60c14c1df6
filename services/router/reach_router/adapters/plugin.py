"""Holds a third party's adapter to its instance's egress policy, wherever it connects through `dial`."""

import contextlib
from collections.abc import Callable, Iterator

from agentreach.v1.store_pb2 import InstanceRecord
from reach_common import dial
from reach_router.adapters.base import Adapter, Attempt, Delivery
from reach_router.adapters.context import Context


class Plugin(Adapter):
    """The tasks that the adapter starts inherit the policy."""

    def __init__(
        self, factory: Callable[[InstanceRecord, Context], Adapter], record: InstanceRecord, context: Context
    ) -> None:
        super().__init__(record)
        self._egress = context.egress
        with self._confined():
            self._adapter = factory(record, context)
        self.can_rejoin = self._adapter.can_rejoin

    def deliver(self, attempt: Attempt) -> Delivery:
        with self._confined():
            return self._adapter.deliver(attempt)

    async def probe(self) -> bool:
        with self._confined():
            return await self._adapter.probe()

    async def ping(self) -> bool:
        with self._confined():
            return await self._adapter.ping()

    def may_return(self, now: float) -> bool:
        return self._adapter.may_return(now)

    def retire(self) -> None:
        with self._confined():
            self._adapter.retire()

    @contextlib.contextmanager
    def _confined(self) -> Iterator[None]:
        earlier = dial.implied_egress.set(self._egress)
        try:
            yield
        finally:
            dial.implied_egress.reset(earlier)
