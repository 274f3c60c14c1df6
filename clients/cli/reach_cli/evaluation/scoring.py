"""What each threshold would make of the router's answers, and which to choose. It does no I/O."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from agentreach.v1.envelope_pb2 import Candidate
from reach_cli.evaluation.cases import Case

# Coarse, since a finer choice would only fit the accidents of one file.
THRESHOLDS = [step / 20 for step in range(1, 21)]


@dataclass(frozen=True, slots=True)
class Prediction:
    case: Case
    candidates: Sequence[Candidate]
    routed: bool

    @property
    def confidence(self) -> float:
        return self.candidates[0].confidence if self.candidates else 0

    @property
    def leader_is_right(self) -> bool:
        case = self.case
        leading = (each for each in self.candidates if each.capability == self.candidates[0].capability)
        return bool(case.expected) and any(
            case.agent in ("", each.agent) and case.capability in ("", each.capability) for each in leading
        )

    def outcome(self, threshold: float | None = None) -> str:
        """right, misrouted or missed: as the router decided, or as it would under a threshold."""
        if self.routed if threshold is None else self.confidence >= threshold:
            return "right" if self.leader_is_right else "misrouted"
        return "missed" if self.case.expected else "right"


@dataclass(frozen=True, slots=True)
class Score:
    """Shares of all requests. `missed` were refused although they have a right answer."""

    threshold: float | None
    score: float
    misroute: float
    missed: float


def score(answers: Sequence[Prediction], threshold: float | None = None) -> Score:
    outcomes = [answer.outcome(threshold) for answer in answers]
    return Score(threshold, *(outcomes.count(kind) / len(outcomes) for kind in ("right", "misrouted", "missed")))


def suggest(now: Score, scores: Sequence[Score], max_misroute: float) -> Score | None:
    """The best score within the limit on misroutes, or None if that is no better than the present one."""

    def merit(each: Score) -> tuple[float, ...]:
        return -max(each.misroute, max_misroute), each.score, -each.misroute

    best = max(map(merit, scores))
    if best <= merit(now):
        return None
    return scores[statistics.median_high(index for index, each in enumerate(scores) if merit(each) == best)]
