"""Counts attempts during one step of a rollout, for the governor to compare."""

from collections import Counter
from functools import lru_cache
from time import monotonic

from agentreach.v1.governor_pb2 import GovernRequest
from agentreach.v1.rollout_pb2 import Rollout, Tally
from reach_common.policy import rollouts
from reach_router.limits.bursts import Bursts
from reach_router.limits.uplink import Uplink


class Cohort:
    """The new version's side of the comparison, or the other versions'."""

    def __init__(self, uplink: Uplink, rollout: Rollout, *, is_new: bool) -> None:
        self._uplink = uplink
        self._rollout = rollout
        self._is_new = is_new
        self._bursts = _bursts_of(rollout.id, rollout.step)
        self._successes: Counter[int] = Counter()
        self._failures = self._rejections = 0

    def succeeded(self, seconds: float) -> None:
        self._successes[rollouts.bucket(seconds)] += 1
        if self._is_new:
            self._failures += self._bursts.succeeded(monotonic() - seconds)
        self._uplink.active.add(self)

    def rejected(self) -> None:
        self._rejections += 1
        self._uplink.active.add(self)

    def failed(self, seconds: float) -> None:
        if self._is_new:
            now = monotonic()
            self._failures += self._bursts.failed(now - seconds, now)
            # All that is counted goes along, or the failures would be judged without their successes.
            self._uplink.urgent |= {item for item in self._uplink.active if isinstance(item, Cohort)}
            self._uplink.hurry(self)
        else:
            self._failures += 1
            self._uplink.active.add(self)

    def report(self, request: GovernRequest, now: float) -> bool:
        report = request.trials.add(rollout_id=self._rollout.id, step=self._rollout.step)
        tally = Tally(failures=self._failures, rejections=self._rejections, successes=self._successes)
        (report.new_version if self._is_new else report.other_versions).CopyFrom(tally)
        self._successes, self._failures, self._rejections = Counter(), 0, 0
        return False

    def relink(self, now: float) -> None:
        pass


@lru_cache(maxsize=1024)
def _bursts_of(_rollout_id: str, _step: int) -> Bursts:
    """They outlast an Cohort, which is made anew whenever an instance comes or goes."""
    return Bursts()
