"""Stores a call in the ledger as a task or a notice, for the stages that do."""

import hashlib
from collections.abc import Iterable

from agentreach.errors import ReachError
from agentreach.v1 import ledger_pb2 as wire
from agentreach.v1.envelope_pb2 import Envelope
from agentreach.v1.frame_pb2 import RAN_NO, RAN_UNKNOWN, RAN_YES, Data, End
from reach_common.identity import task_ids
from reach_router.ledger.link import operation
from reach_router.pipeline.call import Call
from reach_router.pipeline.result import Result


def submission(call: Call, approval_request: wire.Question | None = None) -> wire.ExchangeRequest:
    request, (message, op) = call.request, operation()
    record, task = op.submission.record, op.submission.record.task
    envelope = Envelope.FromString(request.head)
    envelope.meta.traceparent = call.traceparent(0)
    task.header.CopyFrom(envelope.header)
    task.session_id = request.session
    task.source, task.trace_id, task.callback = call.caller.name, call.trace_id, request.callback
    record.tenant, record.token_digest = call.caller.tenant, call.caller.digest
    record.head, record.fingerprint = envelope.SerializeToString(), fingerprint(call)
    record.timeout_seconds = 0 if request.extends else request.timeout
    if (pin := pin_of(call)) is not None:
        record.pin.CopyFrom(pin)
        record.matched, record.idempotent = True, call.routed.idempotent
    else:
        task.note = f"{request.agent} has no instance now"
    task.capability = record.pin.capability or request.capability
    task.id = stable_id(call, task.capability)
    # Unless a person is to see it now, it is mapped when it is dispatched.
    op.submission.payload = call.sent if approval_request is None else call.payload
    if approval_request is not None:
        op.submission.question.CopyFrom(approval_request)
    return message


async def store(call: Call, message: wire.ExchangeRequest) -> wire.Result:
    op, ledger, ran = message.operations[0], call.router.ledger, call.ran
    what = f"task {op.submission.record.task.id}" if op.HasField("submission") else "the notice"
    # Storing is a write, whatever the capability is, and no fallback replaces it.
    call.idempotent = call.degradable = False
    call.waiting_for = f"the ledger to store {what}"
    await ledger.ready(len(call.payload))
    # A task's next try stores the same again, so only a caller has to be told of the doubt.
    call.ran = RAN_UNKNOWN if call.task is None else ran
    result = await ledger.ask(message)
    error = ReachError.from_proto(result.error) if result.HasField("error") else None
    if error is not None and error.code == "OUTCOME_UNKNOWN":
        if call.task is not None:
            raise ReachError("UNAVAILABLE", error.message)
        raise ReachError("OUTCOME_UNKNOWN", f"{what} may or may not have been stored: {error.message}")
    call.ran, call.waiting_for = RAN_YES if error is None else ran, ""
    if error is not None:
        raise error
    return result


async def submit(call: Call, message: wire.ExchangeRequest) -> Result:
    task = (await store(call, message)).task
    return Result.of(End(task_id=task.id, ran=RAN_NO), "SUBMITTED")


def pin_of(call: Call) -> wire.Pin | None:
    """None for a call to an agent that is away, since which of its capabilities is meant is not known yet."""
    target, request = call.target, call.request
    if target is None or (request.agent and not (request.capability or target.is_served)):
        return None
    return wire.Pin(capability=target.entry.capability, agent=target.scope.agent, labels=sorted(target.scope.labels))


def stable_id(call: Call, capability: str) -> str:
    """The same for every repeat of the request."""
    request = call.request
    if request.key:
        return task_ids.of_key(call.caller, capability, request.key)
    return task_ids.of_request(call.caller, request.request_id or call.id)


def fingerprint(call: Call) -> bytes:
    """Of what the caller sent, by which a repeat is told from another use of its key."""
    return (call.task and call.task.fingerprint) or hashlib.sha256(call.sent).digest()[:16]


def replay(call: Call, end: End, chunks: Iterable[Data]) -> Result:
    """Gives the caller an earlier call's answer."""
    call.ran, end.replayed = end.ran, True
    for chunk in chunks:
        call.send_chunk(chunk.payload, chunk.content_type)
    return Result.of(end)
