"""The stage that lets no call past an approval rule until a person has agreed.

An ordinary call becomes a task. A nested call waits here, since its handler's own caller is waiting: if that one
leaves, the request is withdrawn, and nothing is left that could run.
"""

import secrets

from agentreach.errors import ReachError
from agentreach.v1 import ledger_pb2 as wire
from agentreach.v1.frame_pb2 import RAN_NO, STATE_AWAITING_APPROVAL, WAIT_APPROVAL, WAIT_NOTHING, End, Progress
from agentreach.v1.tasks_pb2 import Task
from reach_common.policy.schema import Question
from reach_router.ledger.link import operation
from reach_router.payloads.approval_rules import needs_approval
from reach_router.pipeline import idempotency, storing
from reach_router.pipeline.admission import Admission
from reach_router.pipeline.call import Call
from reach_router.pipeline.result import Proceed, Result
from reach_router.request import Mode
from reach_router.routing import picker
from reach_router.routing.target import Target

# A person must be able to read all that they approve.
_MAX_SHOWN_BYTES = 1024 * 1024


def applies(target: Target, mode: Mode) -> bool:
    return bool(target.rules.approvals)


async def run(call: Call, proceed: Proceed) -> Result:
    while (request := pending_request(call)) is not None:
        # Nobody should be asked about a write that has already run.
        if idempotency.applies(call.routed, call.request.mode) and (earlier := await idempotency.earlier_result(call)):
            return earlier
        if limits := call.routed.approval_limits:
            # Rate limits come first, so that a caller cannot flood the people who approve.
            admission = Admission(call, limits)
            if refusal := await admission.entered():
                call.degradable = False
                raise refusal
            admission.used = True
            admission.stop()
        if not is_attended(call):
            return await ask(call, request)
        if (task := await wait_for_decision(call, request)).end.HasField("error"):
            return Result.of(task.end)
        call.approved += (request.capability,)
    return await proceed()


def pending_request(call: Call) -> wire.Question | None:
    """The first approval rule on the call's way that applies and has not been met."""
    for capability, rule in call.routed.rules.approvals:
        if capability not in call.approved and needs_approval(rule.when, call.payload, call.request.content_type):
            return request_for(call, capability, rule)
    return None


def request_for(call: Call, capability: str, rule: Question, *, is_reply: bool = False) -> wire.Question:
    if len(call.payload) > _MAX_SHOWN_BYTES:
        raise ReachError("TOO_LARGE", "a payload that a person is to decide on may take at most 1 MiB")
    return wire.Question(
        capability=capability,
        channel=rule.channel,
        expires_seconds=rule.expires_seconds,
        remind_seconds=rule.remind_seconds,
        is_reply=is_reply,
        url=f"{call.router.public_url}/approve/",
    )


def is_attended(call: Call) -> bool:
    return bool(call.request.path) and call.task is None


async def ask(call: Call, request: wire.Question) -> Result:
    """Leaves the call in the ledger, to be dispatched once it is approved."""
    _require_match(call)
    if call.task is not None:
        if call.payload is not call.sent:
            request.payload = call.payload
        call.task.approval_request = request
        raise ReachError("AWAITING_APPROVAL", f"it needs {_decision(request)}")
    task = (await storing.store(call, storing.submission(call, request))).task
    if task.HasField("end"):
        return storing.replay(call, task.end, task.chunks)
    waits_for = task.note if task.state == STATE_AWAITING_APPROVAL else "its run, now that it is approved"
    error = ReachError("AWAITING_APPROVAL", f"task {task.id} waits for {waits_for}", trace_id=call.trace_id)
    return Result.of(End(task_id=task.id, ran=RAN_NO, error=error.to_proto()))


async def wait_for_decision(call: Call, request: wire.Question) -> Task:
    """The task that asked, once it has ended."""
    _require_match(call)
    router, message = call.router, storing.submission(call, request)
    record = message.operations[0].submission.record
    record.attended, record.task.id = True, secrets.token_hex(16)
    degradable, call.degradable = call.degradable, False
    await router.ledger.ready()
    share, size = router.attended_bytes.of(call.caller), 2 * message.ByteSize()
    share.take(size)
    call.waiting_for, call.awaits_approval = _decision(request), True
    call.extend_deadline()
    router.timers.set(call, call.deadline)
    note = f"{request.capability} waits for {_decision(request)}, as task {record.task.id}"
    call.send_progress(Progress(message=note, wait=WAIT_APPROVAL))
    try:
        result = await router.ledger.ask(message, attended=True)
    except BaseException:
        withdrawal, op = operation()
        op.withdrawal = record.task.id
        router.ledger.send(withdrawal, lasting=True)
        raise
    finally:
        share.add(-size)
    call.waiting_for, call.awaits_approval = "", False
    call.send_progress(Progress(message=f"the wait for {_decision(request)} is over", wait=WAIT_NOTHING))
    if result.HasField("error"):
        raise ReachError.from_proto(result.error)
    call.degradable = degradable
    return result.task


def _require_match(call: Call) -> None:
    if storing.pin_of(call) is None:
        call.degradable = False
        raise picker.no_instance(call.routed)


def _decision(request: wire.Question) -> str:
    return f"a decision from {request.channel or 'an approver'}"
