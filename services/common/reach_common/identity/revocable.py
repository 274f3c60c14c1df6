"""A right that can be withdrawn while it is in use."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator

from agentreach.errors import ReachError


class Revocable:
    """Whoever keeps one must check `revoked`, or work inside `while_valid` or `watched`."""

    __slots__ = ("_reason", "_watchers", "revoked")

    def __init__(self) -> None:
        self.revoked = False
        self._reason = ""
        self._watchers: set[Callable[[], object]] = set()

    def revoke(self, reason: str) -> None:
        self.revoked, self._reason = True, reason
        while self._watchers:
            self._watchers.pop()()

    def refusal(self) -> ReachError:
        return ReachError("UNAUTHENTICATED", self._reason)

    @contextlib.contextmanager
    def watched(self, on_revoked: Callable[[], object]) -> Iterator[None]:
        if self.revoked:
            raise self.refusal()
        self._watchers.add(on_revoked)
        try:
            yield
        finally:
            self._watchers.discard(on_revoked)

    @contextlib.asynccontextmanager
    async def while_valid(self) -> AsyncIterator[None]:
        """A revocation cancels the block, which then raises UNAUTHENTICATED."""
        try:
            async with asyncio.timeout(None) as scope:
                with self.watched(lambda: scope.reschedule(0)):
                    yield
        except TimeoutError:
            if not scope.expired():
                raise
            raise self.refusal() from None
