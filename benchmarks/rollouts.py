"""Simulates rollouts against the governor's verdicts: `python -m benchmarks.rollouts [RUNS]`."""

import heapq
import itertools
import random
import statistics
import sys
from dataclasses import dataclass

from agentreach.v1.rollout_pb2 import Rollout, RolloutState, Tally
from reach_common.policy import rollouts
from reach_governor.canary_analysis import Decision, judge
from reach_governor.samples import Samples
from reach_router.limits.bursts import Bursts

CALLS_PER_SECOND = 100


@dataclass(frozen=True)
class Version:
    failing: float
    slowness: float = 1


@dataclass(frozen=True)
class Trouble:
    """A bad moment that is no version's fault. It begins soon after the start of a `step`."""

    name: str
    step: int
    seconds: float
    new_only: bool = False
    slowness: float = 1
    failing: float = 0
    # Calls hang until it is over, or until they time out after this long.
    timeout: float = 0
    begins_within: float = 1


TROUBLES = [
    Trouble("a cold start of 5 s", 0, 5, new_only=True, slowness=10, begins_within=0),
    Trouble("the canary freezes for 3 s, with a timeout of 2 s", 1, 3, new_only=True, timeout=2),
    Trouble("a busy host for 5 s at 50%", 1, 5, slowness=10),
    Trouble("a busy host for 10 s at 100%", 2, 10, slowness=10),
    Trouble("a shared outage of 3 s at 50%", 1, 3, failing=1),
    Trouble("a shared outage of 3 s at 100%", 2, 3, failing=1),
]
_CALM = Trouble("", 0, 0)


def attempt(version: Version, trouble: Trouble, seconds_left: float, chance: random.Random) -> tuple[float, bool]:
    """How long it takes, and whether it fails."""
    seconds = chance.lognormvariate(-2, 0.7) * version.slowness * trouble.slowness
    if trouble.timeout:
        return min(seconds + seconds_left, trouble.timeout), seconds + seconds_left > trouble.timeout
    return seconds, chance.random() < max(version.failing, trouble.failing)


def simulate(old: Version, new: Version, chance: random.Random, trouble: Trouble = _CALM) -> int | None:
    """The number of its calls after which the new version was reverted, or None if it was promoted.

    Steps have no least time, which leaves a bad moment the most weight.
    """
    rollout = Rollout(version="new", steps=[10, 50, 100], step_calls=100, state=RolloutState.ROLLOUT_STATE_RUNNING)
    arrivals = itertools.accumulate(iter(lambda: chance.expovariate(CALLS_PER_SECOND), None))
    calls, now = 0, 0.0
    for index, percentage in enumerate(rollout.steps):
        rollout.step = index
        step, bursts, decision = Samples(now), Bursts(), Decision.WAIT
        in_flight: list[tuple[float, float, bool, bool]] = []
        begins = now + chance.uniform(0, trouble.begins_within) if rollout.step == trouble.step else -trouble.seconds
        while decision is Decision.WAIT:
            now, is_new = next(arrivals), chance.random() * 100 < percentage
            left = begins + trouble.seconds - now
            is_hit = now >= begins and left > 0 and (is_new or not trouble.new_only)
            seconds, fails = attempt(new if is_new else old, trouble if is_hit else _CALM, left, chance)
            heapq.heappush(in_flight, (now + seconds, now, is_new, fails))
            while decision is Decision.WAIT and in_flight[0][0] <= now:
                ended, began, is_new, fails = heapq.heappop(in_flight)
                tally = Tally(failures=int(fails), successes={} if fails else {rollouts.bucket(ended - began): 1})
                if not is_new:
                    step.add(Tally(), tally, ended)
                    continue
                tally.failures = bursts.failed(began, ended) if fails else bursts.succeeded(began)
                step.add(tally, Tally(), ended)
                calls += 1
                if tally.failures or calls % 10 == 0:
                    decision, _ = judge(rollout, step, ended)
        if decision is Decision.REVERT:
            return calls
        rollouts.add(rollout.history, step.total.old)
    return None


def main(runs: int) -> None:
    print("old fails  new fails  new takes  reverted  within 100 calls  median calls")
    healthy = [(Version(rate), Version(rate), _CALM) for rate in (0, 0.01, 0.05, 0.2)]
    failing = [(Version(rate), Version(0.2), _CALM) for rate in (0, 0.01, 0.02, 0.05)]
    troubled = [(Version(0.01), Version(0.01), trouble) for trouble in TROUBLES]
    for old, new, trouble in [*healthy, *failing, (Version(0), Version(0, 3), _CALM), *troubled]:
        chance = random.Random(1)
        reverted = [calls for _ in range(runs) if (calls := simulate(old, new, chance, trouble)) is not None]
        quick = sum(calls <= 100 for calls in reverted)
        median = f"{statistics.median(reverted):g}" if reverted else "-"
        print(
            f"{old.failing:9.0%}  {new.failing:9.0%}  {new.slowness:8g}×  {len(reverted) / runs:8.1%}"
            f"  {quick / runs:16.1%}  {median:>12}  {trouble.name}"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
