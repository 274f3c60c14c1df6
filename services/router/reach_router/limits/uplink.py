"""What the limits and breakers see of the governor: whether it is there, and how to get a word in."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from agentreach.v1.governor_pb2 import GovernRequest


class Shared(Protocol):
    """A limit or breaker whose state the fleet shares."""

    def report(self, request: GovernRequest, now: float) -> bool:
        """Adds what the governor should hear, and says whether to be asked again at the next tick."""

    def relink(self, now: float) -> None:
        """The router has reached a governor that knows nothing of it, or has lost its governor."""


class Uplink:
    def __init__(self, count_routers: Callable[[], int]) -> None:
        self.count_routers = count_routers
        # False while the router acts alone, on an equal share of each limit.
        self.linked = False
        # Reported at the next tick, and at once.
        self.active: set[Shared] = set()
        self.urgent: set[Shared] = set()
        self.wake = asyncio.Event()

    def hurry(self, item: Shared) -> None:
        self.active.add(item)
        self.urgent.add(item)
        self.wake.set()
