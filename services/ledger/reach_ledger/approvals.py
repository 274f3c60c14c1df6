"""Approval requests, each with a single-use token that is bound to one task's payload."""

import hashlib
import secrets

from sqlalchemy import Connection, select

from agentreach.errors import ReachError
from agentreach.v1.envelope_pb2 import Envelope
from agentreach.v1.ledger_pb2 import Notice, Question
from agentreach.v1.tasks_pb2 import Approval, DecideRequest, Receipt
from agentreach.wire import exact_json, payloads
from agentreach.wire.listings import approval_document
from reach_common.identity.principals import Principal
from reach_ledger import audit, messages, task_rows
from reach_ledger.database import Transaction
from reach_ledger.schema import approvals

_MAX_COMMENT_CHARACTERS = 4000
_QUOTED_BYTES = 4096


def open_for(txn: Transaction, row: task_rows.Row, request: Question) -> str:
    """Returns the token."""
    task, payload = row.task, task_rows.payload(txn.sql, row.task.id) or b""
    approval = Approval(
        token=secrets.token_hex(20),
        task_id=task.id,
        source=task.source,
        capability=request.capability,
        channel=request.channel,
        is_reply=request.is_reply,
        created_at=txn.stamp(),
        expires_at=txn.now + request.expires_seconds,
        remind_seconds=request.remind_seconds,
        content_type=Envelope.FromString(row.record.head).content_type or payloads.JSON,
        payload_bytes=len(payload),
        payload_sha256=hashlib.sha256(payload).hexdigest(),
        header=task.header,
    )
    approval.url = request.url + approval.token
    values = {"token": approval.token, "tenant": row.record.tenant, "created_at": approval.created_at, "request_id": ""}
    txn.sql.execute(approvals.insert(), values | _columns(txn, approval))
    _notify(txn, row.record.tenant, approval, "")
    _audit(txn, None, row.record.tenant, "open", approval)
    return approval.token


def find(sql: Connection, tenant: str, token: str) -> tuple[Approval, str]:
    """The approval, and the id of the request that decided it."""
    found = select(approvals.c.record, approvals.c.request_id).where(approvals.c.tenant == tenant)
    if not token.isalnum() or (row := sql.execute(found.where(approvals.c.token == token)).first()) is None:
        raise ReachError("NOT_FOUND", "there is no such approval")
    return Approval.FromString(row.record), row.request_id


def with_payload(sql: Connection, approval: Approval, *, whole: bool) -> Approval:
    if whole or approval.payload_bytes <= _QUOTED_BYTES:
        approval.payload = task_rows.payload(sql, approval.task_id) or b""
    return approval


def decide(txn: Transaction, approver: Principal, request: DecideRequest) -> Approval:
    if request.decision not in ("approve", "reject"):
        raise ReachError("INVALID", 'decision must be "approve" or "reject"')
    if len(request.comment) > _MAX_COMMENT_CHARACTERS:
        raise ReachError("TOO_LARGE", f"a comment may have at most {_MAX_COMMENT_CHARACTERS} characters")
    approval, decided_in = find(txn.sql, approver.tenant, request.token)
    request_id = hashlib.sha256(f"{approver.digest} {request.request_id}".encode()).hexdigest()[:32]
    if request.request_id and decided_in == request_id:
        return approval
    if approver.name in _parties(txn.sql, approval):
        raise ReachError("FORBIDDEN", f"{approver.name} is among those who asked for this, so someone else must decide")
    if (earlier := approval.receipt).decided_by:
        raise ReachError("EXPIRED", f"{earlier.decided_by} has already decided: {earlier.decision}")
    if earlier.decision or txn.now >= approval.expires_at:
        raise ReachError("EXPIRED", f"the request is closed: {earlier.decision or 'expired'}")
    receipt = Receipt(decision=request.decision, comment=request.comment, decided_by=approver.name)
    return _close(txn, approver, approver.tenant, approval, receipt, request_id)


def withdraw(txn: Transaction, token: str) -> Approval:
    row = txn.sql.execute(select(approvals).where(approvals.c.token == token)).one()
    return _close(txn, None, row.tenant, Approval.FromString(row.record), Receipt(decision="withdrawn"))


def ring(txn: Transaction, limit: int) -> tuple[int, list[Approval]]:
    """Sends reminders, closes what has expired and removes what is old. Returns how many, and the expired."""
    due = txn.sql.execute(select(approvals).where(approvals.c.alarm_at <= txn.now).limit(limit)).all()
    expired = []
    for row in due:
        approval = Approval.FromString(row.record)
        if row.closed:
            txn.sql.execute(approvals.delete().where(approvals.c.token == row.token))
        elif txn.now >= approval.expires_at:
            expired.append(_close(txn, None, row.tenant, approval, Receipt(decision="expired")))
        else:
            txn.sql.execute(approvals.update().where(approvals.c.token == row.token), _columns(txn, approval))
            _notify(txn, row.tenant, approval, "Reminder: ")
    return len(due), expired


def _parties(sql: Connection, approval: Approval) -> set[str]:
    """Everyone on the chain of calls that led to the request."""
    row = task_rows.find(sql, approval.task_id)
    meta = Envelope.FromString(row.record.head if row else b"").meta
    return {approval.source, meta.origin, *meta.call_path}


def _close(
    txn: Transaction, actor: Principal | None, tenant: str, approval: Approval, receipt: Receipt, request_id: str = ""
) -> Approval:
    receipt.decided_at, receipt.task_id = txn.now, approval.task_id
    approval.receipt.CopyFrom(receipt)
    values = _columns(txn, approval) | {"request_id": request_id}
    txn.sql.execute(approvals.update().where(approvals.c.token == approval.token), values)
    messages.drop_notices(txn, approval.task_id)
    _audit(txn, actor, tenant, receipt.decision, approval)
    return approval


def _audit(txn: Transaction, actor: Principal | None, tenant: str, what: str, approval: Approval) -> None:
    detail = f"{approval.source} calls {approval.capability}; payload sha256 {approval.payload_sha256}"
    audit.add(txn, actor, tenant, f"approval.{what}", approval.task_id, detail)


def _columns(txn: Transaction, approval: Approval) -> dict[str, object]:
    closed = approval.HasField("receipt")
    # Who decided, when and why outlives the task and its payload.
    alarm_at = txn.now + audit.KEEP_SECONDS if closed else min(approval.expires_at, txn.now + approval.remind_seconds)
    return {"closed": closed, "alarm_at": alarm_at, "record": approval.SerializeToString()}


def _notify(txn: Transaction, tenant: str, approval: Approval, prefix: str) -> None:
    if not approval.channel:
        return
    quoted = with_payload(txn.sql, Approval.FromString(approval.SerializeToString()), whole=False)
    notice = Notice(
        id=secrets.token_hex(16),
        tenant=tenant,
        channel=approval.channel,
        title=f"{prefix}{approval.source} asks for a decision on {approval.capability}",
        text=quoted.payload.decode(errors="replace") or f"(a payload of {approval.payload_bytes} bytes)",
        link=approval.url,
        data=exact_json.dumps(
            {"type": "approval.reminder" if prefix else "approval.requested", **approval_document(quoted)}
        ),
    )
    messages.add_notice(txn, notice, approval.task_id)
