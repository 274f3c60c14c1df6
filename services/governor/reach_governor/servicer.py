"""The governor's API: one stream per router, served only while this replica leads."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Iterable
from time import monotonic
from typing import Any

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from agentreach.errors import ReachError
from agentreach.transport import dial
from agentreach.v1.governor_pb2 import GovernRequest, GovernResponse
from reach_common.runtime.router_stream import RouterStream
from reach_common.store.cluster_state import ClusterState
from reach_governor.affinity import AffinityHub
from reach_governor.fleet import Fleet
from reach_governor.rollouts import Rollouts

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.1
# Counted in ticks, so that a pause of this process is not taken for the routers' idle timeout.
_IDLE_TIMEOUT_TICKS = 20
_LEARNING_TICKS = 10
_HAND_OVER_TICKS = 10


class _Session(RouterStream[GovernResponse]):
    def send(self, answer: GovernResponse) -> None:
        if self.outgoing:
            self.outgoing[-1].MergeFrom(answer)
        else:
            self.outgoing.append(answer)
        self.wake.set()


class GovernorServicer:
    def __init__(self, cluster: ClusterState, rollouts: Rollouts, secret: str) -> None:
        self._cluster = cluster
        self._rollouts = rollouts
        self._secret = secret
        self._affinity = AffinityHub(cluster)
        self._fleet: Fleet | None = None
        self._elected = asyncio.Event()
        self._sessions: set[_Session] = set()
        self._ticks_led = 0
        self._leaving = False

    def is_leading(self) -> bool:
        return self._fleet is not None

    def lead(self, leading: bool) -> None:
        if leading != self.is_leading():
            log.info("leading" if leading else "standing by")
            self._fleet, self._ticks_led = Fleet() if leading else None, 0
            self._affinity.begin_term()
            (self._elected.set if leading else self._elected.clear)()
            for session in self._sessions:
                session.end()

    async def wait_for_routers_to_move(self) -> None:
        """Serves on while a standby takes over, so that routers are not left on their own in between."""
        self._leaving = True
        for _ in range(_HAND_OVER_TICKS):
            if self._sessions:
                await asyncio.sleep(_TICK_SECONDS)
        self.lead(False)

    async def run(self) -> None:
        for tick in itertools.count():
            await asyncio.sleep(_TICK_SECONDS)
            self._affinity.tick(monotonic())
            if (fleet := self._fleet) is None:
                continue
            self._ticks_led += 1
            for session in self._sessions:
                session.idle_ticks += 1
                if session.idle_ticks > _IDLE_TIMEOUT_TICKS:
                    self._drop(fleet, session)
            fleet.rotate(monotonic())
            if tick % 50 == 0:
                fleet.forget_idle(monotonic())
            self._send(fleet)

    async def Govern(self, _requests: Any, context: dial.ServerContext) -> None:
        fleet = await self._admit(context)
        session = _Session(GovernResponse())
        self._sessions.add(session)
        try:
            await session.serve(context, lambda request: self._receive(fleet, session, request))
        finally:
            self._sessions.discard(session)
            self._drop(fleet, session)

    async def ShareAffinity(self, _requests: Any, context: dial.ServerContext) -> None:
        await self._admit(context)
        await self._affinity.replica.exchange(context)

    async def _admit(self, context: dial.ServerContext) -> Fleet:
        if not dial.presents(context, self._secret):
            await ReachError("UNAUTHENTICATED", "this needs the secret in the governor's record").abort(context)
        # A router may see the record before its writer hears that it won.
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._elected.wait(), _TICK_SECONDS)
        if (fleet := self._fleet) is None:
            await ReachError("UNAVAILABLE", "this governor is standing by").abort(context)
        return fleet

    def _receive(self, fleet: Fleet, session: _Session, request: GovernRequest) -> None:
        if session not in fleet.routers:
            fleet.join(session, monotonic())
        fleet.report(session, request, monotonic())
        for report in request.trials:
            self._rollouts.report(report)
        self._send(fleet)

    def _drop(self, fleet: Fleet, session: _Session) -> None:
        session.end()
        # A router that moves to the successor takes its slots along.
        if session in fleet.routers and not self._leaving:
            fleet.leave(session, monotonic())
            self._send(fleet)

    def _send(self, fleet: Fleet) -> None:
        if fleet.learning:
            everyone_is_here = self._cluster.etcd_cache.loaded.is_set() and len(fleet.routers) >= len(
                self._cluster.routers
            )
            if everyone_is_here or self._ticks_led > _LEARNING_TICKS:
                fleet.finish_learning(monotonic())
        while fleet.answers:
            session, answer = fleet.answers.popitem()
            assert isinstance(session, _Session)
            session.send(answer)

    def metrics(self) -> Iterable[Metric]:
        fleet = self._fleet or Fleet()
        limits = len(fleet.quotas) + len(fleet.slots)
        opened = sum(breaker.open for breaker in fleet.breakers.values())
        yield GaugeMetricFamily("reach_governor_leading", "1 on the leading replica", self.is_leading())
        yield GaugeMetricFamily("reach_governor_routers", "Routers that are connected", len(fleet.routers))
        yield GaugeMetricFamily("reach_governor_limits", "Rate and concurrency limits in use", limits)
        yield GaugeMetricFamily("reach_governor_open_breakers", "Breakers that are open", opened)
        sessions = len(self._affinity.replica.table)
        yield GaugeMetricFamily("reach_governor_sessions", "Sessions whose instance is remembered", sessions)
