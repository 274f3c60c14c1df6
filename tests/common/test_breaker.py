"""The breaker, on a stepped clock."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reach_common.limits.breaker import Breaker
from reach_common.policy.schema import CircuitBreaker

RULE = CircuitBreaker()
pauses = st.sampled_from([0, 0.5, 3, 10, 45, 61])


@pytest.mark.parametrize(
    ("successes", "failures", "opens"), [(0, 20, False), (0, 21, True), (11, 11, False), (10, 11, True)]
)
def test_it_opens_above_half_of_more_than_twenty_calls(successes, failures, opens):
    assert Breaker(RULE).record(successes, failures, 0) == opens


@given(st.lists(st.tuples(pauses, st.integers(0, 12), st.integers(0, 12))))
def test_it_judges_by_the_last_minute_give_or_take_two_seconds(batches):
    breaker, history, now = Breaker(RULE), [], 0
    for pause, successes, failures in batches:
        now += pause
        history.append((now, successes, failures))
        verdicts = set()
        for window in (58, 58.5, 59, 59.5, 60):
            _, good, bad = map(sum, zip(*(each for each in history if now - each[0] < window), strict=True))
            verdicts.add(good + bad > 20 and bad > good)
        assert breaker.record(successes, failures, now) in verdicts
        if breaker.open:
            breaker.probed(True, now)
            history.clear()


@given(st.lists(st.tuples(pauses, st.sampled_from(["silent", False, None]))))
def test_probes_keep_their_distance_and_it_never_sticks(probes):
    breaker, now, due = Breaker(RULE), 0, 10
    breaker.record(0, 21, now)
    for pause, verdict in probes:
        now += pause
        assert breaker.take_probe(now) == (now >= due)
        if now >= due:
            due = now if verdict is None else now + 10
            if verdict != "silent":
                breaker.probed(verdict, now)
    assert breaker.take_probe(now + 10)
    breaker.probed(True, now + 10)
    assert not breaker.record(0, 20, now + 10)
