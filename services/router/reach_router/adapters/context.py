"""All that an adapter is given besides its instance's record."""

import asyncio
import weakref
from collections import Counter
from dataclasses import dataclass

import aiohttp

from agentreach.v1.store_pb2 import InstanceRecord
from reach_common import dial, names
from reach_common.net.guard import UNCONFINED, Egress
from reach_router.adapters.attachments import Attachments
from reach_router.adapters.auth.credentials import Credentials
from reach_router.adapters.base import Adapter
from reach_router.adapters.connections import close_later


class Sessions:
    """A write must not meet a connection just as the server closes it, so writes reuse only fresh ones."""

    def __init__(self) -> None:
        self.reads = dial.HttpSessions(idle_seconds=30)
        self.writes = dial.HttpSessions(idle_seconds=0.9)
        self._users: Counter[Egress] = Counter()

    def keep_for(self, adapter: object, egress: Egress) -> None:
        """The policy's sessions close once its last adapter is garbage: calls may go on after one has retired."""
        self._users[egress] += 1
        weakref.finalize(adapter, self._collected, asyncio.get_running_loop(), egress)

    async def close(self) -> None:
        await self.reads.aclose()
        await self.writes.aclose()

    def _collected(self, loop: asyncio.AbstractEventLoop, egress: Egress) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(lambda: close_later(self._release(egress)))

    async def _release(self, egress: Egress) -> None:
        self._users[egress] -= 1
        for sessions in (self.reads, self.writes):
            if not self._users[egress]:
                del self._users[egress]
                await sessions.release(egress)


@dataclass(frozen=True, slots=True)
class Context:
    credentials: Credentials
    sessions: Sessions
    attachments: Attachments
    egress: Egress = UNCONFINED

    def session(self, idempotent: bool) -> aiohttp.ClientSession:
        """Shared with other adapters: never close it."""
        return (self.sessions.reads if idempotent else self.sessions.writes).of(self.egress)


class UrlAdapter(Adapter):
    """For the protocols that run over HTTP, and so need no connection of their own."""

    def __init__(self, record: InstanceRecord, context: Context) -> None:
        super().__init__(record)
        self.url = names.as_written(record.instance.agent.endpoint)
        self.context = context

    async def probe(self) -> bool:
        return await dial.accepts_connections(self.url, self.context.egress)
