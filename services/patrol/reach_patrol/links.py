"""Finds the trace that shows what an alert is about."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from urllib.parse import quote

from agentreach.errors import ReachError
from agentreach.transport.replicas import Replicas
from agentreach.v1.events_pb2 import SearchRequest
from agentreach.v1.events_pb2_grpc import EventsStub
from reach_patrol.notifications import Alert

log = logging.getLogger(__name__)

# An alert is not held up for longer than this.
_MAX_WAIT_SECONDS = 3.0
# As far back as the rules look.
_WINDOW_SECONDS = 35 * 60
_MAX_SEARCHES = 5


class TraceLinks:
    def __init__(self, console: str, routers: Replicas, token_of: Callable[[str], str | None]) -> None:
        self._console = console.rstrip("/")
        self._routers = routers
        self._token_of = token_of

    async def find(self, firing: Sequence[Alert]) -> str:
        """Failing a trace, the console's page of the capability, or its first."""
        if not (self._console and firing):
            return ""
        try:
            async with asyncio.timeout(_MAX_WAIT_SECONDS):
                for alert in firing[:_MAX_SEARCHES]:
                    if trace_id := await self._trace_of(alert):
                        return f"{self._console}/#/trace/{trace_id}"
        except (ReachError, TimeoutError, ValueError) as error:
            log.warning("found no trace for an alert", extra={"cause": str(error) or "no answer in time"})
        capability = firing[0].labels.get("capability")
        return f"{self._console}/#/capability/{quote(capability, safe='')}" if capability else f"{self._console}/"

    async def _trace_of(self, alert: Alert) -> str:
        capability, agent, version = (alert.labels.get(name, "") for name in ("capability", "agent", "version"))
        token = self._token_of(alert.labels.get("tenant", ""))
        if not (token and (capability or agent)):
            return ""
        slow = float(alert.annotations.get("slow_seconds", 0))
        search = SearchRequest(
            capability=capability, agent=agent, failed=not slow, min_seconds=slow, seconds=_WINDOW_SECONDS
        )
        found = await self._routers.call(EventsStub, "Search", search, token, _MAX_WAIT_SECONDS)
        calls = [call for call in found.calls if version in ("", call.version)]
        # A call that reached the agent shows the cause. One that an open breaker turned away does not.
        return next((call.trace_id for call in sorted(calls, key=lambda call: not call.attempts)), "")
