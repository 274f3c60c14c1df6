"""A replica that could not read for longer than changes are kept still answers all who wait."""

import asyncio

import pytest

from reach_ledger import feed, tasks
from reach_ledger.attendance import Attendance
from reach_ledger.changes import Changes
from reach_ledger.database import Database
from tests.ledger.router import submission
from tests.waiting import eventually


@pytest.mark.parametrize("later_changes", [0, 1])
async def test_a_wait_ends_although_its_change_was_removed_unread(tmp_path, later_changes):
    writer, reader = (Database(str(tmp_path / "ledger.db"), 3600) for _ in range(2))
    changes, attendance, heard = Changes(reader), Attendance(reader), []
    running = [asyncio.create_task(each.run()) for each in (writer, reader, attendance)]
    try:
        await eventually(lambda: writer.id and reader.id)
        asking = submission("ask", attended=True, question={"expires_seconds": 60})
        task = await writer.write(lambda txn: tasks.submit(txn, asking))
        changes.add(task.id, lambda: heard.append("watch"))
        attendance.wait(1, task.id, lambda _: heard.append("attended"))
        await asyncio.sleep(0.2)
        await writer.write(lambda txn: tasks.withdraw(txn, task.id))
        for _ in range(later_changes):
            await writer.write(lambda txn: tasks.submit(txn, submission("other")))
        await writer.write(lambda txn: feed.remove_old(txn.sql, txn.now + 3600))
        running.append(asyncio.create_task(reader.follow_replicas()))
        await eventually(lambda: set(heard) == {"watch", "attended"}, 5)
    finally:
        for each in running:
            each.cancel()
