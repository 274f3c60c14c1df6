"""The stage that serves a capability by a person: `human` asks for a decision, and `notify` only tells."""

from agentreach.errors import ReachError
from agentreach.v1.frame_pb2 import RAN_YES, End
from agentreach.wire import exact_json, payloads
from reach_router.ledger.link import operation
from reach_router.pipeline import approval, storing
from reach_router.pipeline.admission import Admission
from reach_router.pipeline.call import Call
from reach_router.pipeline.result import Proceed, Result
from reach_router.request import Mode
from reach_router.routing.target import Target

_MAX_NOTICE_BYTES = 64 * 1024


def applies(target: Target, mode: Mode) -> bool:
    return target.rules.is_person


async def run(call: Call, proceed: Proceed) -> Result:
    admission = Admission(call, call.routed.limits)
    if refusal := await admission.entered():
        raise refusal
    admission.used, target = True, call.routed
    if target.policy.human_rule is None:
        return await _notify(call, target.policy.notify or "")
    request = approval.request_for(call, target.route.capability, target.policy.human_rule, is_reply=True)
    if not approval.is_attended(call):
        return await approval.ask(call, request)
    # A person's time must not hold the router's room.
    admission.stop()
    return Result.of((await approval.wait_for_decision(call, request)).end)


async def _notify(call: Call, channel: str) -> Result:
    if len(call.payload) > _MAX_NOTICE_BYTES:
        raise ReachError("TOO_LARGE", f"a notice may take at most {_MAX_NOTICE_BYTES >> 10} KiB")
    source, capability = call.caller.name, call.routed.route.capability
    value = payloads.as_value(call.payload, call.request.content_type)
    plain = value.get("text") if isinstance(value, dict) and len(value) == 1 else value
    message, op = operation()
    notice = op.notice
    notice.id = call.key[:32] if call.task is not None else storing.stable_id(call, call.routed.entry.capability)
    notice.tenant, notice.channel, notice.title = call.caller.tenant, channel, f"{source}: {capability}"
    notice.text = plain if isinstance(plain, str) else exact_json.dumps(value).decode()
    notice.data = exact_json.dumps({"type": "notice", "source": source, "capability": capability, "payload": value})
    await storing.store(call, message)
    reply = exact_json.dumps({"queued": True, "message_id": f"msg_{notice.id}"})
    return Result.of(End(payload=reply, content_type=payloads.JSON, ran=RAN_YES, agent=channel, attempts=1))
