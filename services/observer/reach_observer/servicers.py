"""The observer's gRPC services: Observer, which routers write to, and Events, which users read."""

import asyncio
from collections import Counter
from collections.abc import Iterable

from prometheus_client import Histogram, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from agentreach.errors import ReachError
from agentreach.transport import dial
from agentreach.v1 import events_pb2 as wire
from agentreach.v1.observer_pb2 import RecordRequest, RecordResponse
from reach_common.identity.principals import Principal
from reach_common.runtime.rpc import rpc
from reach_common.store.cluster_state import ClusterState
from reach_common.wire import events
from reach_observer.open_calls import OpenCalls
from reach_observer.queries import Queries
from reach_observer.store import Store


class ObserverServicer:
    def __init__(self, store: Store, open_calls: OpenCalls, secret: str) -> None:
        self._store, self._open_calls, self._secret = store, open_calls, secret
        self._stored = 0
        self._refused = Counter({"INVALID": 0, "UNAVAILABLE": 0})
        # Of each router, its last batch's id, and the storing of it, which gives the error if it fails.
        self._last_batches: dict[str, tuple[str, asyncio.Task[ReachError | None]]] = {}

    async def Record(self, request: RecordRequest, context: dial.ServerContext) -> RecordResponse:
        try:
            if not dial.presents(context, self._secret):
                raise ReachError("UNAUTHENTICATED", "this needs the secret in the observer's record")
            try:
                if rows := request.rows:
                    await self._add_once(request, rows)
            finally:
                # Only now, so that a call which has ended never drops out of its trace.
                self._open_calls.hear(request)
        except ReachError as error:
            await error.abort(context)
        return RecordResponse()

    async def _add_once(self, request: RecordRequest, rows: bytes) -> None:
        """A batch that is sent again joins its first try. Else one that outlasts the RPC would never get through."""
        batch_id, adding = self._last_batches.get(request.router, ("", None))
        if (
            adding is None
            or batch_id != request.batch_id
            or (adding.done() and (adding.exception() or adding.result()))
        ):
            adding = asyncio.create_task(self._add(request, rows))
            self._last_batches[request.router] = request.batch_id, adding
        if error := await asyncio.shield(adding):
            raise ReachError(error.code, error.message)

    async def _add(self, request: RecordRequest, rows: bytes) -> ReachError | None:
        count = rows.count(b"\n")
        try:
            if request.format != events.FORMAT:
                raise ReachError("INVALID", f"this observer reads events of format {events.FORMAT}: upgrade it first")
            if not request.batch_id:
                raise ReachError("INVALID", "a batch needs an id")
            await self._store.add(request.batch_id, rows)
        except ReachError as error:
            self._refused[error.code] += count
            # A traceback would keep the rows.
            return ReachError(error.code, error.message)
        self._stored += count
        return None

    def metrics(self) -> Iterable[Metric]:
        yield CounterMetricFamily("reach_observer_events_stored", "Events stored", self._stored)
        refused = CounterMetricFamily("reach_observer_events_refused", "Events not taken", labels=["code"])
        for code, count in self._refused.items():
            refused.add_metric([code], count)
        yield refused
        yield GaugeMetricFamily("reach_observer_routers", "Routers that report", self._open_calls.routers)


class EventsServicer:
    def __init__(self, cluster: ClusterState, queries: Queries) -> None:
        self._cluster, self._queries = cluster, queries
        self.seconds = Histogram("reach_observer_query_seconds", "Time to answer a query", ["query"], registry=None)

    @rpc("viewer")
    async def Traffic(self, request: wire.TrafficRequest, caller: Principal) -> wire.TrafficResponse:
        with self.seconds.labels("traffic").time():
            return await self._queries.traffic(caller.tenant, request)

    @rpc("viewer")
    async def Trace(self, request: wire.TraceRequest, caller: Principal) -> wire.TraceResponse:
        with self.seconds.labels("trace").time():
            return await self._queries.trace(caller.tenant, request)

    @rpc("viewer")
    async def Search(self, request: wire.SearchRequest, caller: Principal) -> wire.SearchResponse:
        with self.seconds.labels("search").time():
            return await self._queries.search(caller.tenant, request)

    @rpc("viewer")
    async def InFlight(self, request: wire.InFlightRequest, caller: Principal) -> wire.InFlightResponse:
        with self.seconds.labels("in_flight").time():
            return await self._queries.in_flight(caller.tenant, request)
