"""A rate limit at one router: it spends tokens that the governor has lent, and asks before they run out."""

import asyncio
import random
from time import monotonic

from agentreach.errors import ReachError
from agentreach.v1.governor_pb2 import GovernRequest, QuotaGrant
from reach_common.limits.bucket import Bucket
from reach_common.policy.schema import RateLimit
from reach_router.limits.limiter import Limiter
from reach_router.limits.queues import QueueBudget, Waiter
from reach_router.limits.uplink import Uplink

_RETURN_IDLE_SECONDS = 2.0
# Lets routers that wait for the same token take turns at being first.
_JITTER_SECONDS = 0.002
# A bucket that is dry is asked again after this long, since another router may have given tokens back.
_RECHECK_SECONDS = 0.25


class RateLimiter(Limiter):
    is_spent = True

    def __init__(self, room: QueueBudget, uplink: Uplink, key: str, name: str, limit: RateLimit) -> None:
        super().__init__(room, name)
        self._uplink = uplink
        self._key = key
        self.limit, self._revision = limit, 0
        self._tokens = self._spent = self._returned = self._refunded = self._low_water = 0
        self._wanting = self._asking = self._outdated = self._owes_debt = False
        self._dry_until = self._used_at = self._heard_at = 0.0
        self._timer: asyncio.TimerHandle | None = None
        # This router's equal share. It is charged even while linked, so that losing the governor is no refill.
        self._share = Bucket(*self._share_size(), monotonic())

    def configure(self, limit: RateLimit, revision: int) -> None:
        changed, self.limit, self._revision = limit != self.limit, limit, revision
        if changed:
            # Tokens lent under a looser limit must not outlive it, nor must those on their way here.
            self._returned, self._tokens, self._dry_until = self._returned + self._tokens, 0, 0.0
            self._outdated = self._asking and not self._wanting
            self._uplink.hurry(self)
            self._want_more()

    @property
    def is_dry(self) -> bool:
        return not self._tokens and monotonic() < self._dry_until

    def try_take(self, call: Waiter) -> bool:
        if not self._tokens:
            return not self._uplink.linked and self._take_from_share()
        self._tokens -= 1
        if not self._spent:
            self._uplink.active.add(self)
        self._spent += 1
        if self._tokens < self._low_water:
            self._low_water = 0
            self._ask()
        return True

    def refund(self) -> None:
        self._dry_until = 0.0
        if self._uplink.linked:
            self._refunded += 1
            self._uplink.hurry(self)
        else:
            self._share.level += 1
        self._want_more()

    @property
    def _ask_at(self) -> float:
        return min(self._dry_until, self._heard_at + _RECHECK_SECONDS)

    def wait(self, call: Waiter) -> None:
        dry = monotonic() < self._ask_at
        if dry and (not self.limit.wait or self._dry_until > call.deadline):
            call.shed(self._refusal())
        else:
            super().wait(call)
            if not dry or self._timer is None:
                self._want_more()

    def on_grant(self, grant: QuotaGrant, now: float) -> None:
        self._asking = False
        if self._outdated:
            self._outdated, self._returned = False, self._returned + grant.tokens
            self._uplink.hurry(self)
            self._want_more()
            return
        self._tokens += grant.tokens
        self._used_at = self._heard_at = now
        self._dry_until = now + grant.dry_seconds
        self._low_water = 0
        self._serve()
        if grant.dry_seconds:
            self._turn_away()
        else:
            self._low_water = (self._tokens + 1) // 2
        if self.queue.size:
            self._want_more()
        if self._spent and not self._tokens:
            # Until the governor hears that they are spent, they keep its bucket from refilling.
            self._uplink.hurry(self)

    def report(self, request: GovernRequest, now: float) -> bool:
        self._share.resize(*self._share_size(), now)
        self._share.charge(self._spent, now)
        self._share.level = min(self._share.level + self._refunded, self._share.burst)
        if self._spent:
            self._used_at = now
        elif now - self._used_at > _RETURN_IDLE_SECONDS:
            self._returned, self._tokens = self._returned + self._tokens, 0
        returned, self._returned = self._returned, 0
        if self._spent or returned or self._refunded or self._wanting or self._owes_debt:
            request.quotas.add(
                key=self._key,
                per_second=self.limit.rate,
                burst=self.limit.capacity,
                revision=self._revision,
                spent=self._spent,
                returned=returned,
                refunded=self._refunded,
                debt=self._share.burst - self._share.level if self._owes_debt else 0,
                ask=self._wanting,
                waiting=self.queue.size,
            )
        self._spent, self._refunded, self._wanting, self._owes_debt = 0, 0, False, False
        return self._tokens > 0

    def relink(self, now: float) -> None:
        self._share.resize(*self._share_size(), now)
        self._share.charge(self._spent, now)
        self._tokens = self._spent = self._returned = self._refunded = 0
        self._wanting = self._asking = self._outdated = False
        self._dry_until = 0.0
        self._owes_debt = self._uplink.linked and self._share.level < self._share.burst
        if self._owes_debt:
            self._uplink.hurry(self)
        self._want_more()

    def _want_more(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if not self.queue.size:
            return
        if (pause := self._ask_at - monotonic()) > 0:
            pause += random.uniform(0, _JITTER_SECONDS)
            self._timer = asyncio.get_running_loop().call_later(pause, self._want_more)
        elif self._uplink.linked:
            self._ask()
        else:
            self._serve()
            self._turn_away()
            if self.queue.size and not self._serving:
                self._want_more()

    def _ask(self) -> None:
        if not self._asking:
            self._asking = self._wanting = True
            self._uplink.hurry(self)

    def _turn_away(self) -> None:
        while self.queue.size and (not self.limit.wait or self.queue.peek().deadline < self._dry_until):
            self.queue.pop().shed(self._refusal())

    def _take_from_share(self) -> bool:
        now = monotonic()
        self._share.resize(*self._share_size(), now)
        if self._share.take(1, now):
            return True
        self._dry_until, self._heard_at = now + max(self._share.seconds_to_next, 0.001), now
        return False

    def _share_size(self) -> tuple[float, float]:
        routers = self._uplink.count_routers()
        return self.limit.rate / routers, max(1, self.limit.capacity / routers)

    def _refusal(self) -> ReachError:
        limit = self.limit
        rate = f"{limit.per_second:g} a second" if limit.per_second else f"{limit.per_minute:g} a minute"
        retry_after = max(self._dry_until - monotonic(), 0.001)
        return ReachError("RATE_LIMITED", f"{self.name} of {rate} is used up", retry_after=retry_after)
