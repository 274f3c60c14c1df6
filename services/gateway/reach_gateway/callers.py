"""One SDK client for each token in use, so that the routers see the real caller and decide all access."""

import asyncio
import contextlib
import hmac
from collections.abc import AsyncIterator, Iterator, Sequence
from time import monotonic
from typing import Any

from agentreach import Client, ReachError
from agentreach.transport.replicas import Replicas
from agentreach.v1.reach_pb2 import CatalogEntry, CatalogRequest
from agentreach.v1.reach_pb2_grpc import ReachStub
from agentreach.v1.tasks_pb2_grpc import TasksStub
from agentreach.wire import replies
from reach_common.identity.revocable import Revocable

_RPC_SECONDS = 15.0
# Routers check the token of each call anyway. This bounds how long a revoked one keeps a request open.
_TRUST_SECONDS = 0.5


class Caller(Revocable):
    def __init__(self, routers: Replicas, token: str) -> None:
        super().__init__()
        self._routers, self._token = routers, token
        self.client = Client(routers.addresses, token=token)
        self.requests = self.body_bytes = 0
        self.checked_at = -_TRUST_SECONDS
        self._recent: dict[str, Sequence[CatalogEntry]] = {}
        self._recent_until = 0.0
        self._checking: asyncio.Task[None] | None = None

    @contextlib.contextmanager
    def requesting(self) -> Iterator[None]:
        """The token is checked again and again for as long as a request is open."""
        self.requests += 1
        self._checking = self._checking or asyncio.create_task(self._keep_checking())
        try:
            yield
        finally:
            self.requests -= 1
            if not self.requests and self._checking is not None:
                self._checking.cancel()
                self._checking = None

    async def check(self) -> None:
        await self.catalog(capability="-")  # No capability has this name.

    async def _keep_checking(self) -> None:
        while not self.revoked:
            await asyncio.sleep(self.checked_at + _TRUST_SECONDS - monotonic())
            try:
                await self.check()
                self.checked_at = monotonic()
            except ReachError as error:
                if error.code == "UNAUTHENTICATED":
                    self.revoke(error.message)
                await asyncio.sleep(_TRUST_SECONDS)

    async def catalog(self, *, agent: str = "", capability: str = "") -> Sequence[CatalogEntry]:
        request = CatalogRequest(agent=agent, capability=capability)
        return list((await self._routers.call(ReachStub, "Catalog", request, self._token, _RPC_SECONDS)).entries)

    async def recent_catalog(self, capability: str) -> Sequence[CatalogEntry]:
        """It may be a moment old. Asking for each call would cost more than the call, which is checked anyway."""
        if monotonic() >= self._recent_until:
            self._recent, self._recent_until = {}, monotonic() + _TRUST_SECONDS
        recent = self._recent
        if not recent.get(capability):
            recent[capability] = await self.catalog(capability=capability)
        return recent[capability]

    def sign(self, text: str) -> str:
        return hmac.new(self._token.encode(), text.encode(), "sha256").hexdigest()

    async def ask_ledger(self, method: str, request: object) -> Any:
        return await self._routers.call(TasksStub, method, request, self._token, _RPC_SECONDS)


class Callers:
    """Beyond `limit`, the idle clients that were used longest ago are closed. A busy one never is."""

    def __init__(self, routers: Sequence[str], limit: int) -> None:
        replies.keep_numbers_as_written()
        self._routers = Replicas(routers, "router")
        self._limit = limit
        self._callers: dict[str, Caller] = {}

    def __len__(self) -> int:
        return len(self._callers)

    @contextlib.asynccontextmanager
    async def admit(self, token: str) -> AsyncIterator[Caller]:
        """Raises ReachError unless a router knows the token, so that unknown ones displace nobody."""
        caller = self._callers.get(token) or Caller(self._routers, token)
        checked_at = caller.checked_at
        if monotonic() - checked_at >= _TRUST_SECONDS:
            await caller.check()
            checked_at = monotonic()
            # Meanwhile another request may have added the token's client, or closed it.
            caller = self._callers.get(token) or Caller(self._routers, token)
        self._callers.pop(token, None)
        self._callers[token], caller.checked_at = caller, checked_at
        try:
            with caller.requesting():
                yield caller
        finally:
            if caller.revoked and not caller.requests:
                await self._close([token])
            if (excess := len(self._callers) - self._limit) > 0:
                await self._close([token for token, each in self._callers.items() if not each.requests][:excess])

    async def close(self) -> None:
        await self._close(list(self._callers))
        await self._routers.close()

    async def _close(self, tokens: Sequence[str]) -> None:
        await asyncio.gather(*[self._callers.pop(token).client.close() for token in tokens])
