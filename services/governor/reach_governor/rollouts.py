"""Moves running rollouts on, or reverts them. Their records are all that a successor needs."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from agentreach.errors import ReachError
from agentreach.v1.governor_pb2 import TrialReport
from agentreach.v1.rollout_pb2 import (
    ROLLOUT_STATE_PROMOTED,
    ROLLOUT_STATE_REVERTED,
    ROLLOUT_STATE_RUNNING,
    Rollout,
    RolloutState,
)
from reach_common.policy import rollouts
from reach_common.store import audit, etcd, keys
from reach_common.store.cluster_state import ClusterState
from reach_common.store.durable import Durable, Step
from reach_governor.canary_analysis import Decision, judge
from reach_governor.samples import Samples

_TICK_SECONDS = 0.25


class Rollouts:
    def __init__(self, cluster: ClusterState, durable: Durable) -> None:
        self._cluster = cluster
        self._durable = durable
        # By rollout and step. A new leader counts the current step afresh.
        self._steps: dict[tuple[str, int], Samples] = {}
        self._bad_news = asyncio.Event()

    def report(self, report: TrialReport) -> None:
        self._step((report.rollout_id, report.step)).add(report.new_version, report.other_versions, time.monotonic())
        if report.new_version.failures:
            self._bad_news.set()

    async def run(self, is_leading: Callable[[], bool]) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._bad_news.wait(), _TICK_SECONDS)
            self._bad_news.clear()
            running = {
                (rollout.id, rollout.step): (tenant, rollout)
                for (tenant, _), rollout in self._cluster.rollouts.items()
                if rollout.state == ROLLOUT_STATE_RUNNING and is_leading()
            }
            self._steps = {key: self._step(key) for key in running}
            for key, (tenant, rollout) in running.items():
                if (successor := _successor(rollout, self._steps[key])) is not None:
                    # With etcd out of reach, the same decision is reached again at the next tick.
                    with contextlib.suppress(ReachError):
                        await self._replace(tenant, rollout, successor)

    def metrics(self) -> Iterable[Metric]:
        labels = ["tenant", "capability", "version"]
        percent = GaugeMetricFamily("reach_rollout_percent", "The new version's share of calls", labels=labels)
        age = GaugeMetricFamily(
            "reach_rollout_state_seconds", "Time since its last step or its end", labels=[*labels, "state"]
        )
        for (tenant, capability), rollout in self._cluster.rollouts.items():
            values = [tenant, capability, rollout.version]
            state = RolloutState.Name(rollout.state).removeprefix("ROLLOUT_STATE_").lower()
            percent.add_metric(values, rollouts.percentage(rollout))
            age.add_metric([*values, state], time.time() - (rollout.changed_at or rollout.started_at))
        return percent, age

    def _step(self, key: tuple[str, int]) -> Samples:
        if key not in self._steps:
            self._steps[key] = Samples(time.monotonic())
        return self._steps[key]

    async def _replace(self, tenant: str, rollout: Rollout, successor: Rollout) -> None:
        async def plan() -> list[Step]:
            if self._cluster.rollouts.get((tenant, rollout.capability)) != rollout:
                return []
            record = audit.record(None, tenant, "rollout.move", rollout.capability, successor.reason)
            return [etcd.put(keys.rollout(tenant, rollout.capability), successor.SerializeToString()), record]

        await self._durable.change(plan)


def _successor(rollout: Rollout, step: Samples) -> Rollout | None:
    decision, finding = judge(rollout, step, time.monotonic())
    if decision is Decision.WAIT:
        return None
    successor = Rollout()
    successor.CopyFrom(rollout)
    successor.changed_at = time.time()
    at = f"{rollouts.percentage(rollout):g}%"
    if decision is Decision.REVERT:
        successor.state, successor.reason = ROLLOUT_STATE_REVERTED, f"reverted at {at}: {finding}"
        return successor
    successor.reason = f"passed {at}: {finding}"
    rollouts.add(successor.history, step.total.old)
    if rollout.step + 1 < len(rollout.steps):
        successor.step += 1
    else:
        successor.state = ROLLOUT_STATE_PROMOTED
    return successor
