"""Says what a system's own codes mean, by policy's `errors`, whatever protocol brought them. No I/O."""

import re
from collections.abc import Sequence
from typing import Any

from agentreach.v1.frame_pb2 import RAN_UNKNOWN, RAN_YES
from agentreach.wire import payloads
from reach_common.policy.systems import ErrorRule
from reach_router.failures import Failure, Fault
from reach_router.payloads import charsets, exact_json, expressions
from reach_router.payloads.mappings import MISFITS

_FAULTS = {"RATE_LIMITED": Fault.THROTTLED, "UNAVAILABLE": Fault.DECLINED, "AGENT_ERROR": Fault.FAILED}
_MAX_MESSAGE_CHARACTERS = 1000
# The start of a JSON object, after any byte order mark.
_OBJECT = re.compile(rb'[\xef\xbb\xbf\xfe\xff\0\s]*\{[\0\s]*"')


def judge_reply(rules: Sequence[ErrorRule], payload: bytes, content_type: str) -> Failure | None:
    """The failure inside a reply or a chunk that claims success."""
    if all(rule.status is not None for rule in rules) or not payload:
        return None
    # Systems also label JSON as text, or as a file.
    if not (payloads.is_json(content_type) or _OBJECT.match(payload)):
        return None
    try:
        payload = charsets.to_utf8(payload, charsets.label_in(content_type))
        body = exact_json.loads(payload)
    except MISFITS:
        if not (payloads.is_json(content_type) or payloads.media_type(content_type).startswith("text/")):
            return None
        message = "the call ran, but policy's `errors` cannot read its reply as JSON"
        return Failure(Fault.FINAL, message, "AGENT_ERROR", indirect=True)
    return _first(rules, Failure(Fault.FAILED, "", payload=payload, content_type=payloads.JSON), body)


def judge_failure(rules: Sequence[ErrorRule], failure: Failure) -> Failure:
    """Rules read only what the agent said: nothing may turn a lost connection into a call that did not run."""
    is_answer = failure.own_code or failure.detail or failure.code == "REJECTED"
    if not (rules and is_answer) or failure.fault in (Fault.UNREACHABLE, Fault.SILENT, Fault.LOST):
        return failure
    try:
        body = exact_json.loads(failure.detail or failure.payload)
    except MISFITS:
        body = None
    return _first(rules, failure, body) or failure


def _first(rules: Sequence[ErrorRule], said: Failure, body: Any) -> Failure | None:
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
    failure.replayed = said.replayed
    return failure


def _find(expression: str, body: Any) -> Any:
    try:
        return expressions.search(expression, body)
    except MISFITS:
        return None
