"""Lists the calls that have not ended, so that a stuck one can be found."""

from collections import defaultdict
from collections.abc import Iterable
from heapq import nsmallest
from operator import attrgetter

from agentreach.v1.frame_pb2 import State
from agentreach.v1.observer_pb2 import RecordRequest
from reach_router.pipeline.call import Call

_MAX_LISTED = 100


def note_open_calls(calls: Iterable[Call], now: float, request: RecordRequest) -> None:
    by_tenant: defaultdict[str, list[Call]] = defaultdict(list)
    for call in calls:
        if not call.ended:
            by_tenant[call.caller.tenant].append(call)
    for tenant, own in by_tenant.items():
        request.open_counts[tenant] = len(own)
        for call in nsmallest(_MAX_LISTED, own, key=attrgetter("started")):
            instance = call.endpoint.instance if call.endpoint else None
            request.open_calls.add(
                tenant=tenant,
                source=call.caller.name,
                capability=call.target.route.capability if call.target else "",
                agent=instance and instance.name,
                instance_id=instance and instance.id,
                state=State.Name(call.state).removeprefix("STATE_"),
                waiting_for=call.waiting_for,
                age_seconds=now - call.started,
                attempts=call.attempts,
                trace_id=call.trace_id,
                msg_id=call.request.msg_id or call.id,
                span_id=call.traceparent(0).split("-")[2],
                parent_id=call.request.parent_id,
                depth=len(call.request.path),
            )
