"""What one term of leadership knows: reports come in, and grants and breaker states go out. It does no I/O."""

import copy
from collections import defaultdict
from collections.abc import Hashable, Iterable

from agentreach.v1 import governor_pb2 as wire
from reach_common.limits.breaker import Breaker
from reach_governor.concurrency import Slots
from reach_governor.rate import Quota

Answers = defaultdict[Hashable, wire.GovernResponse]

_FORGET_OPEN_SECONDS = 3600
_PROBE_RESULTS = {wire.PROBE_STEP_SUCCEEDED: True, wire.PROBE_STEP_FAILED: False, wire.PROBE_STEP_ABANDONED: None}


class Fleet:
    """Each method adds to `answers`, which the caller sends and clears.

    While `learning`, routers may still hold slots from the last governor, so none is granted.
    """

    def __init__(self) -> None:
        self.routers: set[Hashable] = set()
        self.answers: Answers = defaultdict(wire.GovernResponse)
        self.learning = True
        self.quotas: dict[str, Quota] = {}
        self.slots: dict[str, Slots] = {}
        self.breakers: dict[str, Breaker] = {}
        self._heard: dict[str, float] = {}

    def join(self, router: Hashable, now: float) -> None:
        self.routers.add(router)
        states = (self._state(key, now) for key, breaker in self.breakers.items() if breaker.open)
        self.answers[router].breakers.extend(states)

    def leave(self, router: Hashable, now: float) -> None:
        self.routers.discard(router)
        for quota in self.quotas.values():
            quota.leave(router, now)
        for slots in self.slots.values():
            slots.leave(router)
        self._divide(self.slots.values(), now)

    def report(self, router: Hashable, request: wire.GovernRequest, now: float) -> None:
        if request.ping:
            self.answers[router].SetInParent()
        for report in request.quotas:
            if report.key not in self.quotas:
                self.quotas[report.key] = Quota(report, now)
            if grant := self.quotas[report.key].report(router, report, len(self.routers), now):
                self.answers[router].quotas.append(grant)
        for demand in request.slots:
            slots = self.slots.setdefault(demand.key, Slots(demand.key))
            slots.report(router, demand)
            self._divide([slots], now)
        for outcomes in request.breakers:
            self._judge(router, outcomes, now)

    def finish_learning(self, now: float) -> None:
        self.learning = False
        self._divide(self.slots.values(), now)

    def rotate(self, now: float) -> None:
        self._divide([slots for slots in self.slots.values() if slots.contended], now)

    def forget_idle(self, now: float) -> None:
        self.quotas = {key: quota for key, quota in self.quotas.items() if not quota.is_idle(now)}
        self.slots = {key: slots for key, slots in self.slots.items() if slots.holders}
        for key, breaker in list(self.breakers.items()):
            kept = max(_FORGET_OPEN_SECONDS, breaker.rule.open_seconds) if breaker.open else breaker.rule.window_seconds
            if now - self._heard[key] > kept:
                if breaker.open:
                    self._broadcast(wire.BreakerState(key=key))
                del self.breakers[key], self._heard[key]

    def _divide(self, limits: Iterable[Slots], now: float) -> None:
        if not self.learning:
            for slots in limits:
                for router, grant in slots.divide(now):
                    self.answers[router].slots.append(grant)

    def _judge(self, router: Hashable, report: wire.BreakerReport, now: float) -> None:
        key = report.key
        rule = copy.deepcopy(report)  # The report itself would keep its whole request in memory.
        inherited = report.HasField("open_for_seconds")
        is_new = key not in self.breakers
        breaker = self.breakers.setdefault(key, Breaker(rule))
        before = breaker.open, breaker.probe_at
        breaker.rule, self._heard[key] = rule, now
        if inherited and (is_new or self.learning) and not breaker.open:
            breaker.hold_open(now + report.open_for_seconds)
        breaker.record(report.successes, report.failures, now)
        if report.probe in _PROBE_RESULTS:
            breaker.probed(_PROBE_RESULTS[report.probe], now)
        granted = report.probe == wire.PROBE_STEP_WANTED and breaker.take_probe(now)
        state = self._state(key, now)
        if (breaker.open, breaker.probe_at) != before:
            self._broadcast(state, but=router)
        elif not (report.tripped or report.probe or inherited):
            return
        state.probe = granted
        self.answers[router].breakers.append(state)

    def _state(self, key: str, now: float) -> wire.BreakerState:
        breaker = self.breakers[key]
        return wire.BreakerState(key=key, open=breaker.open, wait_seconds=max(0, breaker.probe_at - now))

    def _broadcast(self, state: wire.BreakerState, but: Hashable = None) -> None:
        for router in self.routers - {but}:
            self.answers[router].breakers.append(state)
