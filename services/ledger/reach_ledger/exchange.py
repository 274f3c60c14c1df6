"""The routers' API, and the loops that keep their sessions alive and supplied with tasks."""

import asyncio
import contextlib
import functools
import itertools
import time
from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection, select

from agentreach.errors import ReachError
from agentreach.transport import dial
from agentreach.v1.frame_pb2 import STATE_FAILED
from agentreach.v1.ledger_pb2 import Work
from reach_ledger import schema, task_rows, tasks
from reach_ledger.attendance import Attendance
from reach_ledger.backlog import Backlog
from reach_ledger.database import Database, Transaction, unavailable
from reach_ledger.session import SESSION_TIMEOUT_SECONDS, Session
from reach_ledger.shares import TaskQueue, Usage
from reach_ledger.task_queues import TaskQueues, Turn

_TICK_SECONDS = 0.25
_BEAT_TICKS = 2
_SCAN_SECONDS = 0.25


class ExchangeServer:
    def __init__(
        self, database: Database, secret: str, is_stranger: Callable[[], bool], backlog: Backlog, attendance: Attendance
    ) -> None:
        self._attendance = attendance
        self._backlog = backlog
        self._is_stranger = is_stranger
        self._database = database
        self._secret = secret
        self._queues = TaskQueues()
        self.sessions: set[Session] = set()
        self._closed = False
        database.listeners.append(self._after_commit)

    async def Exchange(self, _requests: Any, context: dial.ServerContext) -> None:
        session = Session(self._database, self._queues, self._backlog, self._attendance)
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
                session.idle_ticks += 1
                if session.idle_ticks * _TICK_SECONDS > SESSION_TIMEOUT_SECONDS or unfit:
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
        queues = self._queues
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(queues.wake.wait(), queues.seconds_to_next())
            queues.wake.clear()
            if plan := queues.plan([session for session in self.sessions if not session.ended]):
                await self._hand_out(plan)

    async def scan(self) -> None:
        """Finds what no commit of this replica has announced: tasks that fell due, or that others ended."""
        queues: dict[str, TaskQueue] = {}
        while True:
            started = time.monotonic()
            held = {task: session for session in self.sessions for task in session.load.held}
            if self.sessions:
                with contextlib.suppress(ReachError):
                    queues, ended = await self._database.read(functools.partial(_scan, known=queues, held=list(held)))
                    self._queues.add(queues.values())
                    for task in ended:
                        if held[task].release(task):
                            held[task].response().cancelled_tasks.append(task)
            await asyncio.sleep(max(_SCAN_SECONDS, 10 * (time.monotonic() - started)))

    async def _hand_out(self, plan: list[Turn[Session]]) -> None:
        usages = {session: session.load.usage.copy() for session in {turn.router for turn in plan}}
        try:
            leases = await self._database.write(functools.partial(_lease, plan=plan, before=usages))
        except ReachError:
            for session in usages:
                session.end()
            return
        for (session, queue, _, from_back), (leased, may_have_more) in zip(plan, leases, strict=True):
            for work in leased:
                session.hand_out(work, queue, from_back)
            self._queues.on_leased(queue, len(leased), from_back)
            if may_have_more:
                self._queues.add([queue])

    def _after_commit(self, txn: Transaction) -> None:
        self._queues.add(txn.ready_queues)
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


def _lease(txn: Transaction, plan: list[Turn[Session]], before: dict[Session, Usage]) -> list[tuple[list[Work], bool]]:
    """Each turn's tasks, and whether its queue may have more. Its room depends on what the turns before it found."""
    usages, leases = {session: usage.copy() for session, usage in before.items()}, []
    for session, queue, most, from_back in plan:
        usage = usages[session]
        count, max_bytes = min(most, usage.room_in_tasks(queue, session.load.capacity)), usage.room_in_bytes(queue)
        leased = tasks.lease(txn, session.id, queue.id, count, max_bytes, from_back)
        usage.add(queue, len(leased), size := sum(work.record.payload_bytes for work in leased))
        leases.append((leased, len(leased) == count or 0 < max_bytes <= size))
    return leases


def _scan(sql: Connection, known: dict[str, TaskQueue], held: list[str]) -> tuple[dict[str, TaskQueue], list[str]]:
    table, queues = schema.tasks, {}
    due = table.c.due_at <= time.time()
    for queue in sql.scalars(select(table.c.lane).where(due).distinct()).all():
        if queue in known:
            queues[queue] = known[queue]
        elif (found := sql.execute(task_rows.ROWS.where(due, table.c.lane == queue).limit(1)).first()) is not None:
            queues[queue] = task_rows.Row.of(found).queue
    ended = select(table.c.id).where(table.c.id.in_(held), table.c.state == STATE_FAILED)
    return queues, list(sql.scalars(ended)) if held else []
