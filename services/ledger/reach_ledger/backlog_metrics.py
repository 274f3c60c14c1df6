"""What waits in the database, on which replicas agree, and the tasks that this replica has given up."""

import asyncio
import contextlib
import functools
import itertools
import time
from collections import Counter
from collections.abc import Collection, Iterable

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from sqlalchemy import Connection, false, func, select

from agentreach.errors import ReachError
from agentreach.v1.frame_pb2 import STATE_COMPLETED, STATE_FAILED, STATE_UNSPECIFIED, State
from reach_common.store.cluster_state import ClusterState
from reach_ledger import schema
from reach_ledger.database import Database
from reach_ledger.tasks import CAUSES_TO_GIVE_UP

_OPEN_STATES = [state for state in State.values() if state not in (STATE_UNSPECIFIED, STATE_COMPLETED, STATE_FAILED)]
_MAX_WAIT_SECONDS = 3.0


class BacklogMetrics:
    def __init__(self, database: Database, cluster: ClusterState) -> None:
        self._database = database
        self._cluster = cluster
        self._counting: asyncio.Task[None] | None = None
        self._metrics: list[Metric] = []
        self._given_up: Counter[tuple[str, str]] = Counter()
        database.listeners.append(lambda txn: self._given_up.update(txn.given_up))

    def metrics(self) -> Iterable[Metric]:
        given_up = CounterMetricFamily(
            "reach_tasks_given_up", "Tasks that the ledger failed", labels=["tenant", "cause"]
        )
        # A series begins at zero, or Prometheus would miss its first increase.
        for labels in {*itertools.product(self._tenants(), CAUSES_TO_GIVE_UP), *self._given_up}:
            given_up.add_metric(labels, self._given_up[labels])
        return [*self._metrics, given_up]

    async def refresh(self) -> None:
        """Scrapes share one count, so that they never take all of the database's readers."""
        if self._counting is None or self._counting.done():
            self._counting = asyncio.create_task(self._count())
        await asyncio.wait([self._counting], timeout=_MAX_WAIT_SECONDS)

    async def _count(self) -> None:
        self._metrics = []
        if self._database.is_up:
            with contextlib.suppress(ReachError):
                self._metrics = await self._database.read(functools.partial(_gauges, self._tenants()))

    def _tenants(self) -> set[str]:
        return {principal.tenant for principal in self._cluster.principals.values()}


def _gauges(tenants: Collection[str], sql: Connection) -> list[Metric]:
    """Naming the tenants lets the indexes pass over all that has ended."""
    tasks = GaugeMetricFamily("reach_tasks", "Tasks that have not ended", labels=["tenant", "state"])
    task_ages = GaugeMetricFamily("reach_tasks_oldest_seconds", "The age of the oldest", labels=["tenant", "state"])
    table, now = schema.tasks.c, time.time()
    query = select(table.tenant, table.state, func.count(), func.min(table.created_at))
    query = query.where(table.tenant.in_(tenants), table.state.in_(_OPEN_STATES)).group_by(table.tenant, table.state)
    found = {(tenant, state): (count, oldest) for tenant, state, count, oldest in sql.execute(query)}
    for tenant in tenants:
        for state in _OPEN_STATES:
            count, oldest = found.get((tenant, state), (0, now))
            labels = [tenant, State.Name(state).removeprefix("STATE_")]
            tasks.add_metric(labels, count)
            task_ages.add_metric(labels, now - oldest)

    approvals = GaugeMetricFamily("reach_approvals", "Approvals that wait for a person", labels=["tenant"])
    approval_ages = GaugeMetricFamily("reach_approvals_oldest_seconds", "The age of the oldest", labels=["tenant"])
    table = schema.approvals.c
    undecided = select(table.tenant, func.count(), func.min(table.created_at))
    undecided = undecided.where(table.tenant.in_(tenants), table.closed == false()).group_by(table.tenant)
    by_tenant = {tenant: (count, oldest) for tenant, count, oldest in sql.execute(undecided)}
    for tenant in tenants:
        count, oldest = by_tenant.get(tenant, (0, now))
        approvals.add_metric([tenant], count)
        approval_ages.add_metric([tenant], now - oldest)

    messages = GaugeMetricFamily("reach_messages", "Callbacks and chat messages not delivered", labels=["state"])
    for outcome in ("pending", "failed"):
        unsent = select(func.count()).where(schema.messages.c.state == outcome)
        messages.add_metric([outcome], sql.execute(unsent).scalar_one())
    return [tasks, task_ages, approvals, approval_ages, messages]
