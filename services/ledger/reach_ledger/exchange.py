"""The routers' door, and the loops that keep their sessions alive and supplied with tasks."""

import asyncio
import contextlib
import functools
import itertools
import time
from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection, select

from agentreach import dial
from agentreach.errors import ReachError
from agentreach.v1.frame_pb2 import STATE_FAILED
from reach_ledger import schema, tasks
from reach_ledger.attendance import Attendance
from reach_ledger.backlog import Backlog
from reach_ledger.database import Database, Transaction, unavailable
from reach_ledger.lanes import Lanes
from reach_ledger.session import LAPSE_SECONDS, Session

_TICK_SECONDS = 0.25
_BEAT_TICKS = 2
_SCAN_SECONDS = 0.25


class Exchange:
    def __init__(
        self, database: Database, secret: str, is_stranger: Callable[[], bool], backlog: Backlog, attendance: Attendance
    ) -> None:
        self._attendance = attendance
        self._backlog = backlog
        self._is_stranger = is_stranger
        self._database = database
        self._secret = secret
        self._lanes = Lanes()
        self.sessions: set[Session] = set()
        self._closed = False
        database.listeners.append(self._after_commit)

    async def Exchange(self, _requests: Any, context: dial.ServerContext) -> None:
        session = Session(self._database, self._lanes, self._backlog, self._attendance)
        try:
            if not dial.presents(context, self._secret):
                raise ReachError("UNAUTHENTICATED", "this needs the secret in the ledger's record")
            if self._closed:
                raise ReachError("UNAVAILABLE", "the ledger is shutting down")
            if self._is_stranger():
                raise ReachError("UNAVAILABLE", "another ledger runs on a different database")
            if not self._database.is_up:
                raise unavailable()
            await self._database.write(functools.partial(_mark_alive, sessions=[session.id]), first=True)
        except ReachError as error:
            await error.abort(context)
        self.sessions.add(session)
        try:
            await session.serve(context, session.receive)
        finally:
            self.sessions.discard(session)
            self._attendance.forget(session.id)

    async def close(self) -> None:
        self._closed = True
        for session in self.sessions:
            session.end()

    async def keep_alive(self) -> None:
        beat: asyncio.Future[None] | None = None
        for tick in itertools.count():
            unfit = not self._database.is_up or self._is_stranger()
            for session in list(self.sessions):
                session.silent_ticks += 1
                if session.silent_ticks * _TICK_SECONDS > LAPSE_SECONDS or unfit:
                    session.end()
                    self.sessions.discard(session)
                # Another replica may have settled a key.
                session.look_again()
            if tick % _BEAT_TICKS == 0 and (beat is None or beat.done()):
                beat = self._database.write(
                    functools.partial(_mark_alive, sessions=[each.id for each in self.sessions]), first=True
                )
                beat.add_done_callback(lambda done: done.exception())
            await asyncio.sleep(_TICK_SECONDS)

    async def dispatch(self) -> None:
        lanes = self._lanes
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(lanes.wake.wait(), lanes.seconds_to_next())
            lanes.wake.clear()
            plan = lanes.plan(session for session in self.sessions if not session.ended)
            await asyncio.gather(*itertools.starmap(self._lease, plan))

    async def scan(self) -> None:
        """Finds what no commit of this replica has announced: tasks that fell due, or that others ended."""
        while True:
            started = time.monotonic()
            held = {task: session for session in self.sessions for task in session.held}
            if self.sessions:
                with contextlib.suppress(ReachError):
                    lanes, ended = await self._database.read(functools.partial(_scan, held=list(held)))
                    self._lanes.add(lanes)
                    for task in ended:
                        self._cancel(held[task], task)
            await asyncio.sleep(max(_SCAN_SECONDS, 10 * (time.monotonic() - started)))

    async def _lease(self, session: Session, lane: str, count: int, max_bytes: int) -> None:
        try:
            leased = await self._database.write(lambda txn: tasks.lease(txn, session.id, lane, count, max_bytes))
        except ReachError:
            return session.end()
        size = 0
        for work in leased:
            size += work.record.payload_bytes
            session.held[work.record.task.id] = lane, work.record.payload_bytes
            session.response(work.record.payload_bytes + len(work.record.head)).work.append(work)
        if len(leased) == count or size >= max_bytes:
            self._lanes.add([lane])
        return None

    def _cancel(self, session: Session, task: str) -> None:
        if session.held.pop(task, None):
            session.response().cancelled_tasks.append(task)
            self._lanes.wake.set()

    def _after_commit(self, txn: Transaction) -> None:
        self._lanes.add(txn.ready_lanes)
        if txn.settled_keys:
            # Later, since a claim that this very commit found busy is not parked yet.
            asyncio.get_running_loop().call_later(0.001, self._look_again, txn.settled_keys)

    def _look_again(self, keys: set[bytes]) -> None:
        for session in self.sessions:
            session.look_again(keys)


def _mark_alive(txn: Transaction, sessions: list[int]) -> None:
    if sessions:
        txn.sql.execute(schema.sessions.delete().where(schema.sessions.c.id.in_(sessions)))
        txn.sql.execute(schema.sessions.insert(), [{"id": session, "seen_at": txn.now} for session in sessions])


def _scan(sql: Connection, held: list[str]) -> tuple[list[str], list[str]]:
    table = schema.tasks
    lanes = sql.scalars(select(table.c.lane).where(table.c.due_at <= time.time()).distinct()).all()
    ended = select(table.c.id).where(table.c.id.in_(held), table.c.state == STATE_FAILED)
    return list(lanes), list(sql.scalars(ended)) if held else []
