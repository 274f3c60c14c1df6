"""One registered process as this router sees it: its load, and whether it can be reached."""

import asyncio
import logging

from agentreach.v1.store_pb2 import InstanceRecord
from reach_common import names
from reach_common.policy.systems import Overrides, System
from reach_common.wire.events import Kind
from reach_router.adapters.base import Adapter
from reach_router.limits.concurrency import ConcurrencyLimiter
from reach_router.routing.hashing import stable_hash

log = logging.getLogger(__name__)

_FIRST_PROBE_SECONDS = 0.02
_MAX_PROBE_SECONDS = 1.0


class Instance:
    __slots__ = (
        "_probing", "adapter", "agent", "allows", "down", "gone", "id", "kind", "load", "name", "overrides",
        "process", "record", "seed", "slots", "tenant", "version", "weight",
    )  # fmt: skip

    def __init__(
        self, tenant: str, record: InstanceRecord, overrides: Overrides, adapter: Adapter,
        slots: ConcurrencyLimiter | None,
    ) -> None:  # fmt: skip
        self.tenant = tenant
        self.record = record
        self.agent = record.instance.agent
        self.id = record.instance.instance_id
        self.name = self.agent.name
        self.version = self.agent.version
        self.weight = self.agent.weight or 1
        self.seed = stable_hash(self.id)
        # An agent that restarts at the same address keeps its id, but not its secret or its memory.
        self.process = stable_hash(self.id + record.secret)
        self.allows = names.matcher(self.agent.allowed_callers or ["*"])
        self.overrides = overrides
        self.kind: Kind = "system" if isinstance(overrides, System) else "agent"
        self.adapter = adapter
        self.slots = slots
        # This router's attempts on it, running or waiting for a slot.
        self.load = 0
        self.down = False
        self.gone = False
        self._probing: asyncio.Task[None] | None = None

    def is_same_process(self, record: InstanceRecord) -> bool:
        mine, theirs = ((each.secret, each.HasField("source"), each.source) for each in (self.record, record))
        return mine == theirs and record.instance.agent == self.agent

    def mark_down(self) -> None:
        """Calls avoid it until a probe gets through."""
        if not self.down:
            self.down = True
            if not self.gone:
                address = self.agent.endpoint.partition("?")[0]
                log.warning("instance unreachable", extra={"agent": self.name, "endpoint": address})
                self._probing = asyncio.create_task(self._probe_until_up())

    def mark_up(self) -> None:
        self.down = False
        if self._probing is not None:
            self._probing.cancel()
            self._probing = None

    def retire(self) -> None:
        self.gone = True
        if self._probing is not None:
            self._probing.cancel()
        try:
            self.adapter.retire()
        except Exception:
            log.exception("an adapter failed")

    async def _probe_until_up(self) -> None:
        pause = _FIRST_PROBE_SECONDS
        await asyncio.sleep(pause)
        while not await self._probe():
            pause = min(pause * 2, _MAX_PROBE_SECONDS)
            await asyncio.sleep(pause)
        self.down, self._probing = False, None

    async def _probe(self) -> bool:
        try:
            return await self.adapter.probe()
        except Exception:
            # A probe that cannot work must not keep the instance from its calls for good.
            log.exception("an adapter failed")
            return True
