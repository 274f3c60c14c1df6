"""Asks the router about each labelled request, and prints how it did."""

from dataclasses import asdict
from typing import Any

from agentreach import ReachError, SyncClient
from reach_cli.evaluation import scoring
from reach_cli.evaluation.cases import Case
from reach_cli.evaluation.scoring import Prediction, Score
from reach_cli.render import output

_MISTAKES_SHOWN = 10
_FEW_REQUESTS = 100


def evaluate(client: SyncClient, cases: list[Case], max_misroute: float, as_json: bool) -> None:
    answers = [_ask(client, case) for case in cases]
    if not any(answer.candidates for answer in answers):
        raise ReachError("UNMATCHED", "no request had a candidate: does an agent that you may call have a description?")
    now, scores = scoring.score(answers), [scoring.score(answers, each) for each in scoring.THRESHOLDS]
    suggested = scoring.suggest(now, scores, max_misroute)
    wrong = sorted((each for each in answers if each.outcome() != "right"), key=lambda each: -each.confidence)
    mistakes = [_mistake(answer) for answer in wrong]
    _note_doubts(answers)
    if as_json:
        figures = {"requests": len(cases), "score": now.score, "misroute": now.misroute, "missed": now.missed}
        advice = {"suggested": suggested and asdict(suggested), "thresholds": [asdict(each) for each in scores]}
        output.as_json(figures | advice | {"mistakes": mistakes})
    else:
        output.line(f"{len(cases)} requests: {_summary(now)}.", "bold")
        _print_mistakes(mistakes)
        _print_advice(scores, suggested, max_misroute)


def _ask(client: SyncClient, case: Case) -> Prediction:
    try:
        return Prediction(case, client.route(description=case.text).candidates, routed=True)
    except ReachError as error:
        if error.code not in ("AMBIGUOUS", "UNMATCHED"):
            raise ReachError(error.code, f"at line {case.line}: {error.message}") from None
        return Prediction(case, error.candidates, routed=False)


def _mistake(answer: Prediction) -> dict[str, Any]:
    case = answer.case
    leaders = (each.agent if case.agent else each.capability for each in answer.candidates)
    return {
        "line": case.line,
        "verdict": answer.outcome(),
        "expected": case.expected or None,
        "leader": next(leaders, None),
        "confidence": answer.confidence,
        "text": case.text,
    }


def _note_doubts(answers: list[Prediction]) -> None:
    seen = {name for answer in answers for each in answer.candidates for name in (each.agent, each.capability)}
    if unseen := sorted({answer.case.expected for answer in answers} - seen - {""}):
        output.note(f"reach: never a candidate, so perhaps misspelt or not running: {', '.join(unseen):.300}")
    if all(answer.case.expected for answer in answers):
        output.note("reach: no request is labelled as one to refuse, which favours a low threshold")
    if len(answers) < _FEW_REQUESTS:
        output.note(f"reach: with fewer than {_FEW_REQUESTS} requests, these figures are rough")


def _summary(score: Score) -> str:
    return f"score {score.score:.1%}, misrouted {score.misroute:.1%}, missed {score.missed:.1%}"


def _print_mistakes(mistakes: list[dict[str, Any]]) -> None:
    if mistakes:
        output.line()
        rows = (
            [f"{'' if cell is None else cell!s:.80}" for cell in row.values()] for row in mistakes[:_MISTAKES_SHOWN]
        )
        output.table([key.upper() for key in mistakes[0]], rows)
    if len(mistakes) > _MISTAKES_SHOWN:
        output.line(f"and {len(mistakes) - _MISTAKES_SHOWN} more, which --json lists")


def _print_advice(scores: list[Score], suggested: Score | None, max_misroute: float) -> None:
    output.line()
    rows = (
        (f"{each.threshold:.2f}", f"{each.score:.1%}", f"{each.misroute:.1%}", f"{each.missed:.1%}")
        for each in scores
        if each in scores[1:-1:2] or each is suggested
    )
    output.table(("THRESHOLD", "SCORE", "MISROUTED", "MISSED"), rows)
    output.line()
    if suggested is None:
        output.line(f"Keep the present threshold: none scores better with at most {max_misroute:.1%} misrouted.")
    else:
        output.line(f"Suggested threshold {suggested.threshold:g}: {_summary(suggested)}. To apply it:", "bold")
        output.line(f"  echo 'similarity_threshold: {suggested.threshold:g}' | reach apply -f -")
