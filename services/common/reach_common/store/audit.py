"""Audit records: what one says, who may read them, and how those of changes in etcd are kept."""

import itertools
import time

from agentreach.errors import ReachError
from agentreach.v1.audit_pb2 import AuditQuery, AuditRecord
from reach_common import names
from reach_common.identity.principals import Principal
from reach_common.store import etcd, keys, records
from reach_common.store.etcd import Etcd, Operation

KEPT_IN_ETCD = 10_000
_MAX_DETAIL_CHARACTERS = 1000


def record(actor: Principal | None, tenant: str, action: str, subject: str, detail: str = "") -> AuditRecord:
    if len(detail) > _MAX_DETAIL_CHARACTERS:
        detail = detail[: _MAX_DETAIL_CHARACTERS - 1] + "…"
    made = AuditRecord(at=time.time(), tenant=tenant, action=action, subject=subject, detail=detail)
    if actor is not None:
        made.actor = actor.name if actor.tenant == tenant else f"{actor.tenant}/{actor.name}"
        made.token_id = actor.token.id
    return made


def completed(query: AuditQuery, reader: Principal) -> AuditQuery:
    """The query with its defaults filled in, if the reader may ask it."""
    tenant = query.tenant or reader.tenant
    if not reader.governs(tenant):
        raise ReachError("FORBIDDEN", "only an admin of the default tenant may read another's audit records")
    with names.as_invalid():
        names.check_name(tenant)
    return AuditQuery(tenant=tenant, limit=min(query.limit or 100, 1000), before=query.before or float("inf"))


async def appending(store: Etcd, made: AuditRecord) -> list[Operation]:
    """What stores the record and drops the oldest. It must be committed with `keys.LINEAGE`, which orders writers."""
    counter, _ = await store.get(keys.audit_count(made.tenant))
    number = 1 + (int(counter.value) if counter and counter.value.isdigit() else await _newest(store, made.tenant))
    return [
        etcd.put(keys.audit_count(made.tenant), b"%d" % number),
        etcd.put(keys.audit_record(made.tenant, number), made.SerializeToString()),
        etcd.delete(keys.audit_record(made.tenant, number - KEPT_IN_ETCD)),
    ]


async def read(store: Etcd, query: AuditQuery) -> list[AuditRecord]:
    entries, _ = await store.load(keys.audit_records(query.tenant))
    found = (_record(key, entry.value, query.tenant) for key, entry in reversed(entries.items()))
    return list(itertools.islice((each for each in found if each.at < query.before), query.limit))


def _record(key: str, value: bytes, tenant: str) -> AuditRecord:
    """A gap in the audit log must show."""
    return records.read(AuditRecord, key, value) or AuditRecord(tenant=tenant, action="audit.unreadable", subject=key)


async def _newest(store: Etcd, tenant: str) -> int:
    entries, _ = await store.load(prefix := keys.audit_records(tenant))
    return max((int(number) for key in entries if (number := key.removeprefix(prefix)).isdigit()), default=0)
