"""The Tasks service: who may see and do what."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any, TypeVar

from sqlalchemy import Connection, Select, bindparam, select

from agentreach.errors import ReachError
from agentreach.v1 import tasks_pb2 as wire
from reach_common import names
from reach_common.identity import task_ids
from reach_common.identity.principals import Principal
from reach_common.runtime.rpc import rpc
from reach_common.store.audit import completed
from reach_common.store.cluster_state import ClusterState
from reach_ledger import approvals, audit, claims, messages, schema, task_rows, tasks
from reach_ledger.backlog import Backlog
from reach_ledger.changes import Changes
from reach_ledger.database import Database, Transaction, unavailable
from reach_ledger.outbox import OutboxDispatcher
from reach_ledger.task_rows import Row
from reach_ledger.watches import Watches, wait_seconds

T = TypeVar("T")

_EVENTS_PER_READ = 1000
_RESPONSE_BYTES = 4 * 1024 * 1024
_ROWS_BY_ID = task_rows.ROWS.where(schema.tasks.c.id.in_(bindparam("ids", expanding=True)))


class TasksServicer:
    def __init__(
        self, cluster: ClusterState, database: Database, changes: Changes, outbox: OutboxDispatcher, backlog: Backlog
    ) -> None:
        self._cluster = cluster
        self._database = database
        self._changes = changes
        self._watches = Watches(changes)
        self._outbox = outbox
        self._backlog = backlog

    @rpc()
    async def GetTask(self, request: wire.GetTaskRequest, caller: Principal) -> wire.GetTaskResponse:
        def look(sql: Connection, row: Row) -> tuple[wire.Task, bool]:
            return task_rows.with_reply(sql, row), row.has_ended

        task_id = request.id or task_ids.of_key(caller, request.capability, request.idempotency_key)
        return wire.GetTaskResponse(task=await self._await(caller, task_id, request.wait_seconds, look))

    @rpc()
    async def ReadEvents(self, request: wire.ReadEventsRequest, caller: Principal) -> wire.ReadEventsResponse:
        def look(sql: Connection, row: Row) -> tuple[wire.ReadEventsResponse, bool]:
            events, task = _events(sql, row, request.after)
            return wire.ReadEventsResponse(events=events, task=task), bool(events or task)

        return await self._await(caller, request.id, request.wait_seconds, look)

    @rpc()
    async def WatchTasks(self, request: wire.WatchTasksRequest, caller: Principal) -> wire.WatchTasksResponse:
        return await self._watches.serve(
            request, caller, lambda waits: self._read(lambda sql: _news(sql, caller, waits))
        )

    @rpc()
    async def ListTasks(self, request: wire.ListTasksRequest, caller: Principal) -> wire.ListTasksResponse:
        table = schema.tasks
        found = task_rows.ROWS.where(table.c.tenant == caller.tenant)
        if not _sees_all(caller):
            found = found.where(table.c.source == caller.name)
        if request.state:
            found = found.where(table.c.state == request.state)
        rows = await self._read(lambda sql: sql.execute(_page(found, table.c.created_at, request)).all())
        return wire.ListTasksResponse(tasks=[Row.of(each).task for each in rows])

    @rpc()
    async def CancelTask(self, request: wire.CancelTaskRequest, caller: Principal) -> wire.CancelTaskResponse:
        def cancel(txn: Transaction, row: Row) -> None:
            _require_own(caller, row)
            if not row.has_ended:
                tasks.fail(txn, row, ReachError("CANCELLED", f"{caller.name} cancelled the task"))
                _audit(txn, caller, "task.cancel", row)

        return wire.CancelTaskResponse(task=await self._change(caller, request.id, cancel))

    @rpc("approver")
    async def AssignTask(self, request: wire.AssignTaskRequest, caller: Principal) -> wire.AssignTaskResponse:
        with names.as_invalid():
            for name in filter(None, (request.capability, request.agent)):
                names.check_name(name)
            if not (request.capability or request.agent):
                raise ValueError("name a capability or an agent")

        def assign(txn: Transaction, row: Row) -> None:
            tasks.assign(txn, row, request.capability, request.agent)
            _audit(txn, caller, "task.assign", row)

        return wire.AssignTaskResponse(task=await self._change(caller, request.id, assign))

    @rpc()
    async def ReplayTask(self, request: wire.ReplayTaskRequest, caller: Principal) -> wire.ReplayTaskResponse:
        def replay(txn: Transaction, row: Row) -> None:
            _require_own(caller, row)
            if row.has_ended:
                self._backlog.tasks.take(txn.sql, caller.tenant, row.task.source)
            tasks.replay(txn, row, request.force)
            _audit(txn, caller, "task.replay", row, "; forced" * request.force)

        return wire.ReplayTaskResponse(task=await self._change(caller, request.id, replay))

    @rpc("approver")
    async def ListApprovals(self, request: wire.ListApprovalsRequest, caller: Principal) -> wire.ListApprovalsResponse:
        table = schema.approvals
        found = select(table.c.record).where(table.c.tenant == caller.tenant, table.c.closed == request.closed)

        def read(sql: Connection) -> list[wire.Approval]:
            records = sql.scalars(_page(found, table.c.created_at, request)).all()
            return [approvals.with_payload(sql, wire.Approval.FromString(each), whole=False) for each in records]

        return wire.ListApprovalsResponse(approvals=await self._read(read))

    @rpc("approver")
    async def GetApproval(self, request: wire.GetApprovalRequest, caller: Principal) -> wire.GetApprovalResponse:
        def read(sql: Connection) -> wire.Approval:
            return approvals.with_payload(sql, approvals.find(sql, caller.tenant, request.token)[0], whole=True)

        return wire.GetApprovalResponse(approval=await self._read(read))

    @rpc("approver")
    async def Decide(self, request: wire.DecideRequest, caller: Principal) -> wire.DecideResponse:
        def decide(txn: Transaction) -> wire.Receipt:
            tasks.conclude(txn, approval := approvals.decide(txn, caller, request))
            return approval.receipt

        return wire.DecideResponse(receipt=await self._write(decide))

    @rpc("admin")
    async def ListKeys(self, request: object, caller: Principal) -> wire.ListKeysResponse:
        return wire.ListKeysResponse(keys=await self._read(lambda sql: claims.unknown(sql, caller.tenant)))

    @rpc("admin")
    async def SettleKey(self, request: wire.SettleKeyRequest, caller: Principal) -> wire.SettleKeyResponse:
        def settle(txn: Transaction) -> None:
            claims.settle_by_hand(txn, caller.tenant, request)
            audit.add(txn, caller, caller.tenant, "key.settle", request.id, "ran" if request.ran else "did not run")

        await self._write(settle)
        return wire.SettleKeyResponse()

    @rpc("admin")
    async def ListMessages(self, request: object, caller: Principal) -> wire.ListMessagesResponse:
        return wire.ListMessagesResponse(
            messages=await self._read(lambda sql: messages.undelivered(sql, caller.tenant))
        )

    @rpc("admin")
    async def ResendMessage(self, request: wire.ResendMessageRequest, caller: Principal) -> wire.ResendMessageResponse:
        await self._write(lambda txn: messages.resend(txn, caller.tenant, request.id))
        return wire.ResendMessageResponse()

    @rpc()
    async def GetSigningSecret(
        self, request: wire.GetSigningSecretRequest, caller: Principal
    ) -> wire.GetSigningSecretResponse:
        self._require_database()
        if request.channel:
            caller.require("admin")
        owner = f"channel/{request.channel}" if request.channel else caller.name
        return wire.GetSigningSecretResponse(secret=self._outbox.signing_secret(caller.tenant, owner))

    @rpc("admin")
    async def ListTaskAudit(self, request: wire.ListTaskAuditRequest, caller: Principal) -> wire.ListTaskAuditResponse:
        query = completed(request.query, caller)
        return wire.ListTaskAuditResponse(records=await self._read(lambda sql: audit.read(sql, query)))

    async def _await(
        self, caller: Principal, task_id: str, seconds: float, look: Callable[[Connection, Row], tuple[T, bool]]
    ) -> T:
        """What `look` finds once it says that this is enough, or when the time is up."""
        give_up_at, changed = monotonic() + wait_seconds(seconds), asyncio.Event()
        self._changes.add(task_id, changed.set)
        try:
            while True:
                changed.clear()
                found, enough = await self._read(lambda sql: look(sql, _visible(sql, caller, task_id)))
                if enough or self._changes.closed or monotonic() >= give_up_at:
                    return found
                async with caller.while_valid():
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(changed.wait(), give_up_at - monotonic())
        finally:
            self._changes.remove(task_id, changed.set)

    async def _change(self, caller: Principal, task_id: str, change: Callable[[Transaction, Row], None]) -> wire.Task:
        def job(txn: Transaction) -> wire.Task:
            change(txn, row := _visible(txn.sql, caller, task_id))
            task_rows.save(txn, row)
            return task_rows.with_reply(txn.sql, row)

        return await self._write(job)

    async def _read(self, job: Callable[[Connection], T]) -> T:
        self._require_database()
        return await self._database.read(job)

    async def _write(self, job: Callable[[Transaction], T]) -> T:
        self._require_database()
        return await self._database.write(job)

    def _require_database(self) -> None:
        if not self._database.is_up:
            raise unavailable()


def _audit(txn: Transaction, caller: Principal, action: str, row: Row, more: str = "") -> None:
    target = "/".join(filter(None, (row.record.pin.agent, row.task.capability))) or "what nothing has matched"
    audit.add(txn, caller, caller.tenant, action, row.task.id, f"{row.task.source} calls {target}{more}")


def _sees_all(caller: Principal) -> bool:
    return caller.has("viewer") or caller.has("approver")


def _may_see(caller: Principal, row: Row) -> bool:
    return row.record.tenant == caller.tenant and (row.task.source == caller.name or _sees_all(caller))


def _visible(sql: Connection, caller: Principal, task_id: str) -> Row:
    row = task_rows.find(sql, task_id)
    if row is None or not _may_see(caller, row):
        raise task_rows.not_found(task_id)
    return row


def _events(sql: Connection, row: Row, after: int) -> tuple[list[wire.Event], wire.Task | None]:
    """The next events, and the task if it has ended and none is left."""
    events = (
        list(task_rows.events_after(sql, row.task.id, after, _EVENTS_PER_READ)) if after < row.record.events else []
    )
    is_last = row.has_ended and len(events) < _EVENTS_PER_READ
    return events, task_rows.with_reply(sql, row, chunks=False) if is_last else None


def _news(sql: Connection, caller: Principal, waits: Sequence[wire.TaskWait]) -> list[wire.TaskNews | None]:
    """It stops once a response is full."""
    found = sql.execute(_ROWS_BY_ID, {"ids": [wait.task_id for wait in waits if wait.task_id.isalnum()]})
    rows = {row.task.id: row for row in map(Row.of, found.all()) if _may_see(caller, row)}
    answers: list[wire.TaskNews | None] = []
    room = _RESPONSE_BYTES
    for wait in waits:
        news = None
        if (row := rows.get(wait.task_id)) is None:
            news = wire.TaskNews(number=wait.number, error=task_rows.not_found(wait.task_id).to_proto())
        elif wait.HasField("after"):
            events, task = _events(sql, row, wait.after)
            news = wire.TaskNews(number=wait.number, events=events, task=task) if events or task else None
        elif row.has_ended:
            news = wire.TaskNews(number=wait.number, task=task_rows.with_reply(sql, row))
        answers.append(news)
        if news is not None and (room := room - news.ByteSize()) < 0:
            break
    return answers


def _require_own(caller: Principal, row: Row) -> None:
    if row.task.source != caller.name:
        caller.require("admin")


def _page(found: Select[Any], created_at: Any, request: wire.ListTasksRequest | wire.ListApprovalsRequest) -> Any:
    if request.before:
        found = found.where(created_at < request.before)
    return found.order_by(created_at.desc()).limit(min(request.limit or 100, 1000))
