"""A breaker at one router. It may open by itself; the governor then confirms or corrects that for all."""

import logging
from typing import Protocol

from agentreach.v1 import governor_pb2 as wire
from reach_common.limits.breaker import Breaker
from reach_common.policy.schema import CircuitBreaker
from reach_router.limits.uplink import Uplink

log = logging.getLogger(__name__)

_STEPS = {True: wire.PROBE_STEP_SUCCEEDED, False: wire.PROBE_STEP_FAILED, None: wire.PROBE_STEP_ABANDONED}


class Prober(Protocol):
    def on_probe_answer(self, granted: bool) -> None: ...


class Circuit:
    def __init__(self, uplink: Uplink, key: str, rule: CircuitBreaker) -> None:
        self._uplink = uplink
        self.key = key
        self.breaker = Breaker(rule)
        # Outcomes that the local breaker has yet to count, and those that the governor has yet to hear.
        self._uncounted = self._successes = self._failures = 0
        self._tripped = self._inherited = self._asking = False
        self._steps: list[wire.ProbeStep.ValueType] = []
        self._applicant: Prober | None = None
        self._probe: Prober | None = None

    def admits(self, now: float) -> bool:
        """Whether a call may go, if only as the probe."""
        return not self.breaker.open or (now >= self.breaker.probe_at and not self._asking)

    def succeeded(self) -> None:
        if not self._uncounted:
            self._uplink.active.add(self)
        self._uncounted += 1

    def failed(self, now: float) -> None:
        self._count(1, now)

    def apply_for_probe(self, call: Prober, now: float) -> None:
        self._applicant = call
        if self._uplink.linked:
            self._asking = True
            self._tell(wire.PROBE_STEP_WANTED)
        else:
            self._answer(self.breaker.take_probe(now), now)

    def withdraw(self, call: object) -> None:
        if self._applicant is call:
            self._applicant = None

    def probe_ended(self, call: Prober, healthy: bool | None, now: float) -> None:
        # An overdue probe that shows nothing must not make way for one more beside its successor.
        if healthy is not None or (call is self._probe and now < self.breaker.probe_at):
            self._probed(healthy, now)
        if call is self._probe:
            self._probe = None

    def invite_probe(self, now: float) -> None:
        """A new instance is reason enough to try at once."""
        if self.breaker.open and self._probe is None:
            self._probed(None, now)

    def on_state(self, state: wire.BreakerState, now: float) -> None:
        if state.open:
            self.breaker.hold_open(now + state.wait_seconds)
        elif self.breaker.open:
            self.breaker.close()
        if self._asking or state.probe:
            self._answer(state.probe, now)

    def report(self, request: wire.GovernRequest, now: float) -> bool:
        self._count(0, now)
        rule = self.breaker.rule
        if self._successes or self._failures or self._steps or self._inherited:
            for step in self._steps or [wire.PROBE_STEP_UNSPECIFIED]:
                request.breakers.add(
                    key=self.key,
                    window_seconds=rule.window_seconds,
                    failure_threshold=rule.failure_threshold,
                    min_calls=rule.min_calls,
                    open_seconds=rule.open_seconds,
                    successes=self._successes,
                    failures=self._failures,
                    tripped=self._tripped,
                    open_for_seconds=max(0, self.breaker.probe_at - now) if self._inherited else None,
                    probe=step,
                )
                self._successes = self._failures = 0
                self._tripped = self._inherited = False
        self._steps.clear()
        return False

    def relink(self, now: float) -> None:
        self._steps.clear()
        self._inherited = self._uplink.linked and self.breaker.open
        if self._inherited:
            self._uplink.hurry(self)
        if self._asking:
            self._answer(False, now)

    def _count(self, failures: int, now: float) -> None:
        successes, self._uncounted = self._uncounted, 0
        if self.breaker.open or not (successes or failures):
            return
        self._successes += successes
        self._failures += failures
        self._uplink.active.add(self)
        if self.breaker.record(successes, failures, now):
            log.warning("breaker opened", extra={"breaker": self.key})
            self._tripped = True
            self._uplink.hurry(self)

    def _probed(self, healthy: bool | None, now: float) -> None:
        self.breaker.probed(healthy, now)
        self._tell(_STEPS[healthy])

    def _tell(self, step: wire.ProbeStep.ValueType) -> None:
        self._steps.append(step)
        self._uplink.hurry(self)

    def _answer(self, granted: bool, now: float) -> None:
        applicant, self._applicant, self._asking = self._applicant, None, False
        if applicant is not None:
            if granted:
                self._probe = applicant
            applicant.on_probe_answer(granted)
        elif granted:
            self._probed(None, now)
