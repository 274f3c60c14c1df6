"""A test's Stack or Fake, which clients and agents use in place of the deployment that they would have found."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentreach.client.routers import Routers
from agentreach.transport.tls import Tls

# The last one is in force. It is not a context variable, since a fixture may run in another task than its test.
active: list["StandIn"] = []


@dataclass(eq=False)
class StandIn:
    # A Stack's: they apply to whoever names no address.
    context: Path | None = None
    tls: Tls | None = None
    tls_name: str | None = None
    # A Fake's: they apply to all.
    connect: Callable[[], Routers] | None = None
    serve: Callable[[Any], contextlib.AbstractContextManager[object]] | None = None
    # By client. A client at module level outlives them.
    connections: dict[object, Routers] = field(default_factory=dict)

    def key_of(self, client: object) -> object:
        """A Fake runs a handler on its caller's loop, so a handler's own client meets several."""
        return (client, asyncio._get_running_loop()) if self.connect else client

    async def end(self) -> None:
        """It stays in force until it has closed, so that a handler's last call cannot reach a real deployment."""
        try:
            while left := [each for each in list(self.connections.values()) if _is_open(each)]:
                closing = asyncio.run_coroutine_threadsafe(left[0].close(), left[0].loop)  # type: ignore[arg-type]
                await asyncio.wrap_future(closing)
        finally:
            self.connections.clear()
            with contextlib.suppress(ValueError):
                active.remove(self)


def _is_open(routers: Routers) -> bool:
    return not routers.closed and routers.loop is not None and routers.loop.is_running()


def in_force(names_an_address: bool) -> StandIn | None:
    return active[-1] if active and (active[-1].connect or not names_an_address) else None
