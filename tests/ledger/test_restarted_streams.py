"""When a task begins again, its reader gets each chunk once, or is told."""

import asyncio
import json

import pytest

from agentreach import Restart, TaskRestarted
from tests.cli.conftest import Command
from tests.ledger.people import killed
from tests.waiting import eventually, gathered


class Teller:
    """Its first run sends "a" and "b", and then stalls. Its second sends the chunks in the payload."""

    def __init__(self):
        self._runs = 0

    async def tell(self, chunks, ctx):
        self._runs += 1
        for chunk in "ab" if self._runs == 1 else chunks:
            yield chunk
        if self._runs == 1:
            await asyncio.Event().wait()

    async def interrupt(self, reach, task):
        await task.cancel()
        await reach.ask("ReplayTask", id=task.id)


@pytest.fixture
async def teller(agents, policy):
    await policy(idempotent=True)
    await agents.serve((teller := Teller()).tell)
    return teller


async def begun(reach, name, second_run, how="stream"):
    """A task, and a reader that has had the first run's chunks."""
    task = await reach.submit(name, second_run)
    reader = getattr(task, how)()
    assert [await anext(reader), await anext(reader)] == ["a", "b"]
    return task, reader


@pytest.mark.parametrize("second_run", ["abcd", "ab"])
async def test_chunks_that_the_new_run_repeats_are_skipped(reach, teller, name, second_run):
    task, reader = await begun(reach, name, second_run)
    await teller.interrupt(reach, task)
    assert ["a", "b", *await gathered(reader)] == (await task).payload == list(second_run)


@pytest.mark.parametrize("second_run", ["axcd", "xbcd", "a", ""])
async def test_other_chunks_raise_and_the_reader_goes_on_with_the_new_run(reach, teller, name, second_run):
    task, reader = await begun(reach, name, second_run)
    await teller.interrupt(reach, task)
    with pytest.raises(TaskRestarted, match="began again"):
        await anext(reader)
    assert await gathered(task.stream()) == list(second_run)


async def test_only_the_task_object_that_read_the_chunks_can_skip_them(reach, teller, name):
    task, reader = await begun(reach, name, "abc")
    await reader.aclose()
    await teller.interrupt(reach, task)
    with pytest.raises(TaskRestarted):
        await gathered(reach.task(task.id).stream(after=task.last_event_id))
    assert await gathered(task.stream()) == ["c"]
    assert await gathered(reach.task(task.id).events()) == ["a", "b", "c"]


async def test_events_and_server_sent_events_show_the_restart(reach, http, teller, name):
    task, reader = await begun(reach, name, "ab", "events")
    last = str(task.last_event_id)
    await teller.interrupt(reach, task)
    assert await gathered(reader) == [Restart("it was replayed"), "a", "b"]
    text = await (await http.get(f"/v1/tasks/{task.id}/events", headers={"Last-Event-ID": last})).text()
    assert text.startswith('id: 3\nevent: restart\ndata: {"reason":"it was replayed"}\n\nid: 4\nevent: chunk\n')


async def test_a_reader_outlasts_the_router_that_ran_the_task(stack, reach, teller, name):
    task, reader = await begun(reach, name, "abcd")
    rest = asyncio.ensure_future(gathered(reader))
    async with killed(stack, "router"):
        pass
    assert await rest == ["c", "d"]
    assert (await task).payload == list("abcd")


async def test_the_command_says_that_the_task_began_again(stack, reach, teller, name):
    task = await reach.submit(name, "x")
    command = Command(REACH_CONTEXT=str(stack.context))
    process = await command.start("tasks", "wait", task.id, "--follow", "--json")
    try:
        assert [json.loads(await process.stdout.readline()) for _ in "ab"] == [{"chunk": "a"}, {"chunk": "b"}]
        async with killed(stack, "router"):
            pass
        await eventually(lambda: process.returncode is not None, 60)
    finally:
        if process.returncode is None:
            process.kill()
    printed, notes = await process.communicate()
    assert [json.loads(line) for line in printed.splitlines()][:2] == [{"restart": True}, {"chunk": "x"}]
    assert b"the task began again" in notes
