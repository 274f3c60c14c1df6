"""What a rollout's record means for traffic, and how its attempts are counted."""

import math
from collections.abc import Collection

from agentreach.v1.rollout_pb2 import ROLLOUT_STATE_PROMOTED, ROLLOUT_STATE_RUNNING, Rollout, Tally
from reach_common.policy.schema import Share

_TRACE = 1e-9
_BUCKET_RATIO = 1.2
_PER_LOG = 1 / math.log(_BUCKET_RATIO)


def percentage(rollout: Rollout) -> float:
    """The new version's share of calls now."""
    return rollout.steps[rollout.step] if rollout.state in (ROLLOUT_STATE_RUNNING, ROLLOUT_STATE_PROMOTED) else 0


def barred(rollout: Rollout) -> list[str]:
    """The versions that get no calls, even if no other has an instance."""
    return [*rollout.barred] if percentage(rollout) else [*rollout.barred, rollout.version]


def known(rollout: Rollout) -> set[str]:
    """Any other version was deployed after the rollout began."""
    return {rollout.version, *rollout.barred, *(share.version for share in rollout.baseline)}


def split(rollout: Rollout, versions: Collection[str] = ()) -> list[Share]:
    """How calls are divided, given the capability's `versions` that have an instance. Empty means no split at all.

    The rollout's own shares hold while one of them has an instance. After that the versions that were deployed since
    serve, or else those that it replaced, or else those that were idle when it began.
    """
    new = percentage(rollout)
    baseline = [Share(agent=each.agent or None, version=each.version, weight=each.weight) for each in rollout.baseline]
    replaced = [share for share in baseline if share.weight]
    total = sum(share.weight for share in replaced)
    # Until the last step has passed, the old versions keep a trace of weight, and so take over if the new one fails.
    least = _TRACE if rollout.state == ROLLOUT_STATE_RUNNING else 0
    own = [
        share.model_copy(update={"weight": max(least, round((100 - new) * share.weight / total, 9))})
        for share in replaced
    ]
    own.append(Share(version=rollout.version, weight=new))
    later = [Share(version=version, weight=1) for version in sorted(set(versions) - known(rollout))]
    if versions and known(rollout).isdisjoint(versions):
        return []
    idle = [Share(version=share.version, weight=1) for share in baseline if not share.weight]
    for shares in (own, later, replaced, idle):
        if any(share.weight and share.version in versions for share in shares):
            return shares
    return own


def bucket(seconds: float) -> int:
    return int(math.log(seconds * 1000) * _PER_LOG) if seconds > 0.001 else 0


def bucket_start_ms(index: int) -> float:
    return _BUCKET_RATIO**index


def add(total: Tally, more: Tally) -> None:
    total.failures += more.failures
    total.rejections += more.rejections
    for index, count in more.successes.items():
        total.successes[index] += count
