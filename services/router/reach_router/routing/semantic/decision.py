"""Turns similarities into one confidence, and that into a winner or a refusal."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Generic, TypeVar

Id = TypeVar("Id")

THRESHOLD = 0.6

# Terms of the log-odds that the leader is right. They were rounded from a logistic regression on Chinese
# and English requests to 1 to 125 agents, then set so that THRESHOLD misroutes about one request in twenty.
_BIAS = 6.82
_CLOSENESS = 5.0
_MARGIN = 0.7
_CROWD = 0.3
_TEXTS = 0.8
# Beyond these the terms were not fitted, so they stop growing.
_MAX_RIVALS = 125
_MAX_TEXTS = 6

# A lead this small is noise, however close the leader is.
_TIE = 0.97
_TWIN = 0.995
_CONTENDER = 0.7


class Outcome(StrEnum):
    WINNER = "winner"
    AMBIGUOUS = "ambiguous"
    UNMATCHED = "unmatched"


@dataclass(frozen=True, slots=True)
class Decision(Generic[Id]):
    outcome: Outcome
    contenders: tuple[Id, ...]
    """The winner alone, those too close to tell apart (best first), or nobody."""
    confidence: float
    """Roughly the chance that the most similar candidate is right. It wins if this reaches the threshold."""
    similarities: Mapping[Id, float]
    """Every candidate's, in 0..1, best first."""

    @property
    def winner(self) -> Id | None:
        return self.contenders[0] if self.outcome is Outcome.WINNER else None


def judge(similarities: Mapping[Id, float], threshold: float, *, rivals: int, texts: int) -> Decision[Id]:
    """`rivals` documents competed, and the leading one has `texts` texts. A confidence of 0 never wins."""
    ranked = dict(sorted(similarities.items(), key=lambda entry: -entry[1]))
    best, second, *_ = (*ranked.values(), 0.0, 0.0)
    if best == 0:
        return Decision(Outcome.UNMATCHED, (), 0.0, ranked)

    confidence = _confidence(best, second / best, rivals, texts)
    contenders = tuple(id for id, similarity in ranked.items() if similarity >= _CONTENDER * best)
    if confidence >= threshold and confidence > 0:
        return Decision(Outcome.WINNER, contenders[:1], confidence, ranked)
    # Ambiguous means that only the margin was missing. Twins split the credit, so theirs is put together.
    together = math.hypot(*(ranked[id] for id in contenders if ranked[id] >= _TWIN * best))
    if len(contenders) > 1 and _confidence(together, 0, rivals, texts) >= threshold:
        return Decision(Outcome.AMBIGUOUS, contenders, confidence, ranked)
    return Decision(Outcome.UNMATCHED, (), confidence, ranked)


def _confidence(best: float, runner_up_ratio: float, rivals: int, texts: int) -> float:
    if runner_up_ratio >= _TIE:
        return 0.0
    rivals, texts = min(rivals, _MAX_RIVALS), min(texts, _MAX_TEXTS)
    # More texts, or more rivals, are more chances to resemble a request by accident.
    chance = _TEXTS * math.log(texts) + _CROWD * math.log(rivals) / math.sqrt(texts)
    odds: float = math.exp(_BIAS - chance) * best**_CLOSENESS * (1 - runner_up_ratio) ** _MARGIN
    return odds / (1 + odds)
