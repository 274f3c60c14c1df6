"""A SQLite ledger that has been in use for a week, written directly, since calls would take minutes to fill it."""

import asyncio
import contextlib
import itertools
import random
import sqlite3
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from pathlib import Path
from typing import Any

from agentreach.v1 import frame_pb2 as frames
from agentreach.v1.envelope_pb2 import Envelope, Header, Meta
from agentreach.v1.ledger_pb2 import Answer, Pin, TaskRecord
from agentreach.v1.tasks_pb2 import StateChange, Task
from benchmarks.payloads import SMALL
from reach_ledger.claims import ANSWER_SECONDS
from reach_ledger.database import Database
from reach_ledger.task_rows import Row

EXPIRED = 1000
"""How many claims, and as many tasks, are overdue for removal when a run begins."""
_WEEK = 7 * 86400
_SOURCES = [f"caller-{number}" for number in range(20)]
_BODY = random.randbytes(SMALL)
_END = frames.End(content_type="application/octet-stream", ran=frames.RAN_YES, agent="bench-agent", attempts=1)
_STATES = (frames.STATE_PENDING, frames.STATE_ROUTED, frames.STATE_ACCEPTED, frames.STATE_COMPLETED)

Values = dict[str, Any]


class Stored:
    """Holds `rows` answered claims and `rows` ended tasks. It is filled on first use."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    @contextlib.asynccontextmanager
    async def lend(self) -> AsyncIterator[Path]:
        """The database's path. What a run adds is taken out again afterwards."""
        is_new = self._folder is None
        # /tmp may be in memory, where a sync costs nothing.
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="reach-bench-", dir="/var/tmp")
        path = Path(self._folder.name, "ledger.db")
        if is_new:
            print(f"storing {self._rows:,} claims and as many tasks", file=sys.stderr)
            await _migrate(path)
            _add(path, self._rows, oldest=0.9, newest=0)
        _add(path, EXPIRED, oldest=1.2, newest=1.1)
        yield path
        with _open(path) as sql:
            mine = "FROM tasks WHERE tenant = 'default' AND source = 'bench-caller'"
            sql.execute(f"DELETE FROM bodies WHERE task_id IN (SELECT id {mine})")
            sql.execute(f"DELETE {mine}")
            sql.execute("DELETE FROM claims WHERE id > ?", [self._rows])


def expired_rows(path: str) -> int:
    with _open(path) as sql:
        overdue = ("claims WHERE expires_at < ?", "tasks WHERE alarm_at < ?")
        return sum(sql.execute(f"SELECT count(*) FROM {rows}", [time.time()]).fetchone()[0] for rows in overdue)


@contextlib.contextmanager
def _open(path: Path | str) -> Iterator[sqlite3.Connection]:
    with contextlib.closing(sqlite3.connect(path)) as sql, sql:
        sql.execute("PRAGMA cache_size = -500000")
        yield sql


async def _migrate(path: Path) -> None:
    """The copy has no write-ahead log until a ledger opens it, so the filling writes each page only once."""
    empty = path.with_name("empty.db")
    database = Database(str(empty), _WEEK)
    async with asyncio.TaskGroup() as group:
        running = group.create_task(database.run())
        await database.write(lambda _: None)
        running.cancel()
    with _open(empty) as sql:
        sql.execute("VACUUM INTO ?", [str(path)])


def _add(path: Path, count: int, oldest: float, newest: float) -> None:
    """Ages are in shares of the time for which a row is kept."""
    now, step = time.time(), (oldest - newest) / count
    ages = [oldest - number * step for number in range(count)]
    ids = [random.randbytes(16).hex() for _ in ages]
    with _open(path) as sql:
        _insert(sql, "claims", _claims(now - age * ANSWER_SECONDS for age in ages))
        _insert(sql, "tasks", _tasks(zip(ids, (now - age * _WEEK for age in ages), strict=True)))
        _insert(sql, "bodies", ({"task_id": each, "payload": _BODY, "reply": _BODY} for each in ids))


def _insert(sql: sqlite3.Connection, table: str, rows: Iterator[Values]) -> None:
    first = next(rows)
    statement = f"INSERT INTO {table} ({', '.join(first)}) VALUES ({', '.join('?' * len(first))})"
    sql.executemany(statement, (tuple(row.values()) for row in itertools.chain([first], rows)))


def _claims(times: Iterable[float]) -> Iterator[Values]:
    answer = Answer(end=_END)
    answer.end.payload = _BODY
    same = {"session": 1 << 61, "tenant": "default", "capability": "echo", "answer": answer.SerializeToString()}
    for at, source in zip(times, itertools.cycle(_SOURCES)):
        noise = random.randbytes(64)
        yield same | {
            "key": noise[:16],
            "fingerprint": noise[16:32],
            "run_id": noise[32:48].hex(),
            "label": noise[48:].hex(),
            "source": source,
            "claimed_at": at,
            "expires_at": at + ANSWER_SECONDS,
        }


def _tasks(ids_and_times: Iterable[tuple[str, float]]) -> Iterator[Values]:
    header, trace = Header(target_capability="echo"), random.randbytes(16).hex()
    timeline = [StateChange(state=state, at=time.time()) for state in _STATES]
    record = TaskRecord(
        task=Task(capability="echo", header=header, trace_id=trace, attempts=1, timeline=timeline, end=_END),
        tenant="default",
        token_digest=random.randbytes(32).hex(),
        head=Envelope(header=header, meta=Meta(traceparent=f"00-{trace}-{trace[:16]}-00")).SerializeToString(),
        fingerprint=random.randbytes(16),
        payload_bytes=SMALL,
        pin=Pin(capability="echo"),
    )
    task = record.task
    task.state = frames.STATE_COMPLETED
    same = {"tenant": "default", "state": task.state, "lane": Row(record).queue.id, "rank": 1, "version": 3}
    for (task_id, at), source in zip(ids_and_times, itertools.cycle(_SOURCES)):
        task.id, task.source, task.created_at = task_id, source, at
        yield same | {
            "id": task_id,
            "source": source,
            "created_at": at,
            "alarm_at": at + _WEEK,
            "record": record.SerializeToString(),
        }
