"""Pings each tenant's instances through a router, and keeps the latest results for Prometheus."""

import asyncio
import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from agentreach.errors import ReachError
from agentreach.transport.replicas import Replicas
from agentreach.v1.reach_pb2 import PingRequest, PingResponse, PingResult
from agentreach.v1.reach_pb2_grpc import ReachStub
from reach_patrol.settings import check_token

log = logging.getLogger(__name__)

# Enough for thousands of silent instances. Keepalives find a frozen router much sooner.
_ROUND_SECONDS = 600.0
_RETRY_SECONDS = 2.0


@dataclass(slots=True)
class _Beat:
    """One token's part of the fleet."""

    number: int
    given: str = field(repr=False)
    # Unknown until a router has answered.
    tenant: str = ""
    # None unless the last round was made: an old result must not pass for news.
    results: dict[str, PingResult] | None = None

    @property
    def token(self) -> str:
        """A file is read at each use, so that its token can be replaced."""
        try:
            return check_token(Path(self.given).read_text().strip()) if self.given.startswith("/") else self.given
        except (OSError, ValueError) as error:
            raise ReachError("UNAUTHENTICATED", f"no token in {self.given}: {type(error).__name__}") from None


class Rounds:
    def __init__(self, routers: Replicas, tokens: Iterable[str], seconds: float, timeout_seconds: float) -> None:
        self._routers = routers
        self._beats = [_Beat(number, token) for number, token in enumerate(tokens, 1)]
        self._seconds = seconds
        self._request = PingRequest(timeout_seconds=timeout_seconds)

    def token_of(self, tenant: str) -> str | None:
        return next((beat.token for beat in self._beats if tenant and beat.tenant == tenant), None)

    async def run(self) -> None:
        await asyncio.gather(*map(self._walk, self._beats))

    async def _walk(self, beat: _Beat) -> None:
        cause = ""
        while True:
            started, pause = monotonic(), self._seconds
            try:
                _note(beat, await self._routers.call(ReachStub, "Ping", self._request, beat.token, _ROUND_SECONDS))
                cause = ""
            except ReachError as error:
                if error.code != cause:
                    log.warning("cannot ping", extra={"token_number": beat.number, "cause": str(error)})
                beat.results, cause, pause = None, error.code, min(pause, _RETRY_SECONDS)
            await asyncio.sleep(started + pause - monotonic())

    def metrics(self) -> Iterable[Metric]:
        rounds = GaugeMetricFamily("reach_patrol_round_ok", "1 if the last round was made", labels=["token", "tenant"])
        for beat in self._beats:
            rounds.add_metric([str(beat.number), beat.tenant], beat.results is not None)
        labels = ["tenant", "agent", "version", "instance_id"]
        up = GaugeMetricFamily("reach_patrol_up", "1 if the instance answered its last ping", labels=labels)
        seconds = GaugeMetricFamily("reach_patrol_seconds", "How long that ping took", labels=labels)
        # While a token is being replaced, two may stand for one tenant.
        for tenant, results in {beat.tenant: beat.results for beat in self._beats if beat.results}.items():
            for result in results.values():
                values = [tenant, result.agent, result.version, result.instance_id]
                up.add_metric(values, not result.problem)
                seconds.add_metric(values, result.seconds)
        return rounds, up, seconds


def _note(beat: _Beat, response: PingResponse) -> None:
    earlier = beat.results or {}
    beat.tenant, beat.results = response.tenant, {result.instance_id: result for result in response.results}
    for result in response.results:
        if result.problem != earlier.get(result.instance_id, PingResult()).problem:
            who = {"tenant": beat.tenant, "agent": result.agent, "instance": result.instance_id}
            level = logging.WARNING if result.problem else logging.INFO
            log.log(level, "instance %s", result.problem or "answers again", extra=who)
