"""The one place that opens the database. Writes are queued, and all that wait share one commit."""

import asyncio
import contextlib
import functools
import logging
import os
import secrets
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy
from sqlalchemy import Connection, Engine, exc

from agentreach.errors import ReachError
from agentreach.transport import tls
from reach_ledger import feed, schema
from reach_ledger.receivers import Receiver
from reach_ledger.shares import TaskQueue

log = logging.getLogger(__name__)

T = TypeVar("T")

_WRITERS_LOCK = 0x7265616368
# Beyond this a write counts as stuck, and routers are sent elsewhere.
_STUCK_SECONDS = 5.0
# A backlog is worked off in commits of about this length, so that signs of life get in between.
_COMMIT_SECONDS = 0.1
_FEED_SECONDS = 0.2
_OUTAGES = (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError)


@dataclass(slots=True)
class Transaction:
    """What jobs write through, and where they note what others should hear once it is committed."""

    sql: Connection
    now: float
    retention: float
    changed_tasks: set[str] = field(default_factory=set)
    ready_queues: set[TaskQueue] = field(default_factory=set)
    settled_keys: set[bytes] = field(default_factory=set)
    ready_receivers: set[Receiver] = field(default_factory=set)
    has_approved: bool = False
    # Tasks that the ledger itself has failed, by tenant and cause.
    given_up: Counter[tuple[str, str]] = field(default_factory=Counter)
    _stamps: int = 0

    def stamp(self) -> float:
        """The time, but never the same twice, so that a listing can be paged by it."""
        self._stamps += 1
        return self.now + self._stamps / 1e6


class Database:
    """Write transactions run one at a time, on PostgreSQL too and across replicas.

    So a job may read, decide and write without thought of races, and one code serves both databases.
    A job that raises ReachError must not have written. It may run twice, so it changes nothing else.
    """

    def __init__(self, location: str, retention: float) -> None:
        self._engine = _engine(location)
        self._retention = retention
        self._writer = ThreadPoolExecutor(1, "ledger-writer")
        self._readers = ThreadPoolExecutor(2, "ledger-reader")
        self._jobs: list[tuple[Callable[[Transaction], Any], asyncio.Future[Any]]] = []
        self._first_jobs: list[tuple[Callable[[Transaction], Any], asyncio.Future[Any]]] = []
        self._has_jobs = asyncio.Event()
        self._writing_since: float | None = None
        self._committed_at = self._steady_since = 0.0
        self._failing = True
        self.listeners: list[Callable[[Transaction], None]] = []
        # They hear which tasks have changed: at once through this replica, and soon through another. None means any.
        self.task_listeners: list[Callable[[set[str] | None], None]] = []
        self._replica = secrets.randbits(62)
        self.id, self.signing_key = "", b""
        self.commits = 0

    @property
    def is_up(self) -> bool:
        stuck = self._writing_since is not None and time.monotonic() - self._writing_since > _STUCK_SECONDS
        return not (self._failing or stuck)

    @property
    def steady_seconds(self) -> float:
        """How long commits have gone through without a break. Routers need that time to show that they live."""
        now = time.monotonic()
        return now - self._steady_since if self.is_up and now - self._committed_at < _STUCK_SECONDS / 2 else 0.0

    def write(self, job: Callable[[Transaction], T], *, first: bool = False) -> asyncio.Future[T]:
        """Completes once the job's work is on disk. After UNAVAILABLE, it may or may not be."""
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        (self._first_jobs if first else self._jobs).append((job, done))
        self._has_jobs.set()
        return done

    async def read(self, job: Callable[[Connection], T]) -> T:
        def run() -> T:
            with self._engine.connect() as connection:
                return job(connection)

        try:
            return await asyncio.get_running_loop().run_in_executor(self._readers, run)
        except _OUTAGES:
            raise unavailable() from None

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            while not self.id:
                try:
                    await loop.run_in_executor(self._writer, self._migrate)
                except _OUTAGES as error:
                    log.warning("waiting for the database", extra={"cause": _cause(error)})
                    await asyncio.sleep(1)
            while await self._has_jobs.wait():
                self._has_jobs.clear()
                jobs, self._first_jobs, self._jobs = self._first_jobs + self._jobs, [], []
                await self._commit(jobs)
        finally:
            self._readers.shutdown(wait=False, cancel_futures=True)
            self._writer.submit(self._engine.dispose)
            self._writer.shutdown(wait=False)

    async def follow_replicas(self) -> None:
        after = 0
        while True:
            await asyncio.sleep(_FEED_SECONDS)
            if self.id:
                with contextlib.suppress(ReachError):
                    changed, after = await self.read(functools.partial(feed.read, reader=self._replica, after=after))
                    self._announce(changed)

    def _announce(self, changed_tasks: set[str] | None) -> None:
        if changed_tasks is None or changed_tasks:
            for listener in self.task_listeners:
                listener(changed_tasks)

    async def _commit(self, jobs: list[tuple[Callable[[Transaction], Any], asyncio.Future[Any]]]) -> None:
        self._writing_since = time.monotonic()
        try:
            work = [job for job, _ in jobs]
            transaction, outcomes = await asyncio.get_running_loop().run_in_executor(self._writer, self._run, work)
        except _OUTAGES as error:
            if not self._failing:
                log.error("the database is unavailable", extra={"cause": _cause(error)})
            # Those queued behind it fail too: none may overtake an earlier write of the same router.
            jobs, self._jobs = jobs + self._jobs, []
            self._failing, transaction, outcomes = True, None, [unavailable() for _ in jobs]
        except Exception:
            if len(jobs) > 1:
                # One bad job must not fail those that happened to share its commit.
                for job in jobs:
                    await self._commit([job])
                return
            log.exception("a write failed")
            transaction, outcomes = None, [ReachError("UNAVAILABLE", "the ledger could not store this")]
        finally:
            self._writing_since = None
        if transaction is not None:
            if left := jobs[len(outcomes) :]:
                jobs, self._jobs = jobs[: len(outcomes)], left + self._jobs
                self._has_jobs.set()
            now = time.monotonic()
            if self._failing or now - self._committed_at > _STUCK_SECONDS / 2:
                self._steady_since = now
            self._failing, self._committed_at, self.commits = False, now, self.commits + 1
            for listener in self.listeners:
                listener(transaction)
            self._announce(transaction.changed_tasks)
        for (_, done), outcome in zip(jobs, outcomes, strict=True):
            if not done.done():
                (done.set_exception if isinstance(outcome, ReachError) else done.set_result)(outcome)

    def _run(self, jobs: list[Callable[[Transaction], Any]]) -> tuple[Transaction, list[Any]]:
        with self._engine.begin() as connection:
            _lock(connection)
            transaction = Transaction(connection, time.time(), self._retention)
            outcomes: list[Any] = []
            due = time.monotonic() + _COMMIT_SECONDS
            for job in jobs:
                if outcomes and time.monotonic() > due:
                    break
                try:
                    outcomes.append(job(transaction))
                except ReachError as error:
                    outcomes.append(error)
            if transaction.changed_tasks:
                feed.add(connection, self._replica, transaction.now, transaction.changed_tasks)
        return transaction, outcomes

    def _migrate(self) -> None:
        from alembic import command, config, util  # Slow to import, and needed only once.

        with self._engine.begin() as connection:
            _lock(connection)
            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", "reach_ledger:migrations")
            try:
                command.upgrade(settings, "head")
            except util.CommandError as error:
                raise OSError(f"the database was written by a newer release: {error}") from None
            if (row := connection.execute(schema.identity.select()).first()) is None:
                values = {"id": secrets.token_hex(8), "signing_key": secrets.token_bytes(32)}
                row = connection.execute(schema.identity.insert().returning(schema.identity), values).one()
        self.id, self.signing_key = row.id, row.signing_key


def unavailable() -> ReachError:
    return ReachError("UNAVAILABLE", "the ledger cannot reach its database")


def _lock(connection: Connection) -> None:
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    else:
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITERS_LOCK})")


def _engine(location: str) -> Engine:
    if "://" in location:
        return _postgresql(location)
    path = Path(location).expanduser()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(mode=0o600)
    # hide_parameters keeps payloads out of error messages, and so out of the log.
    engine = sqlalchemy.create_engine(sqlalchemy.URL.create("sqlite", database=str(path)), hide_parameters=True)

    @sqlalchemy.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.isolation_level = None
        # A long log lets a checkpoint write each index page once for many claims.
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "cache_size=-65536", "wal_autocheckpoint=16384"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgresql(location: str) -> Engine:
    scheme, _, rest = location.partition("://")
    if scheme.partition("+")[0] not in ("postgresql", "postgres"):
        raise OSError("the database must be a file's path or a postgresql:// URL")
    arguments = {"connect_timeout": 3, "tcp_user_timeout": 5000, "keepalives_idle": 2, "keepalives_interval": 1}
    url = sqlalchemy.make_url(f"postgresql+psycopg://{rest}")
    _require_tls(url)
    try:
        engine = sqlalchemy.create_engine(url, connect_args=arguments, hide_parameters=True)
    except ImportError:
        raise OSError("PostgreSQL needs its extra. In a clone of the project: pip install '.[postgresql]'") from None

    @sqlalchemy.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # A replica that freezes inside a transaction must not keep the others from writing.
        connection.execute("SET idle_in_transaction_session_timeout = 2000")
        connection.commit()

    return engine


def _require_tls(url: sqlalchemy.URL) -> None:
    """Left to itself, libpq falls back to plaintext without a word."""

    def setting(name: str, fallback: str | None = None) -> Sequence[str]:
        return url.normalized_query.get(name) or [fallback or os.environ.get(f"PG{name.upper()}", "")]

    hosts = [host for given in (*setting("host", url.host), *setting("hostaddr")) for host in given.split(",")]
    # An empty host or a path is a Unix socket. A host in the query may come with its port.
    remote = [host for host in hosts if host[:1] not in "/" and not any(map(tls.is_loopback, (host, f"{host}:0")))]
    if remote and not (tls.default().plaintext or setting("sslmode")[-1] in ("require", "verify-ca", "verify-full")):
        raise OSError(
            f"refusing to use PostgreSQL at {remote[0]} without TLS: add sslmode=verify-full and sslrootcert=FILE "
            "to its URL, or allow unencrypted traffic with --plaintext"
        )


def _cause(error: Exception) -> str:
    return str(getattr(error, "orig", error)).splitlines()[0]
