"""The four queries that the observer answers, each for one tenant. Whoever asks has checked the role."""

import asyncio
import math
import re
import time
from typing import Any

from agentreach.errors import ReachError
from agentreach.v1 import events_pb2 as wire
from agentreach.v1.observer_pb2 import OpenCall
from reach_common.wire.events import FAILURES, SPAN_STEM
from reach_observer import chain
from reach_observer.open_calls import OpenCalls
from reach_observer.schema import FLOW, SKETCH, STEPS
from reach_observer.store import Store

MAX_HOPS = 1000
MAX_FOUND = 500
MAX_FLOWS = 10_000
_MAX_TEXT = 1024
_ID = re.compile(r"(?!0{32})[0-9a-fA-F]{32}")
_STATES = ("pending", "routed", "accepted", "processing", "retrying")

_TRAFFIC = f"""
SELECT {FLOW}, sumMap(codes) AS codes, sum(keyed) AS keyed, sum(timestamp_keys) AS timestamp_keys,
    sum(queued) AS queued_seconds, sum(processing) AS processing_seconds,
    quantilesDDMerge{SKETCH}(latency) AS latency,
    quantilesDDMerge{SKETCH}(silence) AS silence
FROM reach_flows WHERE tenant = {{tenant:String}} AND (step, period) IN {{periods:Array(Tuple(UInt32, UInt32))}}
GROUP BY {FLOW} ORDER BY sum(arraySum(mapValues(codes))) DESC, {FLOW} LIMIT {MAX_FLOWS}
"""
_KEPT = "FROM reach_events WHERE tenant = {tenant:String} AND ended >= toDateTime({since:UInt32}, 'UTC')"
_CALLS = f"""
SELECT {FLOW}, instance_id, code, started_at, seconds, {", ".join(f"{state}_seconds" for state in _STATES)},
    attempts, depth, msg_id, task_id, asked, faults, degraded,
    hex(id) AS call_hex, hex(trace_id) AS trace_hex, hex(parent_id) AS parent_hex
{_KEPT}
"""
_BYTES = "toFixedString(unhex({id:String}), 16)"
_FAILED = f"code IN {tuple(sorted(FAILURES))}"
# The call that began a trace has no trace id: its own id serves. Of too many hops, those that matter are kept.
# A parent ends after its children, so it tends to be kept with them.
_HOPS = f"""{_CALLS} AND (trace_id = {_BYTES} OR id = {_BYTES})
ORDER BY (id = {_BYTES} OR msg_id = {{wanted:String}} OR task_id = {{wanted:String}}) DESC, {_FAILED} DESC,
    started_at + seconds DESC
LIMIT {MAX_HOPS + 1}
"""
_NAMED = f"{_CALLS} AND (msg_id = {{id:String}} OR task_id = {{id:String}}) ORDER BY started_at DESC LIMIT 1"
_FILTERS = {
    "source": "source = {source:String}",
    "capability": "capability = {capability:String}",
    "agent": "agent = {agent:String}",
    "code": "code = {code:String}",
    "failed": _FAILED,
    "min_seconds": "seconds >= {min_seconds:Float32}",
}


class Queries:
    """Every method raises ReachError."""

    def __init__(self, store: Store, open_calls: OpenCalls) -> None:
        self._store = store
        self._open_calls = open_calls

    async def traffic(self, tenant: str, request: wire.TrafficRequest) -> wire.TrafficResponse:
        _check(request)
        now, step = time.time(), STEPS[0]
        until = now - request.ago_seconds
        since = max(until - (request.seconds or 300), self._store.horizon)
        if until <= since:
            return wire.TrafficResponse()
        start, end = int(since // step) * step, int(until // step + 1) * step
        covering = cover(start, end, is_latest=not request.ago_seconds)
        rows = await self._store.select(_TRAFFIC, tenant=tenant, periods=covering)
        return wire.TrafficResponse(flows=map(_flow, rows), seconds=min(end, now) - start)

    async def trace(self, tenant: str, request: wire.TraceRequest) -> wire.TraceResponse:
        _check(request)
        if not (wanted := request.id.strip()):
            raise ReachError("INVALID", "give a trace id, a message id or a task id")
        # Read before the store, so that a call that ends meanwhile is in at least one of the two.
        still_open = self._open_calls.of(tenant).calls
        trace_id = next((call.trace_id for call in still_open if wanted in (call.trace_id, call.msg_id)), "")
        rows = await self._hops(tenant, trace_id or wanted, wanted)
        if not trace_id:
            found = rows or await self._store.select(_NAMED, tenant=tenant, since=self._store.horizon, id=wanted)
            if not found:
                raise ReachError("NOT_FOUND", f"no call that is open or was kept has the id {wanted!r}")
            trace_id = _event(found[0]).trace_id
            if trace_id != wanted.lower() or not rows:
                rows = await self._hops(tenant, trace_id, wanted)
        ended = [chain.Node(wire.Hop(call=_event(row)), row["depth"]) for row in rows[:MAX_HOPS]]
        spans = {node.hop.call.span_id for node in ended}
        running = [_open_node(call) for call in still_open if call.trace_id == trace_id and call.span_id not in spans]
        # Guessing parents can take a second, for which routers' batches must not wait.
        hops = await asyncio.to_thread(chain.build, ended + running)
        return wire.TraceResponse(trace_id=trace_id, hops=hops, truncated=len(rows) > MAX_HOPS)

    async def search(self, tenant: str, request: wire.SearchRequest) -> wire.SearchResponse:
        _check(request)
        filters = {name: value for name in _FILTERS if (value := getattr(request, name))}
        conditions = "".join(f" AND {_FILTERS[name]}" for name in filters)
        rows = await self._store.select(
            f"{_CALLS}{conditions} ORDER BY ended DESC, started_at + seconds DESC LIMIT {{limit:UInt32}}",
            tenant=tenant,
            since=int(max(time.time() - (request.seconds or 3600), self._store.horizon)),
            limit=min(request.limit or 50, MAX_FOUND),
            **filters,
        )
        return wire.SearchResponse(calls=map(_event, rows))

    async def in_flight(self, tenant: str, request: wire.InFlightRequest) -> wire.InFlightResponse:
        return self._open_calls.of(tenant)

    async def _hops(self, tenant: str, trace_id: str, wanted: str) -> list[dict[str, Any]]:
        if not _ID.fullmatch(trace_id):
            return []
        return await self._store.select(_HOPS, tenant=tenant, since=self._store.horizon, id=trace_id, wanted=wanted)


def cover(start: int, end: int, *, is_latest: bool) -> list[tuple[int, int]]:
    """The fewest periods that cover a window, as length and start. `start` and `end` are multiples of the shortest.

    Nothing follows the latest window, so its last period may reach past its end.
    """
    periods = []
    while start < end:
        step = max(step for step in STEPS if start % step == 0 and (is_latest or start + step <= end))
        periods.append((step, start))
        start += step
    return periods


def _check(request: wire.TrafficRequest | wire.TraceRequest | wire.SearchRequest) -> None:
    for field, value in request.ListFields():
        if isinstance(value, float) and not 0 <= value < math.inf:
            raise ReachError("INVALID", f"{field.name} must be a number that is not negative")
        if isinstance(value, str) and len(value) > _MAX_TEXT:
            raise ReachError("INVALID", f"{field.name} is longer than {_MAX_TEXT} characters")


def _flow(row: dict[str, Any]) -> wire.Flow:
    latency, silence, codes = row.pop("latency"), row.pop("silence"), row["codes"]
    flow = wire.Flow(**row, calls=sum(codes.values()), failures=sum(codes.get(code, 0) for code in FAILURES))
    flow.p50_seconds, flow.p95_seconds, flow.p99_seconds = latency
    _, flow.silence_p95_seconds, flow.silence_p99_seconds = silence
    return flow


def _event(row: dict[str, Any]) -> wire.CallEvent:
    call_id, trace_id, parent_id = (_hex(row[name]) for name in ("call_hex", "trace_hex", "parent_hex"))
    same = (*FLOW.split(", "), "instance_id", "code", "started_at", "seconds", "attempts", "task_id", "asked")
    return wire.CallEvent(
        **{name: row[name] for name in same},
        state_seconds={state.upper(): spent for state in _STATES if (spent := row[f"{state}_seconds"])},
        faults=filter(None, row["faults"].split(",")),
        trace_id=trace_id or call_id,
        span_id=f"{call_id[:SPAN_STEM]}00",
        parent_id=parent_id,
        msg_id=row["msg_id"] or call_id,
        degraded=row["degraded"],
        failed=row["code"] in FAILURES,
    )


def _hex(stored: str) -> str:
    """An id that was empty is stored as zeros."""
    return stored.lower() if stored.strip("0") else ""


def _open_node(call: OpenCall) -> chain.Node:
    same = ("source", "capability", "agent", "instance_id", "attempts", "trace_id", "msg_id", "span_id", "parent_id")
    known = wire.CallEvent(**{name: getattr(call, name) for name in same})
    known.started_at, known.seconds = time.time() - call.age_seconds, call.age_seconds
    return chain.Node(wire.Hop(call=known, state=call.state), call.depth)
