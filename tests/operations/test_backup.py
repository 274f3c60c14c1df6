"""The operations page's own commands back up a running system, and bring it back after its loss."""

import asyncio
import contextlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from agentreach.testing import Stack, programs
from reach_common.store import keys
from reach_common.store.etcd import Etcd
from reach_ledger import migrations
from tests.agents import HttpAgent
from tests.ledger.people import Person, pending
from tests.postgresql import PostgreSQL
from tests.waiting import eventually, fails, metric_reaches

PAGE = (Path(__file__).parents[2] / "docs/operations.md").read_text()


def commands(heading, program, folder):
    """The section's backup and restore, each to be called with the variables that it needs."""

    def runner(script):
        async def run(**variables):
            environment = os.environ | variables | {"PATH": f"{program.parent}:{os.environ['PATH']}"}
            options = {"cwd": folder, "env": environment, "capture_output": True, "text": True}
            done = await asyncio.to_thread(subprocess.run, ["sh", "-euc", script], **options)
            assert done.returncode == 0, done.stderr

        return run

    section = PAGE.partition(f"### {heading}\n")[2].partition("\n#")[0]
    return map(runner, re.findall(r"```sh\n(.*?)```", section, re.S))


async def test_etcd_comes_back_with_its_tokens_and_policy(tmp_path):
    back_up, restore = commands("etcd", await programs.find("etcdctl", "etcd"), tmp_path)
    async with Stack(etcd_nodes=3, ledgers=0) as stack, HttpAgent() as erp:
        members = [process for name, process in stack.processes.items() if name.startswith("etcd")]
        kept = await stack.create_token("kept", call=["order"])
        await stack.apply({"systems": [{"name": "order", "endpoint": erp.url}]})
        await back_up(ETCDCTL_ENDPOINTS=members[0].address)
        later = await stack.create_token("later", call=["order"])

        await asyncio.gather(*(process.kill() for process in stack.processes.values()))
        for member in members:
            flags = dict(flag.removeprefix("--").split("=", 1) for flag in member.command[1:])
            shutil.rmtree(flags["data-dir"])
            await restore(
                DATA_DIR=flags["data-dir"],
                NAME=flags["name"],
                INITIAL_CLUSTER=flags["initial-cluster"],
                PEER_URL=flags["initial-advertise-peer-urls"],
            )
        await asyncio.gather(*(process.start() for process in stack.processes.values()))

        async with stack.client(kept) as old, stack.client(later) as new:
            assert (await old.call("order", 1)).payload == 1
            await fails("UNAUTHENTICATED", new.call("order"))
        await metric_reaches(stack, "reach_governor_linked", 1)


async def comes_back(database, back_up, lose, restore):
    async with (
        Stack(settings={"database": database}) as stack,
        HttpAgent() as erp,
        HttpAgent() as desk,
        Person(stack.routers, await stack.create_token("mei", call=["*"], roles=["approver"])) as approver,
        stack.client() as reach,
    ):
        system = {"name": "erp", "endpoint": erp.url, "capabilities": [{"id": "order"}, {"id": "refund"}]}
        channels, gate = {"desk": {"type": "webhook", "url": desk.url}}, {"approval": {"channel": "desk"}}
        await stack.apply({"systems": [system], "channels": channels, "capabilities": {"refund": gate}})
        await reach.call("order", 1, idempotency_key="first")
        await (done := await reach.submit("order", 2))
        refund = await pending(reach.call("refund", 3))
        await back_up(REACH_DATABASE=database)
        await (later := await reach.submit("order", 4))

        await stack.processes["ledger"].kill()
        await lose()
        await restore(REACH_DATABASE=database)
        await stack.processes["ledger"].start()

        assert (await eventually(lambda: reach.call("order", 1, idempotency_key="first"))).replayed
        assert (await done).payload == 2
        await fails("NOT_FOUND", later.result())
        await approver.decide(refund)
        assert (await refund).payload == 3
        assert [hit.body for hit in erp.hits] == [b"1", b"2", b"4", b"3"]


async def test_a_ledger_on_sqlite_comes_back_with_its_keys_tasks_and_approvals(tmp_path):
    back_up, restore = commands("A ledger on SQLite", await programs.find("sqlite3", "sqlite"), tmp_path)
    database = tmp_path / "ledger.db"
    # Its write-ahead log stays behind, and must not be applied to the backup.
    await comes_back(str(database), back_up, lambda: asyncio.to_thread(database.unlink), restore)
    assert (tmp_path / "ledger.backup").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("loss", ["DELETE FROM tasks", "DROP SCHEMA public CASCADE; CREATE SCHEMA public"])
async def test_a_ledger_on_postgresql_does_too(tmp_path, loss):
    async with PostgreSQL() as server:
        program = (await server.execute("SELECT setting FROM pg_config WHERE name = 'BINDIR'"))[0][0]
        back_up, restore = commands("A ledger on PostgreSQL", Path(program, "pg_dump"), tmp_path)
        await comes_back(server.url, back_up, lambda: server.execute(loss), restore)


async def test_writes_that_were_waiting_in_a_backup_do_not_run_a_second_time(tmp_path):
    back_up, restore = commands("A ledger on SQLite", await programs.find("sqlite3", "sqlite"), tmp_path)
    database = str(tmp_path / "ledger.db")
    async with (
        Stack(governors=0, settings={"database": database}) as stack,
        HttpAgent() as erp,
        Person(stack.routers, await stack.create_token("mei", roles=["approver"])) as approver,
        Person(stack.routers, stack.token) as reach,
        contextlib.AsyncExitStack() as exits,
    ):
        ledger, store = stack.processes["ledger"], Etcd([stack.etcd])
        exits.push_async_callback(store.close)
        policy = {"order": {"description": "Orders"}, "look": {"idempotent": True}, "refund": {"approval": {}}}
        policy["book"] = {"description": "Takes callbacks"}
        system = {"name": "erp", "endpoint": erp.url, "capabilities": [{"id": "refund"}]}
        await stack.apply({"systems": [system], "capabilities": policy})
        order, look = await reach.submit("order", 1, callback="book"), await reach.submit("look", 2, callback="book")
        refund = await pending(reach.call("refund", 3))
        await ledger.stop()
        await ledger.start()
        await back_up(REACH_DATABASE=database)
        await stack.apply(
            {"systems": [system | {"capabilities": [{"id": each} for each in policy]}], "capabilities": policy}
        )
        await eventually(lambda: approver.decide(refund))
        assert [(await task).payload for task in (order, look, refund)] == [1, 2, 3]
        await eventually(lambda: len(erp.hits) == 5)

        async def has_marked_the_approval():
            return any(key.endswith("approved") for key in (await store.load(keys.LEDGER_MARKS))[0])

        await eventually(has_marked_the_approval)
        await ledger.kill()
        await restore(REACH_DATABASE=database)
        await ledger.start()
        assert (await eventually(look.result)).payload == 2
        for task in (order, refund):
            await fails("OUTCOME_UNKNOWN", task, "restored from a backup")
        callbacks = [each for each in (await reach.ask("ListTasks")).tasks if each.capability == "book"]
        for callback in callbacks:
            await fails("OUTCOME_UNKNOWN", reach.task(callback.id), "restored from a backup")
        assert (len(callbacks), [hit.body for hit in erp.hits[5:]]) == (2, [b"2"])
        await fails("INVALID", reach.ask("ReplayTask", id=order.id), "force")
        await reach.ask("ReplayTask", id=order.id, force=True)
        assert (await order).payload == 1
        await eventually(lambda: len(erp.hits) == 8)


def test_the_page_gives_the_ledgers_newest_revision():
    revisions = list(Path(*migrations.__path__).glob("versions/*.py"))
    assert f"Alembic revision {len(revisions)}." in PAGE
