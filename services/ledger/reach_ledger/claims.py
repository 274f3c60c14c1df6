"""Idempotency keys: who may run a write, and what its repeats are told. Each function handles a batch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, case, false, select

from agentreach.errors import ReachError
from agentreach.v1 import ledger_pb2 as wire
from agentreach.v1.frame_pb2 import RAN_NO, RAN_YES, End
from agentreach.v1.tasks_pb2 import Key, SettleKeyRequest
from agentreach.wire import payloads
from reach_ledger.database import Transaction
from reach_ledger.schema import claims, sessions

ANSWER_SECONDS = 24 * 3600
_NOBODY = 0
_MAX_LISTED = 1000
_MAX_REPLY_BYTES = 1024 * 1024


class Stored(NamedTuple):
    key: bytes
    other_key: bytes | None
    fingerprint: bytes
    run_id: str
    session: int
    answer: bytes | None = None
    is_former: bool = False


_FIND = f"SELECT {', '.join(Stored._fields)} FROM claims WHERE"
_INSERT = claims.insert().values(is_former=false()).inline()
_OPEN_RUN = (claims.c.key == bindparam("k"), claims.c.run_id == bindparam("run"), claims.c.answer.is_(None))
_UPDATE = claims.update().where(*_OPEN_RUN)
# A task may be handed out again until its deadline, however far off that is.
_DEADLINE = claims.c.expires_at - bindparam("retention")
_ANSWER = _UPDATE.values(expires_at=case((bindparam("until") < _DEADLINE, _DEADLINE), else_=bindparam("until")))
_DELETE = claims.delete().where(*_OPEN_RUN)

Outcome = tuple[wire.Verdict.ValueType, Stored | None]


def claim(txn: Transaction, session: int, wanted: Sequence[wire.Claim], may_orphan: bool) -> list[Outcome]:
    """Each verdict, with the earlier claim of the same write if there is one."""
    known = _find(txn.sql, [name for each in wanted for name in (each.key, each.other_key, each.former_key) if name])
    live = set(txn.sql.scalars(select(sessions.c.id))) if known else set()
    new, renewed, outcomes = [], [], list[Outcome]()
    for each in wanted:
        key, other_key, fingerprint, run_id = each.key, each.other_key, each.fingerprint, each.run_id
        if (other_key or key in known or each.former_key) and (found := _earlier(known, each)) is not None:
            if found.fingerprint != fingerprint:
                outcomes.append((wire.VERDICT_CONFLICT, None))
            elif found.answer is not None:
                outcomes.append((wire.VERDICT_ANSWERED, found))
            elif found.run_id == run_id:
                renewed.append({"k": found.key, "run": run_id, "session": session})
                outcomes.append((wire.VERDICT_GRANTED, found))
            elif (holder := found.session) == session or holder in live or (holder != _NOBODY and not may_orphan):
                outcomes.append((wire.VERDICT_BUSY, found))
            else:
                outcomes.append((wire.VERDICT_ORPHANED, found))
        elif run_id:
            known[key] = known[other_key or key] = Stored(key, other_key, fingerprint, run_id, session)
            new.append(
                {
                    "key": key,
                    "other_key": other_key or None,
                    "fingerprint": fingerprint,
                    "run_id": run_id,
                    "session": session,
                    "tenant": each.tenant,
                    "source": each.source,
                    "capability": each.capability,
                    "label": each.label,
                    "claimed_at": txn.now,
                    "expires_at": each.useless_at + txn.retention if each.useless_at else None,
                }
            )
            outcomes.append((wire.VERDICT_GRANTED, None))
        else:
            outcomes.append((wire.VERDICT_FREE, None))
    for statement, rows in ((_INSERT, new), (_UPDATE, renewed)):
        if rows:
            txn.sql.execute(statement, rows)
    return outcomes


def settle(txn: Transaction, settlements: Sequence[wire.Settlement]) -> None:
    """A settlement counts only for the run that holds the key, and only while that has no answer."""
    answered, freed, orphaned = [], [], []
    keep = {"until": txn.now + ANSWER_SECONDS, "retention": txn.retention}
    for each in settlements:
        key, ran = each.key, each.ran
        txn.settled_keys.add(key)
        if ran == RAN_YES:
            answered.append({"k": key, "run": each.run_id, "answer": each.answer, **keep})
        elif ran == RAN_NO:
            freed.append({"k": key, "run": each.run_id})
        else:
            orphaned.append({"k": key, "run": each.run_id, "session": _NOBODY})
    for statement, rows in ((_ANSWER, answered), (_DELETE, freed), (_UPDATE, orphaned)):
        if rows:
            txn.sql.execute(statement, rows)


def unknown(sql: Connection, tenant: str) -> list[Key]:
    found = select(claims).where(claims.c.expires_at.is_(None), claims.c.tenant == tenant, _is_orphaned())
    return [
        Key(id=row.key.hex(), key=row.label, source=row.source, capability=row.capability, claimed_at=row.claimed_at)
        for row in sql.execute(found.order_by(claims.c.claimed_at).limit(_MAX_LISTED))
    ]


def settle_by_hand(txn: Transaction, tenant: str, request: SettleKeyRequest) -> None:
    if len(request.reply) > _MAX_REPLY_BYTES:
        raise ReachError("TOO_LARGE", "a key's reply may take at most 1 MiB")
    payloads.decode(request.reply, payloads.JSON)
    try:
        key = bytes.fromhex(request.id)
    except ValueError:
        key = b""
    mine = (claims.c.key == key, claims.c.tenant == tenant, claims.c.answer.is_(None))
    if (row := txn.sql.execute(select(claims.c.run_id, _is_orphaned()).where(*mine)).first()) is None:
        raise ReachError("NOT_FOUND", f"no key with the id {request.id!r:.40} waits to be settled")
    if not row[1]:
        raise ReachError("KEY_CONFLICT", "a router is still running this write")
    answer = wire.Answer(end=End(payload=request.reply or b"null", content_type=payloads.JSON, ran=RAN_YES))
    ran = RAN_YES if request.ran else RAN_NO
    settle(txn, [wire.Settlement(key=key, run_id=row.run_id, ran=ran, answer=answer.SerializeToString())])


def remove_expired(txn: Transaction, limit: int) -> int:
    expired = select(claims.c.id).where(claims.c.expires_at <= txn.now).limit(limit)
    return txn.sql.execute(claims.delete().where(claims.c.id.in_(expired))).rowcount


def _find(sql: Connection, names: list[bytes]) -> dict[bytes, Stored]:
    """The claims that have one of these names, under both of their own. SQLAlchemy's IN costs more than the query."""
    marks = ",".join(["?" if sql.dialect.paramstyle == "qmark" else "%s"] * len(names))
    found = sql.exec_driver_sql(f"{_FIND} key IN ({marks}) UNION ALL {_FIND} other_key IN ({marks})", (*names, *names))
    return {name: row for row in map(Stored._make, found) for name in (row.key, row.other_key) if name}


def _earlier(known: dict[bytes, Stored], wanted: wire.Claim) -> Stored | None:
    """Where the keys find several claims, the one of the same request counts."""
    first, second, former = known.get(wanted.key), known.get(wanted.other_key), known.get(wanted.former_key)
    for found in (first, second, former if former and former.is_former else None):
        if found and found.fingerprint == wanted.fingerprint:
            return found
    return first or second


def _is_orphaned() -> Any:
    return claims.c.session.not_in(select(sessions.c.id))
