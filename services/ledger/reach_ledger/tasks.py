"""Every change of a task's state. Each function is a job for one transaction."""

import hashlib

from pydantic_core import to_json
from sqlalchemy import bindparam, select

from agentreach.errors import ReachError
from agentreach.transport.framing import CHUNK_OVERHEAD
from agentreach.v1 import frame_pb2 as frames
from agentreach.v1.envelope_pb2 import Envelope, Header
from agentreach.v1.frame_pb2 import RAN_NO, RAN_UNKNOWN, RAN_YES, End
from agentreach.v1.ledger_pb2 import Deferral, Pin, Question, Report, Submission, TaskRecord, Work
from agentreach.v1.tasks_pb2 import Approval, Event, Restart, Task
from agentreach.wire import exact_json, hops, payloads
from agentreach.wire.listings import receipt_document, task_document
from reach_ledger import approvals, messages, task_rows
from reach_ledger.backlog import Backlog
from reach_ledger.database import Transaction
from reach_ledger.schema import bodies, events, tasks
from reach_ledger.shares import SMALL_BYTES
from reach_ledger.task_rows import Row, save

DEFAULT_SECONDS = 24 * 3600
CAUSES_TO_GIVE_UP = ("expired", "undecided", "interrupted", "restored")
_FIRST_PAUSE_SECONDS = 0.5
_MAX_PAUSE_SECONDS = 60

_IS_DUE = tasks.c.lane == bindparam("lane"), tasks.c.due_at <= bindparam("now")
_FRONT = task_rows.ROWS.where(*_IS_DUE).order_by(tasks.c.rank, tasks.c.due_at).limit(bindparam("count"))
_LAST = select(tasks.c.id).where(*_IS_DUE).order_by(tasks.c.rank.desc(), tasks.c.due_at.desc()).limit(1000)
# Without those that were deferred alone, which rejoin the queue at its back.
_BACK = (
    task_rows.ROWS.where(tasks.c.id.in_(_LAST), tasks.c.due_at <= tasks.c.created_at)
    .order_by(tasks.c.rank.desc(), tasks.c.due_at.desc())
    .limit(bindparam("count"))
)
_PAYLOADS = select(bodies.c.task_id, bodies.c.payload).where(bodies.c.task_id.in_(bindparam("tasks", expanding=True)))
_SET_BODY = bodies.update().where(bodies.c.task_id == bindparam("task"))


def submit(
    txn: Transaction, submission: Submission, backlog: Backlog | None = None, session: int | None = None
) -> Task:
    """A repeat gets the task that the first one made, however full the backlog is. `session` attends it."""
    row = Row(TaskRecord.FromString(submission.record.SerializeToString()))
    record, task = row.record, row.task
    if record.attended:
        row.session = session
        if not submission.HasField("question"):
            raise ReachError("INVALID", "an attended task needs an approval request")
    if (earlier := task_rows.find(txn.sql, task.id)) is not None:
        if earlier.record.fingerprint != record.fingerprint:
            raise ReachError("KEY_CONFLICT", "this idempotency key was used with another payload")
        if earlier.record.attended != record.attended:
            raise ReachError("KEY_CONFLICT", "this idempotency key was used for both a task and a nested call")
        if record.attended and not earlier.has_ended:
            earlier.session = session
            save(txn, earlier)
        return task_rows.with_reply(txn.sql, earlier)
    if backlog is not None:
        backlog.admit(txn.sql, record.tenant, task.source, asks=submission.HasField("question"))
    payload = submission.payload
    txn.sql.execute(bodies.insert(), {"task_id": task.id, "payload": payload})
    task.created_at, record.payload_bytes = txn.stamp(), len(payload)
    record.timeout_seconds = record.timeout_seconds or DEFAULT_SECONDS
    if submission.HasField("question"):
        _ask(txn, row, submission.question)
    else:
        _enqueue(txn, row)
    task_rows.insert(txn, row)
    return task


def lease(txn: Transaction, session: int, queue: str, count: int, max_bytes: int, from_back: bool) -> list[Work]:
    rows = []
    for found in txn.sql.execute(_BACK if from_back else _FRONT, {"lane": queue, "now": txn.now, "count": count}).all():
        row = Row.of(found)
        if max_bytes <= 0 and row.record.payload_bytes > SMALL_BYTES:
            break
        rows.append(row)
        row.due_at, row.session = None, session
        row.record.lease += 1
        max_bytes -= row.record.payload_bytes
    if not rows:
        return []
    save(txn, *rows)
    found_payloads = {each[0]: each[1] for each in txn.sql.execute(_PAYLOADS, {"tasks": [row.task.id for row in rows]})}
    return [Work(record=row.record, payload=found_payloads[row.task.id]) for row in rows]


def report(txn: Transaction, session: int, news: Report, backlog: Backlog, draining: bool) -> tuple[Row | None, bool]:
    """The task, unless it is no longer that router's, and whether it had ended."""
    row = task_rows.find(txn.sql, news.task_id)
    if row is None or row.has_ended or row.record.lease != news.lease:
        return None, row is None or row.has_ended
    record, outcome = row.record, news.WhichOneof("outcome")
    _append_events(txn, row, news)
    row.task.attempts, record.idempotent = news.attempts, news.idempotent
    if news.HasField("pin"):
        record.pin.CopyFrom(news.pin)
        row.task.capability, record.matched = news.pin.capability, True
    # A try that came to nothing would only fill the timeline.
    for change in news.states if outcome in (None, "end") else ():
        row.enter(change.state, max(row.task.timeline[-1].at, min(change.at, txn.now)))
    if outcome is None:
        row.due_at, row.session = None, session
    elif outcome == "end":
        finish(txn, row, news.end)
    else:
        # A repeat of this report must not count again.
        row.session, record.lease = None, record.lease + 1
        if outcome == "question":
            _ask_if_there_is_room(txn, row, news.question, backlog)
        else:
            _defer(txn, row, news.deferral, draining)
    save(txn, row)
    return row, False


def take_back(txn: Transaction, row: Row) -> None:
    """Its router has fallen silent. A write is safe to hand out again, since its key decides whether it runs."""
    if row.record.attended:
        fail(txn, row, ReachError("CANCELLED", "the router of the call that asked was lost"))
    else:
        row.record.in_doubt = True
        _run_again(txn, row, row.task.created_at, frames.STATE_RETRYING, "its router was lost")


def withdraw(txn: Transaction, task_id: str) -> None:
    if (row := task_rows.find(txn.sql, task_id)) is not None and row.record.attended and not row.has_ended:
        fail(txn, row, ReachError("CANCELLED", "the call that asked has ended"))
        save(txn, row)


def expire(txn: Transaction, row: Row) -> None:
    why = f": {row.task.note}" if row.task.note else ""
    give_up(txn, row, "expired", ReachError("EXPIRED", f"the task's {row.record.timeout_seconds:g} s have passed{why}"))


def give_up(txn: Transaction, row: Row, cause: str, error: ReachError) -> None:
    """For a final result that nobody asked for and no router sees, so that only the ledger can count it."""
    txn.given_up[row.record.tenant, cause] += 1
    fail(txn, row, error)


def give_up_restored(txn: Transaction, row: Row) -> None:
    row.record.in_doubt = True
    why = "the ledger was restored from a backup, and this write may have run after that was taken"
    give_up(txn, row, "restored", ReachError("OUTCOME_UNKNOWN", why))


def fail(txn: Transaction, row: Row, error: ReachError, payload: bytes = b"") -> None:
    """Ends a task on the ledger's own word."""
    may_have_run = (row.session is not None and not row.record.attended) or row.record.in_doubt
    if may_have_run and error.code == "EXPIRED" and not row.record.idempotent:
        error = ReachError("OUTCOME_UNKNOWN", f"the write may or may not have run: {error.message}")
    error.trace_id = row.task.trace_id
    ran = RAN_UNKNOWN if may_have_run else RAN_NO
    finish(txn, row, End(error=error.to_proto(), ran=ran, payload=payload, attempts=row.task.attempts))


def finish(txn: Transaction, row: Row, end: End) -> None:
    task = row.task
    if row.record.approval:
        _note_receipt(row, approvals.withdraw(txn, row.record.approval))
    row.due_at = row.session = None
    row.enter(frames.STATE_FAILED if end.HasField("error") else frames.STATE_COMPLETED, txn.now)
    if payload := end.payload:
        txn.sql.execute(_SET_BODY, {"task": task.id, "reply": payload})
    task.end.CopyFrom(end)
    task.end.payload, task.end.trace_id, task.end.attempts = b"", task.trace_id, task.attempts
    if "://" in task.callback:
        messages.add_callback(txn, row)
    elif task.callback:
        callback_id = submit(txn, _callback_task(txn, row)).id
        if row.record.restored and (callback := task_rows.find(txn.sql, callback_id)) is not None:
            give_up_restored(txn, callback)
            save(txn, callback)


def conclude(txn: Transaction, approval: Approval) -> None:
    """Carries out what a closed approval means for its task."""
    row = task_rows.find(txn.sql, approval.task_id)
    if row is None or row.record.approval != approval.token:
        return
    _note_receipt(row, approval)
    receipt = approval.receipt
    document = to_json(receipt_document(receipt))
    if receipt.decision == "expired":
        give_up(txn, row, "undecided", ReachError("EXPIRED", "nobody decided in time, which means no"))
    elif approval.is_reply or (row.record.attended and receipt.decision == "approve"):
        finish(txn, row, End(payload=document, content_type=payloads.JSON, ran=RAN_YES, agent=approval.channel))
    elif receipt.decision == "reject":
        comment = f": {receipt.comment}" if receipt.comment else ""
        fail(txn, row, ReachError("DENIED", f"{receipt.decided_by} rejected the request{comment}"), document)
    else:
        row.record.approved.append(approval.capability)
        txn.has_approved = True
        _enqueue(txn, row)
    save(txn, row)


def assign(txn: Transaction, row: Row, capability: str, agent: str) -> None:
    if row.task.state != frames.STATE_UNMATCHED:
        raise ReachError("INVALID", "only an unmatched task can be assigned")
    row.record.pin.CopyFrom(Pin(capability=capability, agent=agent))
    # A router that is trying it under its old name just now is overruled.
    row.task.capability, row.due_at, row.session = capability, txn.now, None
    row.record.lease += 1
    row.enter(frames.STATE_PENDING, txn.now)


def replay(txn: Transaction, row: Row, force: bool) -> None:
    record, task = row.record, row.task
    if record.attended:
        raise ReachError("INVALID", "this task only asked a person for a nested call; make the outer call again")
    if task.state != frames.STATE_FAILED:
        raise ReachError("INVALID", "only a failed task can be replayed")
    if task.end.ran != RAN_NO and not (record.idempotent or force):
        raise ReachError("INVALID", "this write ran, or may have; force the replay to run it again all the same")
    # An approval was for one run.
    for field in ("approved", "in_doubt", "deferrals", "restored"):
        record.ClearField(field)
    task.ClearField("end")
    record.round, record.lease, task.attempts = record.round + 1, record.lease + 1, 0
    txn.sql.execute(_SET_BODY, {"task": task.id, "reply": None})
    if record.events:
        _restart(txn, row, "it was replayed")
    _enqueue(txn, row)


def remove(txn: Transaction, task_ids: list[str]) -> None:
    for column in (events.c.task_id, bodies.c.task_id, tasks.c.id):
        txn.sql.execute(column.table.delete().where(column.in_(task_ids)))


def _enqueue(txn: Transaction, row: Row) -> None:
    record, task = row.record, row.task
    task.expires_at = txn.now + record.timeout_seconds
    if record.HasField("pin"):
        row.due_at = txn.now
        row.enter(frames.STATE_PENDING, txn.now)
    else:
        # A name may yet be registered. Labels or a description that fit nothing wait for a person.
        row.due_at = txn.now if task.header.target_capability or task.header.target_agent else None
        row.enter(frames.STATE_UNMATCHED, txn.now, task.note)


def _ask(txn: Transaction, row: Row, request: Question) -> None:
    if request.payload:
        txn.sql.execute(_SET_BODY, {"task": row.task.id, "payload": request.payload})
        row.record.payload_bytes = len(request.payload)
    row.record.payload_is_final = True
    row.task.expires_at = 0
    row.record.approval = approvals.open_for(txn, row, request)
    row.enter(frames.STATE_AWAITING_APPROVAL, txn.now, f"a decision from {request.channel or 'an approver'}")


def _note_receipt(row: Row, approval: Approval) -> None:
    row.record.approval = ""
    row.task.receipts.append(approval.receipt)


def _ask_if_there_is_room(txn: Transaction, row: Row, request: Question, backlog: Backlog) -> None:
    """The task has been accepted, so it waits where a call would be refused."""
    try:
        backlog.approvals.take(txn.sql, row.record.tenant, row.task.source)
    except ReachError as full:
        _defer(txn, row, Deferral(cause=full.to_proto()))
    else:
        _ask(txn, row, request)


def _defer(txn: Transaction, row: Row, deferral: Deferral, draining: bool = False) -> None:
    cause, record, task = deferral.cause, row.record, row.task
    # A router that drains gives up tasks that are under way, and they fare no worse than if it had been killed.
    given_up = draining and not cause.retry_after_seconds
    record.in_doubt = not deferral.never_ran and (record.in_doubt or (given_up and task.attempts > 0))
    if given_up or deferral.affects_all:
        # It keeps its place in the queue.
        due_at = task.created_at
    else:
        pause = _FIRST_PAUSE_SECONDS * 1.5 ** min(record.deferrals, 20)
        due_at = txn.now + min(_MAX_PAUSE_SECONDS, max(cause.retry_after_seconds, pause))
        record.deferrals += 1
    never_matched = cause.code in ("UNMATCHED", "AMBIGUOUS") and not record.matched
    state = (
        frames.STATE_UNMATCHED if never_matched else frames.STATE_RETRYING if task.attempts else frames.STATE_PENDING
    )
    _run_again(txn, row, due_at, state, cause.message)


def _run_again(txn: Transaction, row: Row, due_at: float, state: frames.State.ValueType, why: str) -> None:
    record = row.record
    if record.has_chunks:
        record.in_doubt = True
        if not record.idempotent:
            error = ReachError("OUTCOME_UNKNOWN", f"it stopped in the middle of the reply: {why}")
            return give_up(txn, row, "interrupted", error)
        _restart(txn, row, why)
    row.due_at, row.session = due_at, None
    return row.enter(state, txn.now, why)


def _restart(txn: Transaction, row: Row, reason: str) -> None:
    """Puts one event in the place of all that the task has sent."""
    record = row.record
    record.events, record.event_bytes, record.has_chunks = record.events + 1, 0, False
    # A router that comes back must not add to the void chunks.
    record.lease += 1
    event = Event(id=record.events, restart=Restart(reason=reason))
    txn.sql.execute(events.delete().where(events.c.task_id == row.task.id))
    txn.sql.execute(events.insert(), {"task_id": row.task.id, "id": event.id, "event": event.SerializeToString()})


def _append_events(txn: Transaction, row: Row, news: Report) -> None:
    record = row.record
    if fresh := [event for event in news.events if event.id > record.events]:
        rows = [{"task_id": news.task_id, "id": event.id, "event": event.SerializeToString()} for event in fresh]
        txn.sql.execute(events.insert(), rows)
        record.events = fresh[-1].id
        record.event_bytes += sum(event.ByteSize() + CHUNK_OVERHEAD for event in fresh)
        record.has_chunks |= any(event.HasField("data") for event in fresh)


def _callback_task(txn: Transaction, row: Row) -> Submission:
    """A task of the same caller that hands the result to a capability."""
    task, record = row.task, row.record
    document = task_document(task_rows.with_reply(txn.sql, row))
    if len(payload := exact_json.dumps(document)) > payloads.MAX_PAYLOAD:
        payload = exact_json.dumps(document | {"payload": None, "payload_omitted": True})
    header = Header(target_capability=task.callback, priority=task.header.priority)
    chain = hops.inherited(Envelope.FromString(record.head).meta, task.source)
    callback = TaskRecord(
        task=Task(
            id=hashlib.sha256(f"callback {task.id} {record.round}".encode()).hexdigest()[:32],
            source=task.source,
            capability=task.callback,
            header=header,
            trace_id=task.trace_id,
        ),
        tenant=record.tenant,
        token_digest=record.token_digest,
        head=Envelope(header=header, meta=chain).SerializeToString(),
        pin=Pin(capability=task.callback),
        is_callback=True,
    )
    return Submission(record=callback, payload=payload)
