"""One checker for each guarantee: a pure function that yields what the history shows against it."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence

from tests.faults.admissions import over_limit
from tests.faults.history import CONTROL_PLANE, GRACEFUL, Backlog, Call, Execution, Fault, History, role

Checker = Callable[[History], Iterator[str]]
CHECKERS: dict[str, Checker] = {}

# Covers the SDK's grace for the router's own answer, and the way back to the caller.
_LATE_SECONDS = 1.0
# Refusals that lie closer together than this come from one opening of a breaker.
_OPENING_SECONDS = 2.0
# A call that left its router just before a rule arrived has reached a healthy agent by then.
DELIVERY_SECONDS = 2.0


def checker(function: Checker) -> Checker:
    CHECKERS[function.__name__.replace("_", "-")] = function
    return function


def judge(history: History, required: Collection[str] = ()) -> dict[str, list[str]]:
    """A `required` checker also fails if the history has none of its CASES."""
    found = {name: list(check(history)) for name, check in CHECKERS.items()}
    for name in required:
        if not CASES[name](history):
            found[name].append("it had nothing to judge")
    return found


@checker
def one_ending(history: History) -> Iterator[str]:
    for call in history.calls:
        # An accepted task waits out any outage, and that it ends is for nothing-lost to judge.
        allowed = math.inf if call.task_id else call.order.timeout + call.order.repeats * call.order.gap
        if not (call.code or call.task_id):
            yield f"{call} never ended"
        elif call.end_frames > 1:
            yield f"{call} got {call.end_frames} end frames"
        elif (late := call.ended - call.sent - allowed) > _LATE_SECONDS + history.stall:
            yield f"{call} ended {late:.1f} s after its deadline"
        elif call.garbled or (call.code == "OK" and call.parts != (call.order.chunks or 1)):
            yield f"{call} got a wrong or incomplete reply"
    for gauge, value in history.held.items():
        if value:
            yield f"{gauge} is {value:g} after the last call"


@checker
def no_double_write(history: History) -> Iterator[str]:
    for call in history.calls:
        if call.order.write and not call.order.repeats:
            runs = history.runs(call)
            if len(runs) > 1:
                yield f"{call} ran on {' and '.join(run.instance for run in runs)}"
            elif runs and call.retryable:
                yield f"{call} ran, yet its caller was told to send it again"
            elif not runs and call.code == "OK":
                yield f"{call} never ran"


@checker
def keyed_once(history: History) -> Iterator[str]:
    for call in history.calls:
        if call.order.repeats:
            runs, answered = history.runs(call), [send for send in call.sends if send.code == "OK"]
            if call.order.write and len(runs) > 1:
                yield f"{call} ran on {' and '.join(run.instance for run in runs)}"
            elif any(send.altered for send in answered):
                yield f"{call} was answered for another payload under its key"
            elif len(answers := {send.answer for send in answered}) > 1:
                yield f"the repeats of {call} got {len(answers)} different answers"
            elif not runs and (call.code == "OK" or (answered and not call.order.task)):
                yield f"{call} was answered, yet never ran"
            elif any(send.code == "KEY_CONFLICT" and not send.altered for send in call.sends):
                yield f"{call} was told that its own payload is another"


@checker
def fail_static(history: History) -> Iterator[str]:
    return _failures_under(history, lambda fault, _: role(fault.target) in CONTROL_PLANE)


@checker
def converges(history: History) -> Iterator[str]:
    for fault in history.faults:
        if fault.amiss:
            yield f"{fault.settled - fault.healed:.0f} s after {fault}: {'; '.join(fault.amiss)}"


@checker
def limit_holds(history: History) -> Iterator[str]:
    for limit in history.limits:
        under_it = (
            call for call in history.to(limit.capability) if limit.since <= call.sent <= call.ended <= limit.until
        )
        undisturbed = [call for call in under_it if not history.bearing_on(call)]
        if excess := over_limit(history, limit, undisturbed):
            yield f"{limit.capability} went {excess} over its limit"


@checker
def fair_blame(history: History) -> Iterator[str]:
    guilty = {call.order.capability for call in history.calls if call.order.act == "fail"}
    refused_at: dict[str, float] = {}
    for call in history.calls:
        capability = call.order.capability
        if call.code == "BREAKER_OPEN" and capability not in guilty:
            is_opening = call.sent - refused_at.get(capability, -math.inf) > _OPENING_SECONDS
            refused_at[capability] = call.sent
            faults = history.during(call)
            if is_opening and not any(fault.target in history.offers[capability] for fault in faults):
                yield f"the breaker of {capability} opened on a healthy agent, during {_names(faults)}"


@checker
def clean_exit(history: History) -> Iterator[str]:
    yield from _failures_under(history, lambda fault, call: fault.kind in GRACEFUL and not _outlasts(call, fault))
    for fault in history.faults:
        # etcd ends a graceful stop by raising the signal again.
        if fault.exit_status and role(fault.target) != "etcd":
            yield f"{fault.target} left with status {fault.exit_status}"


@checker
def nothing_lost(history: History) -> Iterator[str]:
    for call in history.tasks():
        order, state = call.order, history.stored.get(call.task_id)
        if state is None:
            yield f"the ledger has no task for {call}"
        elif state not in ("COMPLETED", "FAILED"):
            yield f"the task of {call} is still {state}"
        elif order.task == "callback" and (told := history.callbacks.get(call.task_id)) != {state}:
            yield f"the task of {call} is {state}, and its callbacks said {told or 'nothing'}"
        elif not call.code or (call.code == "OK") != (state == "COMPLETED"):
            yield f"the task of {call} is {state}, which its caller did not learn"
        elif call.code == "EXPIRED" and order.decision != "ignore":
            yield f"{call}: it was left waiting"
        elif (call.code == "DENIED") != (order.decision == "reject"):
            yield f"{call}, though the decision was {order.decision or 'never asked for'}"


@checker
def no_entry(history: History) -> Iterator[str]:
    for door, answer in history.doors.items():
        if answer != "UNAUTHENTICATED":
            yield f"{door} answered {answer}"
    for place, text in history.texts.items():
        for name, secret in history.secrets.items():
            if secret in text:
                yield f"{name} shows in {place}"


@checker
def approved_first(history: History) -> Iterator[str]:
    for call, run in _gated_runs(history):
        if not call.order.decision.startswith("approve") or run.started < call.decided:
            yield f"{call} ran on {run.instance} without approval"


def _gated_runs(history: History) -> list[tuple[Call, Execution]]:
    """The runs that a router sent while it certainly had an approval rule for them."""
    gated = {gate.capability for gate in history.gates}
    return [
        (call, run)
        for call in history.calls
        if (capability := call.order.nested or call.order.capability) in gated
        for run in history.runs(call)
        for gate in history.gates
        if gate.capability == capability and gate.since + DELIVERY_SECONDS < run.started < gate.until
        # A fault can keep a call that was sent before the rule on its way for longer.
        if call.sent > gate.since + DELIVERY_SECONDS or not _struck_its_way(history, call)
    ]


@checker
def no_late_run(history: History) -> Iterator[str]:
    for call in history.calls:
        if call.order.write and call.code != "OK":
            # Any repeat of a keyed write, or of a submit, may be the one that runs.
            sends = [call] if call.task_id else call.sends or [call]
            for run in history.runs(call):
                if not any(run.started <= send.ended or _leaves_open(history, send) for send in sends):
                    yield f"{call}; it ran {run.started - call.ended:.2f} s later"


def _leaves_open(history: History, send: Call) -> bool:
    """Whether its caller must reckon with a run that starts after the ending."""
    if send.code == "OUTCOME_UNKNOWN" and send.order.decision == "approve late":
        # Its request for approval ends with it, unless a fault keeps that news back.
        return _struck_its_way(history, send)
    return send.code in ("OK", "OUTCOME_UNKNOWN")


def _approved_after_their_end(history: History) -> list[Call]:
    return [call for call in history.calls if call.ended < call.decided < math.inf and call.code != "OK"]


@checker
def own_answer(history: History) -> Iterator[str]:
    for call in history.calls:
        if others := {send.answer_for for send in call.sends} - {None, call.id}:
            yield f"{call} got the answer of {history.calls[others.pop()]}"


def _answered_twins(history: History) -> list[Call]:
    """Calls that shared their key with another request, where both were answered."""
    return [
        call for call in history.calls if call.order.borrows and call.code == history.calls[call.id - 1].code == "OK"
    ]


@checker
def fair_queues(history: History) -> Iterator[str]:
    for backlog, call in _bystanders(history):
        if not any(run.started < backlog.released for run in history.runs(call)):
            yield f"{call} had not started after {backlog.released - call.sent:.0f} s behind {backlog.name}"


def _bystanders(history: History) -> list[tuple[Backlog, Call]]:
    return [
        (backlog, call)
        for backlog in history.backlogs
        for call in backlog.bystanders
        if call.task_id and not any(fault.began < backlog.released for fault in history.bearing_on(call))
    ]


@checker
def safe_drain(history: History) -> Iterator[str]:
    for call, stop in _outlasting_a_drain(history):
        if call.failed:
            yield f"{call}, though it would have survived kill -9 in place of {stop}"


def _outlasting_a_drain(history: History) -> list[tuple[Call, Fault]]:
    """Calls that ran from before a graceful stop until after its drain, met no other fault, and survive a kill."""
    shortest = min((fault.drain_seconds for fault in history.faults), default=math.inf)
    return [
        (call, stop)
        for call in history.calls
        if call.ended - call.sent > shortest and len(faults := history.bearing_on(call)) == 1
        if (stop := faults[0]).kind in GRACEFUL and _outlasts(call, stop)
        if any(run.started < stop.began and _survives_kill(call, run, stop.target) for run in history.runs(call))
    ]


def _survives_kill(call: Call, run: Execution, target: str) -> bool:
    order, is_router = call.order, role(target) == "router"
    if order.write:
        # Another router asks the SDK instance for the answer.
        return is_router and role(run.instance) == "sdk" and bool(order.task or order.repeats) and not order.chunks
    return (is_router or run.instance == target) and bool(order.task or not call.parts)


def _outlasts(call: Call, stop: Fault) -> bool:
    return call.ended >= stop.began + stop.drain_seconds


def _struck_its_way(history: History, call: Call) -> bool:
    return any(role(fault.target) not in (*CONTROL_PLANE, "ledger") for fault in history.bearing_on(call))


CASES: dict[str, Callable[[History], Sequence[object]]] = {
    "approved-first": _gated_runs,
    "no-late-run": _approved_after_their_end,
    "own-answer": _answered_twins,
    "fair-queues": _bystanders,
    "safe-drain": _outlasting_a_drain,
}
"""For the checkers that ordinary traffic gives nothing to do: the cases that put them to the test."""


def _failures_under(history: History, is_harmless: Callable[[Fault, Call], bool]) -> Iterator[str]:
    for call in history.failures():
        if (faults := history.during(call)) and all(is_harmless(fault, call) for fault in faults):
            yield f"{call}, during {_names(faults)}"


def _names(faults: list[Fault]) -> str:
    return ", ".join(map(str, faults)) or "no fault"
