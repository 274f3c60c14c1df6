"""However many tasks a client waits for, it holds one request open."""

import asyncio

import pytest

from agentreach import ReachError
from agentreach.testing import Stack
from tests.ledger.people import killed, on_both_databases
from tests.waiting import eventually, fails, gathered


async def test_a_client_awaits_and_reads_more_tasks_than_it_may_have_requests_open():
    release = asyncio.Event()

    async def twice(payload):
        await release.wait()
        yield payload
        yield payload

    async with Stack(governors=0, settings={"max_connections": 16}) as stack, stack.client() as reach:
        agent = stack.agent("twice")
        agent.capability("twice")(twice)
        async with agent:
            await stack.synced()
            tasks = await asyncio.gather(*(reach.submit("twice", number) for number in range(1200)))
            replies = asyncio.gather(*tasks)
            streams = asyncio.gather(*(gathered(task.stream()) for task in tasks))
            assert len(await asyncio.gather(*(task.status() for task in tasks[:4]))) == 4
            release.set()
            expected = [[number, number] for number in range(1200)]
            assert [reply.payload for reply in await replies] == await streams == expected


@on_both_databases
async def test_waits_come_and_go_without_disturbing_the_others(agents, reach, person, name):
    agent = await agents.sdk("hold")
    await agents.sdk(capability=f"{name}-quick")
    held = await reach.submit(name, "held")
    patient, hasty = asyncio.ensure_future(held), asyncio.ensure_future(held)
    await eventually(lambda: agent.hits)
    hasty.cancel()
    assert (await (await reach.submit(f"{name}-quick", 1))).payload == 1
    await fails("NOT_FOUND", reach.task("nothing\0" * 100))
    await fails("NOT_FOUND", (await person("stranger")).task(held.id))
    assert not patient.done()
    agent.release.set()
    assert (await patient).payload == "held"


async def test_replies_that_no_one_message_could_hold_all_arrive(agents, reach, name):
    async def large(payload):
        return bytes([payload]) * (9 << 20)

    await agents.serve(large)
    tasks = [await reach.submit(name, number) for number in range(8)]
    for task in tasks:
        await task
    assert [reply.payload[-1] for reply in await asyncio.gather(*tasks)] == list(range(8))


async def test_waits_outlast_the_ledger(stack, agents, reach, name):
    agent = await agents.sdk("hold")
    replies = asyncio.gather(*[await reach.submit(name, number) for number in range(5)])
    await eventually(lambda: len(agent.hits) == 5)
    async with killed(stack, "ledger"):
        agent.release.set()
    assert [reply.payload for reply in await replies] == list(range(5))


async def test_closing_the_client_or_revoking_its_token_ends_every_wait(stack, person, name):
    ann, bob = await person("ann"), await person("bob")
    waits = [asyncio.ensure_future(await who.submit(labels=[name])) for who in (ann, ann, bob, bob)]
    await fails("NOT_FOUND", ann.task("nothing"))
    await ann.close()
    (token,) = (each for each in stack.control.tokens() if each.principal.name == f"bob-{name}")
    await asyncio.to_thread(stack.control.revoke_token, token.id)
    codes = [error.code for error in await asyncio.gather(*waits, return_exceptions=True)]
    assert codes == ["CANCELLED", "CANCELLED", "UNAUTHENTICATED", "UNAUTHENTICATED"]


async def test_a_watch_is_its_tokens_own_and_ends_when_an_answer_was_lost(reach, person, name):
    watch_id = (await reach.ask("WatchTasks", poll=1)).watch_id
    stranger = await person("stranger")
    await fails("UNAVAILABLE", stranger.ask("WatchTasks", watch_id=watch_id, poll=2))
    await reach.ask("WatchTasks", watch_id=watch_id, poll=2)
    for poll in (2, 3):
        with pytest.raises(ReachError, match="open a new one"):
            await reach.ask("WatchTasks", watch_id=watch_id, poll=poll)
