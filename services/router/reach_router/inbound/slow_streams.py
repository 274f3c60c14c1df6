"""Ends what gRPC callers leave half done: replies that they do not read, and payloads that they do not finish."""

import asyncio
from collections.abc import Hashable
from time import monotonic

from agentreach.errors import ReachError
from agentreach.transport.framing.serving import ServingLink
from reach_common.limits.shares import FairShare
from reach_common.runtime.connections import TIMEOUT_FACTORS, Wait

_SWEEP_SECONDS = 0.5
# For a caller who has used up its share of memory.
_HURRIED_SECONDS = 2.0


class _Stall:
    """How long something has stayed the same."""

    def __init__(self) -> None:
        self._mark: Hashable = None
        self._since = 0.0

    def seconds(self, mark: Hashable, now: float) -> float:
        if mark is None or mark != self._mark:
            self._mark, self._since = mark, now
        return now - self._since


class _Watch:
    def __init__(self, share: FairShare) -> None:
        self.share, self.held = share, 0
        self.replies, self.payload = _Stall(), _Stall()

    def hold(self, size: int) -> None:
        self.share.add(size - self.held)
        self.held = size


class SlowStreams:
    def __init__(self, slow_client_seconds: float) -> None:
        self._seconds = TIMEOUT_FACTORS[Wait.READER] * slow_client_seconds
        self._watches: dict[ServingLink, _Watch] = {}

    def watch(self, link: ServingLink, memory: FairShare) -> ServingLink:
        self._watches[link] = _Watch(memory)
        return link

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            now = monotonic()
            for link, watch in list(self._watches.items()):
                if link.closed.is_set():
                    self._watches.pop(link).hold(0)
                elif (held := link.held_bytes) or watch.held:
                    watch.hold(held)
                    self._judge(link, watch, now)

    def _judge(self, link: ServingLink, watch: _Watch, now: float) -> None:
        has_room = watch.share.fits()
        seconds = self._seconds if has_room else min(self._seconds, _HURRIED_SECONDS)
        limit = f"for {seconds:g} s; --slow-client-seconds raises the limit"
        if watch.replies.seconds(link.writing, now) >= seconds:
            link.hang_up(
                ReachError("OVERLOADED", f"replies went unread {limit}") if has_room else watch.share.refusal()
            )
        elif watch.payload.seconds(arriving := link.arriving, now) >= seconds and arriving is not None:
            stopped = ReachError("INVALID", f"the payload stopped arriving {limit}")
            link.refuse(arriving[0], stopped if has_room else watch.share.refusal())
