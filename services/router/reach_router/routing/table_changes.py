"""Counts the changes of the routing table by cause, and remembers whose instances left without draining."""

from collections.abc import Iterable
from time import monotonic
from typing import Literal, get_args

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from reach_router.routing.instance import Instance

Cause = Literal["registered", "drained", "deregistered", "lapsed", "restored", "policy"]

MAX_AGENTS = 1000
_REMEMBER_SECONDS = 3600


class TableChanges:
    def __init__(self) -> None:
        self._counts: dict[Cause, int] = dict.fromkeys(get_args(Cause), 0)
        # By tenant and agent, the oldest first. An age can be alerted on at once, where a new counter could not.
        self._expired_at: dict[tuple[str, str], float] = {}

    def count(self, cause: Cause) -> None:
        self._counts[cause] += 1

    def expired(self, instance: Instance) -> None:
        self.count("lapsed")
        self._expired_at.pop(agent := (instance.tenant, instance.name), None)
        self._expired_at[agent] = monotonic()
        if len(self._expired_at) > MAX_AGENTS:
            del self._expired_at[next(iter(self._expired_at))]

    def metrics(self) -> Iterable[Metric]:
        changes = CounterMetricFamily("reach_table_changes", "Changes of the routing table", labels=["cause"])
        for cause, count in self._counts.items():
            changes.add_metric([cause], count)
        ages = GaugeMetricFamily(
            "reach_lapse_age_seconds", "Time since an instance left without draining", labels=["tenant", "agent"]
        )
        for agent, at in self._expired_at.items():
            if (age := monotonic() - at) < _REMEMBER_SECONDS:
                ages.add_metric(agent, age)
        return changes, ages
