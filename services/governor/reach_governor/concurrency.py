"""One fleet-wide concurrency limit, lent out to routers as slots. It does no I/O."""

import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from agentreach.v1.governor_pb2 import SlotsGrant, SlotsReport
from reach_common.limits.priorities import WEIGHTS

# Where slots are too few to give every router one, they change hands this often.
_TURN_SECONDS = 0.1
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(slots=True)
class _Holder:
    held: int = 0
    # What it was last told to keep.
    keep: int | None = None
    demand: Sequence[int] = ()
    closed: bool = False


class Slots:
    """A slot is granted only when no router holds it, so the limit is never passed while shares move."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.limit = 0
        self.holders: dict[Hashable, _Holder] = {}
        self._revision = 0

    @property
    def contended(self) -> bool:
        return sum(sum(holder.demand) for holder in self.holders.values()) > self.limit

    def report(self, router: Hashable, report: SlotsReport) -> None:
        if report.revision >= self._revision:
            self._revision, self.limit = report.revision, report.limit
        holder = self.holders.setdefault(router, _Holder())
        holder.held += report.claimed - report.returned
        holder.demand, holder.closed = list(report.demand), report.closed
        # A grant may have crossed the closing report; the router then returns that too.
        if holder.closed and holder.held <= 0:
            self.leave(router)

    def leave(self, router: Hashable) -> None:
        self.holders.pop(router, None)

    def divide(self, now: float) -> list[tuple[Hashable, SlotsGrant]]:
        free = self.limit - sum(holder.held for holder in self.holders.values())
        users = {router: holder for router, holder in self.holders.items() if not holder.closed}
        grants = []
        for (router, holder), share in zip(users.items(), self._shares(list(users.values()), now), strict=True):
            granted = max(0, min(free, share - holder.held))
            if granted or share != holder.keep:
                free -= granted
                holder.held += granted
                holder.keep = share
                grants.append((router, SlotsGrant(key=self.key, granted=granted, keep=share)))
        return grants

    def _shares(self, holders: list[_Holder], now: float) -> list[int]:
        if self.contended:
            return _round(self._by_priority(holders), offset=(now // _TURN_SECONDS * _GOLDEN) % 1)
        shares = [sum(holder.demand) for holder in holders]
        if holders:
            each, odd = divmod(self.limit - sum(shares), len(holders))
            # The odd ones stay where they are.
            ranked = sorted(range(len(holders)), key=lambda index: shares[index] - holders[index].held)
            for rank, index in enumerate(ranked):
                shares[index] += each + (rank < odd)
        return shares

    def _by_priority(self, holders: list[_Holder]) -> list[float]:
        """Weighted max-min fairness: among the priorities, and within each among the routers."""
        demands = [[holder.demand[priority] for holder in holders] for priority in range(len(WEIGHTS))]
        totals = _fill(self.limit, [sum(demand) for demand in demands], WEIGHTS)
        parts = [_fill(total, demand, [1] * len(holders)) for total, demand in zip(totals, demands, strict=True)]
        return [sum(column) for column in zip(*parts, strict=True)]


def _fill(total: float, demands: Sequence[int], weights: Sequence[int]) -> list[float]:
    shares = [0.0] * len(demands)
    weight_left = sum(weights)
    for index in sorted(range(len(demands)), key=lambda index: demands[index] / weights[index]):
        shares[index] = min(demands[index], total * weights[index] / weight_left)
        total -= shares[index]
        weight_left -= weights[index]
    return shares


def _round(shares: list[float], offset: float) -> list[int]:
    """Whole numbers with the same sum, which equal the shares on average as the offset varies."""
    edges = [0, *(math.floor(round(edge, 6) + offset) for edge in itertools.accumulate(shares))]
    return [after - before for before, after in itertools.pairwise(edges)]
