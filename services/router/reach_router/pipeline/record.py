"""The one record of a call that has ended, which feeds metrics, events and spans."""

from reach_common.wire.events import DEGRADED, FAILURES, Event
from reach_router.pipeline.call import Call
from reach_router.pipeline.result import Result
from reach_router.routing.route import Place
from reach_router.telemetry import history
from reach_router.telemetry.history import PastAttempt

_NOWHERE: Place = ("", "", "", "", "")


def record(call: Call, result: Result, now: float) -> None:
    router, request, target = call.router, call.request, call.target
    seconds, code, cause = now - call.started, result.code, ""
    who = target.who if target else (call.caller.tenant, call.caller.name, "")
    place = call.endpoint.place if call.endpoint else target.place if target else _NOWHERE
    if result.degraded:
        router.call_metrics.degraded[who[0], who[2]] += 1
        if code == "RATE_LIMITED":
            code, cause = DEGRADED, "rate limited"
    elif now >= router.call_metrics.cut_off_at and code == "CANCELLED":
        cause = "router stopped"
    tenant, source, capability = who
    agent, version, kind, protocol, instance_id = place
    router.call_metrics.add((tenant, source, capability, agent, version, kind), code, seconds, call.attempts)
    pending, routed, accepted, processing, retrying = call.spent
    event = Event(
        tenant, source, capability, agent, version, kind, protocol, instance_id, code,
        call.started + router.events.epoch, seconds, pending, routed, accepted, processing, retrying,
        call.longest_idle, call.attempts, call.id,
    )  # fmt: skip
    if request.is_notable or request.capability != capability:
        history.add_request(event, request)
    if call.past or call.task or result.degraded or result.task_id or cause:
        event.faults, event.degraded = history.faults(call.past, cause), result.degraded
        event.task_id = call.task.id if call.task else result.task_id
    router.events.add(event)
    if call.sampled and router.spans is not None:
        router.spans.add(event, _all_attempts(call, code, now), router.events.epoch)


def _all_attempts(call: Call, code: str, now: float) -> tuple[PastAttempt, ...]:
    if call.endpoint is None or call.sent_at == (call.past[-1].sent_at if call.past else 0):
        return call.past
    return (*call.past, PastAttempt(call.endpoint.instance, call.sent_at, now, code if code in FAILURES else ""))
