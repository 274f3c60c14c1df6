import asyncio
import contextlib
import json
import re
import secrets
import sqlite3
import sys
import time
from pathlib import Path

import aiohttp
import pytest
import sqlalchemy
from alembic import command, config
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from agentreach.testing import Stack
from agentreach.testing.ports import free_port
from agentreach.v1.audit_pb2 import AuditQuery
from agentreach.v1.frame_pb2 import State
from agentreach.v1.ledger_pb2 import VERDICT_ANSWERED, VERDICT_FREE, VERDICT_GRANTED, Claim
from reach_ledger import audit, claims, schema, sweeper, task_rows
from reach_ledger.database import Database
from reach_ledger.task_rows import Row
from tests.agents import Agents
from tests.ledger.people import Person, bodies, linked, on_both_databases
from tests.waiting import code_of, eventually, fails

# Written by the first release, with its alarms and expiries moved to the year 2100. Never regenerate it.
FORMAT_1 = Path(__file__).with_name("format_1.sql")
FORMAT_1_TOKEN = "reach_the-admin-token-of-the-format-1-fixture"
# Written by a ledger of revision 2 at work, with tasks in each state. Never regenerate it.
FORMAT_2 = Path(__file__).with_name("format_2.sql")


def _query(stack, statement):
    url = next(each for name, each in stack.processes.items() if "ledger" in name).environment["REACH_DATABASE"]
    engine = sqlalchemy.create_engine(url.replace("://", "+psycopg://") if "://" in url else f"sqlite:///{url}")
    try:
        with engine.connect() as connection:
            return statement(connection)
    finally:
        engine.dispose()


@on_both_databases
async def test_the_migrations_build_what_the_schema_describes(stack):
    assert _query(stack, lambda sql: compare_metadata(MigrationContext.configure(sql), schema.metadata)) == []


@on_both_databases
async def test_a_tasks_key_is_kept_until_its_deadline_and_a_callers_for_a_day(stack, agents, reach, name):
    await agents.http()
    await reach.call(name, idempotency_key="k")
    await (await reach.submit(name, timeout=10 * 86400))
    found = sqlalchemy.select(schema.claims.c.expires_at).where(schema.claims.c.capability == name)

    def days():
        return sorted(
            round(((at or 0) - time.time()) / 86400) for at in _query(stack, lambda sql: list(sql.scalars(found)))
        )

    await eventually(lambda: days() == [1, 10])


async def test_a_second_ledger_on_another_file_is_kept_out_for_good(stack, agents, reach, tmp_path, name):
    agent = await agents.http()
    await reach.call(name, idempotency_key="k")
    first, ops = stack.processes["ledger"], f"127.0.0.1:{free_port()}"
    own = {"REACH_LISTEN": f"127.0.0.1:{free_port()}", "REACH_OPS": ops, "REACH_DATABASE": str(tmp_path / "other.db")}
    second = stack.process("second", [sys.executable, "-m", "reach_ledger"], **first.environment | own)
    await second.start()
    async with aiohttp.ClientSession() as session:

        async def is_shut_out():
            with contextlib.suppress(aiohttp.ClientError):
                async with session.get(f"http://{ops}/readyz") as response:
                    return response.status == 503 and "--replace-database" in await response.text()

        await eventually(is_shut_out, 60)
        await first.stop()
        await first.start()
        assert (await eventually(lambda: reach.call(name, idempotency_key="k"))).replayed
        assert await is_shut_out()
    await second.stop()
    await linked(stack)
    assert len(agent.hits) == 1


async def test_an_empty_database_takes_the_place_of_a_lost_one_only_when_told_to(tmp_path):
    async with Stack(governors=0) as stack, stack.client() as reach:
        ledger = stack.processes["ledger"]
        await ledger.stop()
        ledger.environment["REACH_DATABASE"] = str(tmp_path / "empty.db")
        await ledger.start(wait=False)
        lost = await eventually(lambda: re.search(r"--replace-database (\w+)", ledger.log.read_text()))
        await fails("UNAVAILABLE", reach.submit("anything"), "ledger")
        await ledger.stop()
        ledger.environment["REACH_REPLACE_DATABASE"] = lost[1]
        await ledger.start()
        assert (await eventually(lambda: reach.submit("anything"))).id


async def test_paging_misses_no_task_of_a_shared_commit(stack, name):
    token = await stack.create_token(name, call=["*"])
    async with stack.client(token) as reach, aiohttp.ClientSession(stack.http[0]) as http:
        tasks = await asyncio.gather(*(reach.submit(labels=[name]) for _ in range(50)))
        seen, query = [], {"limit": 7}
        while page := (
            await (await http.get("/v1/tasks", params=query, headers={"Authorization": f"Bearer {token}"})).json()
        )["tasks"]:
            seen += [task["task_id"] for task in page]
            query["before"] = repr(page[-1]["created_at"])
    assert sorted(seen) == sorted(task.id for task in tasks)


def _rows(sql, tables):
    return {each.name: sorted(sql.execute(each.select()), key=repr) for each in tables}


@pytest.fixture(params=["sqlite", "postgresql"])
async def migrated(request, postgresql, tmp_path):
    """Opens a stored format, and checks that all its rows are as they were."""
    running = []

    async def migrate(dump):
        location, old = str(tmp_path / "ledger.db"), sqlalchemy.MetaData()
        with contextlib.closing(sqlite3.connect(location)) as stored:
            stored.executescript(dump.read_text())
        with sqlalchemy.create_engine(f"sqlite:///{location}", poolclass=sqlalchemy.NullPool).connect() as sql:
            old.reflect(sql, only=lambda name, _: name in schema.metadata.tables)
            revision, before = MigrationContext.configure(sql).get_current_revision(), _rows(sql, old.sorted_tables)
        if request.param == "postgresql":
            await postgresql.execute(f"CREATE DATABASE {(name := f'stored_{secrets.token_hex(4)}')}")
            location = postgresql.url.removesuffix("postgres") + name
            url = location.replace("://", "+psycopg://")
            with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).begin() as sql:
                settings = config.Config(attributes={"connection": sql})
                settings.set_main_option("script_location", "reach_ledger:migrations")
                command.upgrade(settings, revision)
                (old := sqlalchemy.MetaData()).reflect(sql, only=list(before))
                for table in old.sorted_tables:
                    for row in before[table.name]:
                        # PostgreSQL numbers these itself, as it did when they were written.
                        numbered = {"id"} if table.name in ("claims", "audit") else ()
                        sql.execute(table.insert(), {k: v for k, v in row._asdict().items() if k not in numbered})
                before = _rows(sql, old.sorted_tables)
        database = Database(location, 60)
        running.append(asyncio.create_task(database.run()))
        await database.write(lambda _: None)
        assert await database.read(lambda sql: _rows(sql, old.sorted_tables)) == before
        assert await database.read(lambda sql: compare_metadata(MigrationContext.configure(sql), schema.metadata)) == []
        return database

    yield migrate
    for each in running:
        each.cancel()


async def test_the_first_format_gains_audit_records_which_are_kept_400_days(migrated):
    def add_and_sweep(txn):
        now = txn.now
        for days in (401, 399):
            txn.now = now - days * 86400
            audit.add(txn, None, "default", "task.cancel", f"{days} days ago", "")
        txn.now = now
        audit.remove_old(txn, 10)

    database = await migrated(FORMAT_1)
    await database.write(add_and_sweep)
    kept = await database.read(lambda sql: audit.read(sql, AuditQuery(tenant="default", limit=9, before=1e12)))
    assert [each.subject for each in kept] == ["399 days ago"]


async def test_the_second_formats_tasks_go_on(migrated):
    def lose_the_router(txn):
        stored = [Row.of(each) for each in txn.sql.execute(task_rows.ROWS).all()]
        txn.now = max(row.task.created_at for row in stored) + 10
        sweeper.sweep(txn, routers_had_time=True)
        found = (task_rows.with_reply(txn.sql, task_rows.find(txn.sql, row.task.id)) for row in stored)
        return {task_rows.payload(txn.sql, task.id): task for task in found}

    found = await (await migrated(FORMAT_2)).write(lose_the_router)
    assert {json.loads(payload): State.Name(task.state).removeprefix("STATE_") for payload, task in found.items()} == {
        "pending": "PENDING",
        "unmatched": "UNMATCHED",
        "asked": "AWAITING_APPROVAL",
        **dict.fromkeys(["processing", "retrying", True], "RETRYING"),
        **dict.fromkeys(["completed", "approved", False], "COMPLETED"),
        **dict.fromkeys(["failed", "cancelled", "rejected"], "FAILED"),
    }
    assert [each.payload for each in found[b"false"].chunks] == [b"1", b"2"]


async def test_a_former_key_finds_only_the_same_request_from_before_the_migration(migrated):
    def verdicts(txn):
        old = txn.sql.execute(schema.claims.select().where(schema.claims.c.label == "answered")).one()
        wanted = [
            Claim(key=old.key, fingerprint=old.fingerprint),
            Claim(key=b"charge", former_key=old.key, fingerprint=old.fingerprint),
            Claim(key=b"refund", former_key=old.key, fingerprint=b"new", run_id="run"),
            Claim(key=b"another", former_key=b"refund", fingerprint=b"new"),
        ]
        return [claims.claim(txn, 1, [each], may_orphan=True)[0][0] for each in wanted]

    expected = [VERDICT_ANSWERED, VERDICT_ANSWERED, VERDICT_GRANTED, VERDICT_FREE]
    assert await (await migrated(FORMAT_2)).write(verdicts) == expected


@pytest.fixture(scope="module")
async def old_stack(tmp_path_factory):
    """It starts on the stored format, and keeps ended tasks for a second."""
    directory = tmp_path_factory.mktemp("format-1")
    with contextlib.closing(sqlite3.connect(directory / "ledger.db")) as database:
        database.executescript(FORMAT_1.read_text())
    settings = {"admin_token": FORMAT_1_TOKEN, "retention_hours": 1 / 3600}
    async with Stack(directory, governors=0, settings=settings) as stack:
        yield stack


@pytest.mark.parametrize("stack", ["old"], indirect=True)
class TestOldStack:
    async def test_the_first_format_still_opens(self, stack, agents, reach, boss):
        agent = await agents.http(capability="refund")
        kept = await reach.call("refund", "called", idempotency_key="call")
        assert (kept.payload, kept.replayed) == ("called", True)
        asked, done = (reach.task(each.id) for each in (await reach.ask("ListTasks")).tasks)
        assert (await done).payload == "done"
        await boss.decide(asked)
        await eventually(lambda: agent.hits)
        assert bodies(agent) == ["asked"]

    async def test_an_ended_task_is_removed_but_not_before_its_callback(self, stack, agents, reach, receiver, name):
        await agents.http()
        receiver.script = [503]
        owed = await reach.submit(name, 1, callback=receiver.url)
        await eventually(lambda: receiver.hits)
        plain = await reach.submit(name, 2)

        async def is_gone(task):
            return await code_of(task.status()) == "NOT_FOUND"

        await eventually(lambda: is_gone(plain))
        receiver.script, receiver.hits = [200], []
        assert (await eventually(lambda: bodies(receiver)))[0]["payload"] == 1
        await eventually(lambda: is_gone(owed))
        left = sqlalchemy.select(schema.bodies).where(schema.bodies.c.task_id.in_([owed.id, plain.id]))
        assert _query(stack, lambda sql: sql.execute(left).all()) == []


async def test_with_no_ledger_deployed_the_rest_works(name):
    async with Stack(ledgers=0, governors=0) as stack, contextlib.AsyncExitStack() as exits:
        reach = await exits.enter_async_context(Person(stack.routers, stack.token))
        agent = await Agents(stack, name, exits).http()
        channels = {name: {"type": "webhook", "url": agent.url}}
        await stack.apply({"channels": channels, "capabilities": {"ask": {"human": name}, "tell": {"notify": name}}})
        needing = (reach.call(name, idempotency_key="k"), reach.submit(name), reach.call("ask"), reach.call("tell"))
        await asyncio.gather(*(fails("UNAVAILABLE", call, "none is deployed") for call in needing))
        await fails("UNAVAILABLE", reach.ask("ListTasks"), "none is deployed")
        assert (await reach.call(name, 1)).payload == 1
        assert len(agent.hits) == 1
