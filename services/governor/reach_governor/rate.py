"""One fleet-wide rate limit, lent out to routers as tokens. It does no I/O."""

from collections import Counter
from collections.abc import Hashable

from agentreach.v1.governor_pb2 import QuotaGrant, QuotaReport
from reach_common.limits.bucket import Bucket

# Routers' reserves together hold at most this much of the rate, and at most half of the burst.
_RESERVE_SECONDS = 0.1
# Keeps a limit that is always exhausted from being asked about without pause.
_MIN_DRY_SECONDS = 0.01


class Quota:
    def __init__(self, report: QuotaReport, now: float) -> None:
        self.bucket = Bucket(report.per_second, report.burst, now)
        self._revision = report.revision
        self._loans: Counter[Hashable] = Counter()

    def report(self, router: Hashable, report: QuotaReport, routers: int, now: float) -> QuotaGrant | None:
        bucket = self.bucket
        bucket.refill(now)
        returned = min(report.returned, self._loans[router])
        self._lend(router, -min(report.spent + returned, self._loans[router]))
        bucket.level += returned + report.refunded
        bucket.refill(now)
        if report.revision >= self._revision:
            self._revision = report.revision
            bucket.resize(report.per_second, report.burst, now)
        bucket.charge(report.debt, now)
        if not report.ask:
            return None
        reserve = int(min(bucket.burst / 2, bucket.rate * _RESERVE_SECONDS) / routers)
        wanted = max(0, report.waiting + reserve - self._loans[router])
        tokens = bucket.take(wanted, now)
        self._lend(router, tokens)
        grant = QuotaGrant(key=report.key, tokens=tokens)
        if tokens < wanted:
            grant.dry_seconds = max(bucket.seconds_to_next, min(_MIN_DRY_SECONDS, bucket.burst / bucket.rate / 8))
        return grant

    def leave(self, router: Hashable, now: float) -> None:
        """What the router still held counts as spent."""
        self.bucket.refill(now)
        self._lend(router, -self._loans[router])

    def is_idle(self, now: float) -> bool:
        self.bucket.refill(now)
        return self.bucket.level >= self.bucket.burst

    def _lend(self, router: Hashable, tokens: int) -> None:
        self.bucket.lent += tokens
        self._loans[router] += tokens
        if not self._loans[router]:
            del self._loans[router]
