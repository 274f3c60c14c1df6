"""Tells each replica which tasks the others have changed. Its cost follows the changes, however many wait for one."""

from sqlalchemy import Connection, bindparam, func, select

from reach_ledger.schema import task_changes

_KEEP_SECONDS = 60
_ADD = task_changes.insert().inline()
_AFTER = select(task_changes).where(task_changes.c.id > bindparam("after")).order_by(task_changes.c.id)


def add(sql: Connection, writer: int, now: float, task_ids: set[str]) -> None:
    sql.execute(_ADD, {"at": now, "writer": writer, "task_ids": " ".join(task_ids)})


def read(sql: Connection, reader: int, after: int) -> tuple[set[str] | None, int]:
    """What other writers have changed, and where to go on. Writers take turns, so ids are in the order of commits.

    None means that changes may have been removed unread, so that any task may have changed.
    """
    if not (rows := sql.execute(_AFTER, {"after": after}).all()):
        return set(), after
    changed = {task_id for row in rows if row.writer != reader for task_id in row.task_ids.split()}
    return changed if rows[0].id == after + 1 else None, rows[-1].id


def remove_old(sql: Connection, now: float) -> None:
    """The newest stays, so that a reader can see what it has missed."""
    newest = select(func.max(task_changes.c.id)).scalar_subquery()
    sql.execute(task_changes.delete().where(task_changes.c.at < now - _KEEP_SECONDS, task_changes.c.id < newest))
