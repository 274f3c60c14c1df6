"""Each checker passes a sound history and catches a bug that is seeded into it."""

from dataclasses import replace

import pytest

from tests.faults.checkers import CASES, CHECKERS, judge
from tests.faults.history import Backlog, Call, Execution, Fault, Gate, History, Limit, Order

READ, WRITE, STREAM, CRASH, CUT_OFF, RESTARTED, PACED, NEXT, KEYED, TASK, APPROVED, REJECTED = range(12)
BEFORE_RULE, UNDER_RULE, LATE, DEBIT, CREDIT, BYSTANDER, OUTLASTING, REJOINING = range(12, 20)


def sound():
    read, write = Order("read"), Order("write", write=True)
    orders = [read, write, Order("read", chunks=3), write, read, read, Order("paced"), Order("paced")]
    task = Order("write", write=True, task="callback")
    refund, payout = replace(task, capability="refund"), Order("payout", write=True, decision="approve")
    orders += [replace(write, repeats=2), task, replace(refund, decision="approve")]
    orders += [replace(refund, decision="reject", may_end=("DENIED",)), payout, payout]
    orders += [replace(write, nested="refund", decision="approve late", may_end=("OUTCOME_UNKNOWN",))]
    orders += [replace(write, repeats=1), replace(write, repeats=1, borrows="key and payload")]
    orders += [task, replace(read, task="await"), task]
    history = History(
        calls=[Call(n, order, 10 * n, 10 * n + 1, "OK", parts=order.chunks or 1) for n, order in enumerate(orders)],
        executions={n: [Execution("sdk-a-1", 10 * n + 0.1, 10 * n + 0.9)] for n in range(len(orders))},
        faults=[
            Fault(kind, target, 10 * n, 10 * n + 2, 10 * n + 3)
            for n, kind, target in (
                (CRASH, "kill", "sdk-a-1"),
                (CUT_OFF, "cut", "etcd-1"),
                (RESTARTED, "restart", "router-1"),
            )
        ],
        gates=[Gate("refund"), Gate("payout", since=10 * BEFORE_RULE + 2, until=10 * UNDER_RULE + 5)],
        limits=[Limit("paced", rate=0.1, burst=1), Limit("read", concurrency=1)],
        offers={"read": {"sdk-a-1"}, "write": {"sdk-a-1"}},
        held={"reach_calls_open of router-1": 0},
        doors={"/v1/send": "UNAUTHENTICATED"},
        secrets={"a token": "reach_secret"},
        texts={"a log": "listening"},
    )
    history.calls[CRASH].code = "OUTCOME_UNKNOWN"
    answered = replace(history.calls[KEYED], answer="first")
    history.calls[KEYED].sends = (answered, answered, replace(answered, altered=True, code="KEY_CONFLICT"))
    for number in (DEBIT, CREDIT):
        history.calls[number].sends = (replace(history.calls[number], answer_for=number),)
    for number, kind, target in ((OUTLASTING, "deploy", "sdk-a-1"), (REJOINING, "restart", "router-1")):
        history.faults.append(
            Fault(kind, target, 10 * number + 0.2, 10 * number + 2, 10 * number + 3, drain_seconds=0.5)
        )
    alter(UNDER_RULE, decided=10 * UNDER_RULE)(history)
    alter(LATE, code="OUTCOME_UNKNOWN", decided=10 * LATE + 3)(history)
    for number in (TASK, APPROVED, REJECTED, BYSTANDER, OUTLASTING, REJOINING):
        alter(number, task_id=str(number), decided=10 * number)(history)
        history.stored[str(number)] = state = "FAILED" if number == REJECTED else "COMPLETED"
        history.callbacks[str(number)] = {state}
    history.calls[REJECTED].code = "DENIED"
    del history.executions[REJECTED], history.executions[LATE]
    history.backlogs.append(Backlog("large tasks", [history.calls[BYSTANDER]], released=10 * BYSTANDER + 2))
    return history


def alter_send(number, of=KEYED, **fields):
    def seed(history):
        sends = list(history.calls[of].sends)
        sends[number] = replace(sends[number], **fields)
        history.calls[of].sends = tuple(sends)

    return seed


def run_at(number, started):
    return lambda history: history.executions.update({number: [Execution("sdk-a-1", started)]})


def strike(kind, target, began):
    return lambda history: history.faults.append(Fault(kind, target, began, began + 1, began + 2))


def together(*seeds):
    return lambda history: [seed(history) for seed in seeds]


def fail_task(number, code):
    def seed(history):
        history.calls[number].code = code
        history.stored[str(number)], history.callbacks[str(number)] = "FAILED", {"FAILED"}

    return seed


def alter(number, **fields):
    def seed(history):
        history.calls[number] = replace(history.calls[number], **fields)

    return seed


def run_beside(number, other):
    def seed(history):
        history.calls[number] = replace(
            history.calls[other], id=number, order=history.calls[number].order, parts=history.calls[number].parts
        )
        history.executions[number] = history.executions[other]

    return seed


# It was sent before the rule, and starts well after it.
WAITED = together(alter(BEFORE_RULE, ended=10 * BEFORE_RULE + 8), run_at(BEFORE_RULE, 10 * BEFORE_RULE + 7))
NOT_WITHDRAWN = run_at(LATE, 10 * LATE + 4)
HELD_UP = run_at(BYSTANDER, 10 * BYSTANDER + 3)
BUGS = {
    "one-ending": {
        "a call never ends": alter(READ, code=""),
        "a second end frame": alter(READ, end_frames=2),
        "an end long after the deadline": alter(READ, ended=25),
        "a broken stream looks complete": alter(STREAM, parts=2),
        "another call's reply": alter(READ, garbled=True),
        "a router keeps a call": lambda history: history.held.update({"reach_calls_open of router-1": 1}),
    },
    "no-double-write": {
        "a write moves to the sibling": lambda history: history.executions[CRASH].append(Execution("sdk-a-2", 31)),
        "a write that ran is called retryable": alter(CRASH, code="UNAVAILABLE", retryable=True),
        "a write succeeds without a run": lambda history: history.executions.pop(WRITE),
    },
    "keyed-once": {
        "a repeat runs again": lambda history: history.executions[KEYED].append(Execution("sdk-a-2", 81)),
        "a repeat gets another answer": alter_send(1, answer="second"),
        "another payload gets the answer": alter_send(2, code="OK"),
        "the same payload is refused": alter_send(1, code="KEY_CONFLICT"),
        "an answer without a run": lambda history: history.executions.pop(KEYED),
    },
    "nothing-lost": {
        "an accepted task is gone": lambda history: history.stored.pop(str(TASK)),
        "a task is never taken back": lambda history: history.stored.update({str(TASK): "PROCESSING"}),
        "a task is left to expire": fail_task(TASK, "EXPIRED"),
        "a callback is dropped": lambda history: history.callbacks.pop(str(TASK)),
        "a task ends twice": lambda history: history.callbacks[str(TASK)].add("FAILED"),
        "a waiting caller is never told": alter(TASK, code=""),
        "an approval turns into a no": fail_task(APPROVED, "DENIED"),
    },
    "fail-static": {"the table empties without etcd": alter(CUT_OFF, code="NO_INSTANCE")},
    "converges": {"an agent stays unlisted": lambda history: history.faults[1].amiss.append("reach_instances is 1")},
    "limit-holds": {
        "a token is spent twice": run_beside(NEXT, PACED),
        "a slot is lent twice": run_beside(STREAM, READ),
    },
    "fair-blame": {"a healthy agent's breaker opens": alter(READ, code="BREAKER_OPEN")},
    "clean-exit": {
        "a restart drops a call": alter(RESTARTED, code="UNAVAILABLE"),
        "a stop ends in a crash": lambda history: setattr(history.faults[2], "exit_status", 1),
    },
    "no-entry": {
        "a door takes no token": lambda history: history.doors.update({"/v1/send": "OK"}),
        "a token is logged": lambda history: history.texts.update({"a log": "Bearer reach_secret"}),
    },
    "approved-first": {
        "a task runs before its approval": alter(APPROVED, decided=200),
        "a rejected task runs": run_at(REJECTED, 10 * REJECTED + 0.5),
        "a nested call runs unasked": run_at(LATE, 10 * LATE + 0.5),
        "a call that waited skips a new rule": WAITED,
    },
    "no-late-run": {
        "a nested approval outlives its outer call": NOT_WITHDRAWN,
        "a write starts after its failure": together(alter(WRITE, code="AGENT_ERROR"), run_at(WRITE, 10 * WRITE + 2)),
        "a keyed write starts after its refusal": together(
            alter(DEBIT, code="UNAVAILABLE"), alter_send(0, DEBIT, code="UNAVAILABLE"), run_at(DEBIT, 10 * DEBIT + 2)
        ),
    },
    "own-answer": {"a credit is answered as a repeat of its debit": alter_send(0, CREDIT, answer_for=DEBIT)},
    "fair-queues": {"a task starts only once the backlog has gone": HELD_UP},
    "safe-drain": {
        "an agent's drain ends an idempotent task": fail_task(OUTLASTING, "OUTCOME_UNKNOWN"),
        "a router's drain ends a write that another could rejoin": fail_task(REJOINING, "OUTCOME_UNKNOWN"),
    },
}
NO_BUGS = {
    "a breaker opens while its agent is down": alter(CRASH, code="BREAKER_OPEN"),
    "a call is on its way when a rule arrives": run_at(BEFORE_RULE, 10 * BEFORE_RULE + 2.5),
    "a frozen router sends on what it let through before a rule": together(
        WAITED, strike("pause", "router-1", 10 * BEFORE_RULE + 1)
    ),
    "a call runs once the rule's removal is under way": together(
        alter(UNDER_RULE, decided=1000, ended=10 * UNDER_RULE + 7), run_at(UNDER_RULE, 10 * UNDER_RULE + 6)
    ),
    "a write starts after its outcome was called unknown": run_at(CRASH, 10 * CRASH + 2),
    "a cut keeps the withdrawal of an approval back": together(NOT_WITHDRAWN, strike("swallow", "router-1", 10 * LATE)),
    "a task behind a backlog waits for a frozen ledger": together(HELD_UP, strike("pause", "ledger-1", 10 * BYSTANDER)),
    "a write outlasts its own agent's drain": together(
        fail_task(REJOINING, "OUTCOME_UNKNOWN"), lambda history: setattr(history.faults[-1], "target", "sdk-a-1")
    ),
}


def objecting(history):
    return {name for name, violations in judge(history).items() if violations}


def test_a_sound_history_passes():
    assert not any(judge(sound(), required=CASES).values())


def test_a_required_checker_fails_when_it_had_nothing_to_judge():
    history = sound()
    del history.calls[TASK:], history.backlogs[:]
    assert {name for name, violations in judge(history, required=CASES).items() if violations} == CASES.keys()


def test_every_checker_has_a_seeded_bug():
    assert BUGS.keys() == CHECKERS.keys()


@pytest.mark.parametrize(("name", "bug"), [(name, bug) for name, bugs in BUGS.items() for bug in bugs])
def test_a_seeded_bug_is_caught_by_its_checker_alone(name, bug):
    history = sound()
    BUGS[name][bug](history)
    assert objecting(history) == {name}


@pytest.mark.parametrize("event", NO_BUGS)
def test_what_a_correct_system_may_do_raises_no_alarm(event):
    history = sound()
    NO_BUGS[event](history)
    assert not objecting(history)
