import random

import pytest

from agentreach.v1.rollout_pb2 import ROLLOUT_STATE_RUNNING, Rollout, Tally
from benchmarks.rollouts import TROUBLES, Trouble, Version, simulate
from reach_governor.canary_analysis import Decision, judge
from reach_governor.samples import Samples
from reach_router.limits.bursts import Bursts


def outcomes(old, new, runs, *trouble):
    chance = random.Random(7)
    return [simulate(old, new, chance, *trouble) for _ in range(runs)]


def judged(rollout, new, old):
    step, rollout.state = Samples(0), ROLLOUT_STATE_RUNNING
    step.add(new, old, 0)
    return judge(rollout, step, 0)


def test_a_version_failing_a_fifth_of_calls_is_reverted_within_100_of_them():
    assert all(calls and calls <= 100 for calls in outcomes(Version(0.005), Version(0.2), 100))


def test_a_healthy_version_is_reverted_in_fewer_than_one_in_a_hundred_rollouts():
    assert sum(calls is not None for calls in outcomes(Version(0.02), Version(0.02), 200)) < 2


def test_a_version_three_times_as_slow_is_reverted():
    assert None not in outcomes(Version(0), Version(0, slowness=3), 20)


def test_an_outage_that_both_versions_meet_is_not_held_against_the_new_one():
    rollout = Rollout(version="v2", steps=[10, 50], step=1, step_calls=1000, history=Tally(successes={9: 100_000}))
    struggling = Tally(failures=100, successes={9: 100})
    assert judged(rollout, struggling, struggling)[0] is Decision.WAIT


def test_a_version_that_rejects_what_the_old_one_accepted_is_reverted():
    decision, reason = judged(Rollout(version="v2", steps=[10]), Tally(rejections=20), Tally(successes={9: 180}))
    assert (decision, reason) == (
        Decision.REVERT,
        "v2 rejected 100.0% of 20 calls, against 0.0% of 180 for the other versions",
    )


@pytest.mark.parametrize("trouble", TROUBLES, ids=lambda trouble: trouble.name)
def test_a_bad_moment_does_not_revert_a_healthy_version(trouble):
    assert set(outcomes(Version(0.01), Version(0.01), 15, trouble)) == {None}


@pytest.mark.parametrize("harm", [{"slowness": 5}, {"failing": 0.2}], ids=["slow", "failing"])
def test_a_version_that_goes_bad_only_under_the_full_load_is_reverted(harm):
    assert None not in outcomes(
        Version(0.01), Version(0.01), 5, Trouble("", 2, 3600, new_only=True, begins_within=0, **harm)
    )


def reverted_at(seconds, failing):
    """In a last step of so many seconds, where `failing` gives the failures among each second's 100 calls."""
    rollout = Rollout(version="v2", steps=[10, 100], step=1, step_seconds=seconds, history=Tally(successes={9: 20_000}))
    step, rollout.state = Samples(0), ROLLOUT_STATE_RUNNING
    for now in range(2 * seconds):
        step.add(Tally(failures=failing(now), successes={9: 100 - failing(now)}), Tally(), now)
        if judge(rollout, step, now)[0] is Decision.REVERT:
            return now
    return None


@pytest.mark.parametrize(("healthy", "within"), [(25, 12), (500, 30)])
def test_a_version_that_turns_bad_late_in_a_step_is_reverted_soon(healthy, within):
    assert reverted_at(healthy + within, lambda now: 30 * (now >= healthy)) in range(healthy, healthy + within)


@pytest.mark.parametrize("begins", range(100, 104))
def test_a_bad_moment_late_in_a_step_reverts_nothing(begins):
    assert reverted_at(100, lambda now: 100 if begins <= now < begins + 3 else 0) is None


def test_a_version_that_fails_from_its_first_call_at_100_percent_is_reverted_at_once():
    rollout = Rollout(version="v2", steps=[100], step_calls=100)
    assert judged(rollout, Tally(failures=80), Tally())[0] is Decision.REVERT


def test_a_long_step_keeps_few_slices_and_all_its_calls():
    step = Samples(0)
    for second in range(3000):
        step.add(Tally(failures=1), Tally(), second)
    assert [round(part.new.failures, -3) for part in step.thirds()] == [1000] * 3
    assert sum(part.new.failures for part in step.thirds()) == 3000


def burst(bursts, at, size=20):
    return sum(bursts.failed(at + call / 100, at + 1) for call in range(size))


def test_one_crash_counts_once_and_further_crashes_in_full():
    bursts = Bursts()
    assert burst(bursts, 0) + bursts.succeeded(2) == 1
    assert sum(burst(bursts, at) + bursts.succeeded(at + 2) for at in (10, 20, 30)) == 60


def test_a_burst_counts_in_full_if_the_next_attempt_fails_too():
    bursts = Bursts()
    assert burst(bursts, 0) + bursts.failed(2, 3) == 21


def test_the_quick_failures_of_a_batch_count_in_full_once_its_other_calls_succeed():
    bursts = Bursts()
    assert burst(bursts, 0) + bursts.succeeded(0.05) == 20
