"""Says what a system's own codes mean, by policy's `errors`, whatever protocol brought them. No I/O."""

from collections.abc import Sequence
from typing import Any

from agentreach.v1.frame_pb2 import RAN_UNKNOWN, RAN_YES
from agentreach.wire import payloads
from reach_common.policy.systems import ErrorRule
from reach_router.failures import Failure, Fault
from reach_router.payloads import exact_json, expressions
from reach_router.payloads.mappings import MISFITS

_FAULTS = {"RATE_LIMITED": Fault.THROTTLED, "UNAVAILABLE": Fault.DECLINED, "AGENT_ERROR": Fault.FAILED}
_MAX_MESSAGE_CHARACTERS = 1000


def judge_reply(rules: Sequence[ErrorRule], payload: bytes, content_type: str) -> Failure | None:
    """The failure inside a reply or a chunk that claims success."""
    if not (any(rule.status is None for rule in rules) and payloads.is_json(content_type)):
        return None
    return _first(rules, Failure(Fault.FAILED, "", payload=payload, content_type=content_type))


def judge_failure(rules: Sequence[ErrorRule], failure: Failure) -> Failure:
    """Rules read only what the agent said: nothing may turn a lost connection into a call that did not run."""
    is_answer = failure.own_code or failure.detail or failure.code == "REJECTED"
    if not (rules and is_answer) or failure.fault in (Fault.UNREACHABLE, Fault.SILENT, Fault.LOST):
        return failure
    return _first(rules, failure) or failure


def _first(rules: Sequence[ErrorRule], said: Failure) -> Failure | None:
    try:
        body = exact_json.loads(said.detail or said.payload)
    except MISFITS:
        body = None
    for rule in rules:
        if (rule.status is None or str(rule.status) == said.own_code) and (not rule.when or _find(rule.when, body)):
            return _failure_for(rule, said, _find(rule.message, body) if rule.message else None)
    return None


def _failure_for(rule: ErrorRule, said: Failure, words: object) -> Failure:
    message = f"answered {said.own_code or 'with an error'}"
    if words and isinstance(words, str):
        message += f": {words[:_MAX_MESSAGE_CHARACTERS].encode(errors='replace').decode()}"
    fault = _FAULTS.get(rule.code, Fault.FINAL)
    if fault is Fault.FINAL:
        ran = RAN_UNKNOWN if rule.code == "OUTCOME_UNKNOWN" else RAN_YES
        failure = Failure(fault, f"the agent {message}", rule.code, ran)
        failure.payload, failure.content_type = said.payload, said.content_type
    else:
        status = 429 if fault is Fault.THROTTLED else said.status
        failure = Failure(fault, message, status=status, retry_after=said.retry_after)
        if fault is Fault.FAILED:
            failure.ran = RAN_YES  # The rule knows better than the status.
    failure.replayed = said.replayed
    return failure


def _find(expression: str, body: Any) -> Any:
    try:
        return expressions.search(expression, body)
    except MISFITS:
        return None
