"""A concurrency limit at one router: it fills slots that the governor has lent, and reports its demand."""

from agentreach.v1.governor_pb2 import GovernRequest, SlotsGrant
from reach_common.limits.priorities import WEIGHTS
from reach_router.limits.limiter import Limiter
from reach_router.limits.queues import QueueBudget, Waiter
from reach_router.limits.uplink import Uplink

_CLOSE_IDLE_SECONDS = 30.0


class ConcurrencyLimiter(Limiter):
    def __init__(self, room: QueueBudget, uplink: Uplink, key: str, name: str) -> None:
        super().__init__(room, name)
        self._uplink = uplink
        self._key = key
        self.limit = self._revision = 0
        self.used = 0
        self._running = [0] * len(WEIGHTS)
        self._own = self._keep = self._claimed = self._returned = 0
        # The demand that the governor last heard; None while it does not count this router in.
        self._reported: list[int] | None = None
        self._touched = False
        self._used_at = 0.0

    def configure(self, limit: int, revision: int) -> None:
        changed, self.limit, self._revision = limit != self.limit, limit, revision
        if changed and not self._uplink.linked:
            self._use_share()
        elif changed and self._reported is not None:
            self._reported = []
            self._uplink.hurry(self)

    def has_room(self) -> bool:
        return self.used < self._own

    def try_take(self, call: Waiter) -> bool:
        if self.used >= self._own:
            return False
        self.used += 1
        self._running[call.priority] += 1
        if not self._touched:
            self._touched = True
            self._uplink.active.add(self)
        return True

    def release(self, call: Waiter) -> None:
        self.used -= 1
        self._running[call.priority] -= 1
        if self._own > self._keep:
            self._give_back()
        if self.queue.size:
            self._serve()

    def wait(self, call: Waiter) -> None:
        # Under steady overload the next tick is soon enough.
        if not self.queue.sizes[call.priority] and self._own < self.limit:
            self._uplink.hurry(self)
        self._touched = True
        self._uplink.active.add(self)
        super().wait(call)

    def on_grant(self, grant: SlotsGrant) -> None:
        self._own += grant.granted
        self._keep = 0 if self._reported is None else grant.keep
        self._give_back()
        self._serve()
        if self.queue.size and grant.granted and self._demand() != self._reported:
            self._uplink.hurry(self)

    def report(self, request: GovernRequest, now: float) -> bool:
        demand = self._demand()
        if self._touched or any(demand):
            self._touched, self._used_at = False, now
        closed = now - self._used_at > _CLOSE_IDLE_SECONDS
        if not self._uplink.linked:
            self._use_share()
            return not closed
        if closed:
            self._keep = 0
            self._give_back()
        news = None if closed else demand
        if news != self._reported or self._returned or self._claimed:
            request.slots.add(
                key=self._key,
                limit=self.limit,
                revision=self._revision,
                claimed=self._claimed,
                returned=self._returned,
                demand=demand,
                closed=closed,
            )
        self._reported, self._claimed, self._returned = news, 0, 0
        return not closed

    def relink(self, now: float) -> None:
        self._reported, self._claimed, self._returned = None, 0, 0
        if not self._uplink.linked:
            return self._use_share()
        self._own = self._keep = self._claimed = max(self.used, min(self._own, sum(self._demand())))
        if self._own or self.queue.size:
            self._uplink.hurry(self)
        return None

    def _use_share(self) -> None:
        self._own = self._keep = max(1, self.limit // self._uplink.count_routers())
        self._serve()

    def _give_back(self) -> None:
        if (surplus := self._own - max(self._keep, self.used)) > 0:
            self._own -= surplus
            self._returned += surplus
            self._uplink.hurry(self)

    def _demand(self) -> list[int]:
        return [running + waiting for running, waiting in zip(self._running, self.queue.sizes, strict=True)]
