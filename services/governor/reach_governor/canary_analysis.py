"""Compares a rollout's new version with the others, and says whether to go on. It does no I/O."""

import itertools
import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from agentreach.v1.rollout_pb2 import Rollout, Tally
from reach_common.policy import rollouts
from reach_governor.samples import Sample, Samples, calls

# Log-likelihood ratios. Evidence is weighed again after every call, so the bar is higher than for one look.
_CONVINCING = 8.0
_SUSPICIOUS = 2.0
# A suspicion holds a step back for at most this many times its calls.
_MAX_HOLD = 5
# However certain, a smaller difference is no reason to revert.
_LEAST_RATIO = 1.25
_LEAST_EXCESS_FAILING = 0.01
_LEAST_EXCESS_REJECTED = 0.05
_LEAST_EXCESS_SLOW = 0.1
# A call is slow if it takes this much longer than nine in ten of the other versions' calls.
_SLOW_FACTOR = 1.5
_SLOW_MARGIN_MS = 10
_FEW_CALLS = 20
# A busy host, a cold start or a shared outage spoils many calls at once, so they are not independent samples. Where
# one of those could explain a difference, it must show in each third of at least this long.
_LASTING_SECONDS = 10
# Latency drifts, and at 100% it can only be compared with that of earlier steps.
_LASTING_SLOW_ALONE_SECONDS = 25
# Parts of the difference: it lasts if every third has this much of it, and has passed if the last third has less.
_LASTING_FROM = 0.6
_PASSED_BELOW = 0.25


class Decision(Enum):
    WAIT = auto()
    PROMOTE = auto()
    REVERT = auto()


@dataclass(frozen=True, slots=True)
class _Rate:
    bad: int
    calls: int

    @property
    def share(self) -> float:
        return self.bad / self.calls if self.calls else 0.0


_Measure = Callable[[Tally], _Rate]
# What the other versions are taken to do when they have had no calls to show it.
_ASSUMED = _Rate(10, 1000)


@dataclass(frozen=True, slots=True)
class _Finding:
    evidence: float
    text: str
    # What convincing evidence calls for: PROMOTE if the difference was a bad moment that is over.
    decision: Decision = Decision.REVERT


def judge(rollout: Rollout, step: Samples, now: float) -> tuple[Decision, str]:
    served = calls(step.total.new)
    is_due = served >= rollout.step_calls and now - step.total.began >= rollout.step_seconds
    comparison = _Comparison(rollout, step)
    findings = [comparison.errors(lambda each: _Rate(each.failures, calls(each)), _LEAST_EXCESS_FAILING, "failed")]
    if calls(comparison.others) >= _FEW_CALLS:
        findings.append(
            comparison.errors(lambda each: _Rate(each.rejections, calls(each)), _LEAST_EXCESS_REJECTED, "rejected")
        )
    # A new process is slow at first, and slow calls report last, so latency is weighed only when the step is due.
    if is_due and (slow := _first_slow_bucket(comparison.others)):
        findings.append(comparison.latency(slow))
    convincing = [finding for finding in findings if finding.evidence >= _CONVINCING]
    if proven := [finding for finding in convincing if finding.decision is Decision.REVERT]:
        return Decision.REVERT, max(proven, key=lambda finding: finding.evidence).text
    is_suspect = any(each.evidence >= _SUSPICIOUS for each in findings) and served < _MAX_HOLD * rollout.step_calls
    if not is_due or is_suspect or any(finding.decision is Decision.WAIT for finding in convincing):
        return Decision.WAIT, findings[0].text
    return Decision.PROMOTE, findings[0].text


class _Comparison:
    def __init__(self, rollout: Rollout, step: Samples) -> None:
        self._rollout = rollout
        self._step = step
        # Calls are dealt to both sides, so that whatever else happens meets both.
        self._is_side_by_side = rollouts.percentage(rollout) < 100
        self.others = Tally()
        for part in (step.total.old, rollout.history):
            rollouts.add(self.others, part)

    def errors(self, measure: _Measure, excess: float, verb: str) -> _Finding:
        """They count at once, unless the version has passed a step and only an earlier time makes it look bad."""
        total = self._step.total
        is_direct = self._is_side_by_side and _evidence(measure(total.new), measure(total.old)) >= _CONVINCING
        return self._compare(measure, excess, verb, 0 if is_direct or not self._rollout.step else _LASTING_SECONDS)

    def latency(self, first_slow: int) -> _Finding:
        verb = f"took over {rollouts.bucket_start_ms(first_slow):.0f} ms for"
        seconds = _LASTING_SECONDS if self._is_side_by_side else _LASTING_SLOW_ALONE_SECONDS
        return self._compare(lambda tally: _slow_rate(tally, first_slow), _LEAST_EXCESS_SLOW, verb, seconds)

    def _compare(self, measure: _Measure, excess: float, verb: str, must_last: float) -> _Finding:
        step = self._step
        # A fault that both versions meet now must not be held against the new one, so the worse record counts.
        base = max(measure(self.others), measure(step.total.old), key=lambda rate: rate.share)
        rate, theirs = measure(step.total.new), f"{base.share:.1%} of {base.calls} for the other versions"
        if base.calls < _FEW_CALLS and calls(step.total.new) >= 4 * _FEW_CALLS:
            base, theirs = _ASSUMED, "too few calls to the other versions to compare with"
        evidence = _evidence(rate, base) if rate.share >= max(base.share + excess, base.share * _LEAST_RATIO) else 0
        text = f"{self._rollout.version} {verb} {rate.share:.1%} of {rate.calls} calls, against {theirs}"
        if evidence < _CONVINCING or not must_last:
            return _Finding(evidence, text)

        def difference(part: Sample) -> float:
            return measure(part.new).share - max(base.share, measure(part.old).share)

        whole, thirds = rate.share - base.share, step.thirds()
        if difference(thirds[-1]) < _PASSED_BELOW * whole and calls(thirds[-1].new) >= _FEW_CALLS:
            return _Finding(evidence, text, Decision.PROMOTE)
        # A fault that began late is thinned out in the whole step, so the last seconds are held to their own mean.
        recent = [difference(part) for part in step.thirds(must_last)]
        is_steady = min(recent) >= _LASTING_FROM * max(whole, statistics.fmean(recent))
        has_lasted = step.span >= must_last and (is_steady or min(map(difference, thirds)) >= _LASTING_FROM * whole)
        return _Finding(evidence, text, Decision.REVERT if has_lasted else Decision.WAIT)


def _first_slow_bucket(tally: Tally) -> int | None:
    buckets = sorted(tally.successes.items())
    totals = list(itertools.accumulate(count for _, count in buckets))
    if not totals or totals[-1] < _FEW_CALLS:
        return None
    usual = next(index for (index, _), total in zip(buckets, totals, strict=True) if total >= 0.9 * totals[-1])
    usual_ms = rollouts.bucket_start_ms(usual + 1)
    return rollouts.bucket(max(usual_ms * _SLOW_FACTOR, usual_ms + _SLOW_MARGIN_MS) / 1000)


def _slow_rate(tally: Tally, first_slow: int) -> _Rate:
    slow = sum(count for index, count in tally.successes.items() if index >= first_slow)
    return _Rate(slow, sum(tally.successes.values()))


def _evidence(first: _Rate, second: _Rate) -> float:
    """How much better two rates explain the counts than one common rate does."""
    common = _Rate(first.bad + second.bad, first.calls + second.calls)
    return _likelihood(first) + _likelihood(second) - _likelihood(common)


def _likelihood(rate: _Rate) -> float:
    return sum(count * math.log(count / rate.calls) for count in (rate.bad, rate.calls - rate.bad) if count)
