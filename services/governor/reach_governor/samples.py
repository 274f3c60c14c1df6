"""The attempts of one step of a rollout, in total and by when they ended. It does no I/O."""

import math
from dataclasses import dataclass, field

from agentreach.v1.rollout_pb2 import Tally
from reach_common.policy import rollouts

_SLICE_SECONDS = 0.5
_MAX_SLICES = 64


@dataclass(slots=True)
class Sample:
    """What the new version and the other versions did from the time `began` on."""

    began: float
    new: Tally = field(default_factory=Tally)
    old: Tally = field(default_factory=Tally)

    def add(self, new: Tally, old: Tally) -> None:
        rollouts.add(self.new, new)
        rollouts.add(self.old, old)


class Samples:
    def __init__(self, now: float) -> None:
        self.total = Sample(now)
        # Only the new version's calls open a slice, so that a quiet time adds none.
        self._slices: list[Sample] = []
        self._slice_seconds = _SLICE_SECONDS
        self._last_call_at = now

    def add(self, new: Tally, old: Tally, now: float) -> None:
        self.total.add(new, old)
        if calls(new):
            self._last_call_at = now
            if not self._slices or now - self._slices[-1].began >= self._slice_seconds:
                self._open_slice(now)
        if self._slices:
            self._slices[-1].add(new, old)

    @property
    def span(self) -> float:
        """The seconds from the new version's first call to its last."""
        return self._last_call_at - self._slices[0].began if self._slices else 0

    def thirds(self, seconds: float = math.inf) -> list[Sample]:
        """The start, middle and end of the step, or of at least its last `seconds`. There are fewer at first."""
        recent = sum(each.began > self._last_call_at - seconds for each in self._slices)
        count = len(slices := self._slices[-max(3, recent + 1) :])
        parts = (slices[count * third // 3 : count * (third + 1) // 3] for third in range(3))
        return [_joined(part) for part in parts if part]

    def _open_slice(self, now: float) -> None:
        if len(self._slices) == _MAX_SLICES:
            self._slices = [_joined(self._slices[index : index + 2]) for index in range(0, _MAX_SLICES, 2)]
            self._slice_seconds *= 2
        self._slices.append(Sample(now))


def calls(tally: Tally) -> int:
    return tally.failures + tally.rejections + sum(tally.successes.values())


def _joined(slices: list[Sample]) -> Sample:
    joined = Sample(slices[0].began)
    for each in slices:
        joined.add(each.new, each.old)
    return joined
