"""The audit records of approvals, tasks and keys, each written in the transaction of its change."""

from sqlalchemy import Connection, select

from agentreach.v1.audit_pb2 import AuditQuery, AuditRecord
from reach_common.identity.principals import Principal
from reach_common.store.audit import record
from reach_ledger.database import Transaction
from reach_ledger.schema import audit

KEEP_SECONDS = 400 * 86400


def add(txn: Transaction, actor: Principal | None, tenant: str, action: str, subject: str, detail: str) -> None:
    made = record(actor, tenant, action, subject, detail)
    made.at = txn.stamp()
    txn.sql.execute(audit.insert(), {"tenant": tenant, "at": made.at, "record": made.SerializeToString()})


def read(sql: Connection, query: AuditQuery) -> list[AuditRecord]:
    found = select(audit.c.record).where(audit.c.tenant == query.tenant, audit.c.at < query.before)
    return [AuditRecord.FromString(each) for each in sql.scalars(found.order_by(audit.c.at.desc()).limit(query.limit))]


def remove_old(txn: Transaction, limit: int) -> int:
    old = select(audit.c.id).where(audit.c.at < txn.now - KEEP_SECONDS).limit(limit)
    return txn.sql.execute(audit.delete().where(audit.c.id.in_(old))).rowcount
