"""Finds what is likely to hurt in a fleet, and says how to mend it. No I/O."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from reach_cli.doctor import naming, queues, splits, traffic
from reach_cli.doctor.advice import Advice
from reach_cli.survey.model import Survey

Check = Callable[[Survey], Iterable[Advice]]

# In the order of their urgency.
_CHECKS: dict[str, Check] = {
    "empty-split": splits.without_instance,
    "idle-version": splits.held_back,
    "growing-queue": queues.growing_while_idle,
    "tight-timeout": traffic.tight_timeouts,
    "timestamp-keys": traffic.timestamp_keys,
    "no-fallback": traffic.busy_without_fallback,
    "overlapping-labels": naming.overlapping_labels,
    "near-duplicates": naming.near_duplicates,
    "vague-description": naming.vague_descriptions,
}
_NEED_TRAFFIC = ["growing-queue", "tight-timeout", "timestamp-keys", "no-fallback"]


@dataclass(frozen=True)
class Finding:
    check: str
    capabilities: list[str]
    problem: str
    fix: str


@dataclass(frozen=True)
class Diagnosis:
    findings: list[Finding]
    checked: list[str]
    left_out: list[str]


def diagnose(survey: Survey) -> Diagnosis:
    left_out = _NEED_TRAFFIC if survey.unobserved else []
    checked = [name for name in _CHECKS if name not in left_out]
    return Diagnosis(
        [Finding(name, *advice) for name in checked for advice in _CHECKS[name](survey)], checked, left_out
    )
