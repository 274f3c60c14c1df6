"""Routes for what waits for a person: approvals, and tasks that matched nothing."""

import base64
import secrets

import msgspec

from agentreach.v1 import tasks_pb2 as tasks
from agentreach.v1.frame_pb2 import STATE_UNMATCHED
from agentreach.v1.tasks_pb2_grpc import TasksStub
from agentreach.wire.listings import receipt_document, task_document, to_dict
from reach_observer.console.visit import Visit, body

_DECIDED_SHOWN = 10


class _Decision(msgspec.Struct):
    decision: str
    comment: str = ""


class _Assignment(msgspec.Struct):
    capability: str


async def approvals(visit: Visit, closed: bool = False) -> object:
    request = tasks.ListApprovalsRequest(closed=closed, limit=_DECIDED_SHOWN if closed else 0)
    return [_shown(each) for each in (await visit.ask(TasksStub, "ListApprovals", request)).approvals]


async def approval_in_full(visit: Visit) -> object:
    request = tasks.GetApprovalRequest(token=visit.part("token"))
    return _shown((await visit.ask(TasksStub, "GetApproval", request)).approval)


async def decide(visit: Visit) -> object:
    asked = await body(visit.request, _Decision)
    request = tasks.DecideRequest(
        token=visit.part("token"), decision=asked.decision, comment=asked.comment, request_id=secrets.token_hex(8)
    )
    return receipt_document((await visit.ask(TasksStub, "Decide", request)).receipt)


async def unmatched(visit: Visit) -> object:
    listing = await visit.ask(TasksStub, "ListTasks", tasks.ListTasksRequest(state=STATE_UNMATCHED))
    return [task_document(task, with_reply=False) for task in listing.tasks]


async def assign(visit: Visit) -> object:
    asked = await body(visit.request, _Assignment)
    request = tasks.AssignTaskRequest(id=visit.part("id"), capability=asked.capability)
    return task_document((await visit.ask(TasksStub, "AssignTask", request)).task, with_reply=False)


def _shown(approval: tasks.Approval) -> object:
    """The payload is left as its text: parsing it would lose digits and repeated keys, which an approver must see."""
    try:
        text, is_text = approval.payload.decode(), True
    except UnicodeDecodeError:
        text, is_text = base64.b64encode(approval.payload).decode(), False
    is_whole = len(approval.payload) == approval.payload_bytes
    return to_dict(approval) | {"payload": text if is_whole else None, "is_text": is_text}
