"""No backlog holds up other work. The tests play the router, which runs a task, refuses it or leaves it waiting."""

import asyncio
import contextlib
from time import monotonic
from unittest.mock import Mock

import pytest

from agentreach.testing import Stack
from agentreach.v1.frame_pb2 import RAN_YES
from reach_ledger import task_queues
from reach_ledger.shares import Held, Load, TaskQueue
from reach_ledger.task_queues import TaskQueues
from tests.ledger.router import Router, announced, submission
from tests.waiting import eventually

MIB = 1 << 20


@pytest.fixture(scope="module")
async def stack():
    async with Stack(routers=0, governors=0) as running:
        yield running


@pytest.fixture
async def router(stack):
    async with Router((await announced(stack))[0], capacity=256) as playing:
        yield playing


@contextlib.asynccontextmanager
async def serving(router, name, act):
    """Gives the test's tasks to `act`, and ends those that earlier tests left."""

    async def serve():
        while record := await router.work.get():
            if record.task.capability.startswith(name):
                act(record)
            else:
                router.report(record, end={"ran": RAN_YES})

    server = asyncio.create_task(serve())
    try:
        yield
    finally:
        server.cancel()


async def submit(router, submissions):
    results = await asyncio.gather(*(router.send(submission=each) for each in submissions))
    assert not any(result.HasField("error") for result in results)
    return {result.task.id for result in results}


async def settled(seen):
    """Waits until the ledger has stopped handing out tasks."""
    before = None
    while not seen or len(seen) != before:
        before = len(seen)
        await asyncio.sleep(0.6)


@pytest.mark.parametrize(
    ("callers", "capabilities", "each", "size", "running"),
    [(1, 1, 80, MIB, True), (8, 1, 1, 15 * MIB, False), (12, 1, 140, 1, True), (1, 12, 140, 1, True)],
)
async def test_a_backlog_leaves_room_for_other_tenants_capabilities_and_callers(
    router, name, callers, capabilities, each, size, running
):
    seen = set()

    def act(record):
        seen.add(record.task.id)
        if running:
            router.report(record)

    async with serving(router, name, act):
        for lane in range(callers * capabilities):
            lanes = {"capability": f"{name}-{lane % capabilities}", "source": f"hog-{lane % callers}"}
            backlog = await submit(router, (submission(**lanes, payload=bytes(size)) for _ in range(each)))
            await asyncio.sleep(0.1)
        await settled(seen)
        assert backlog - seen
        others = [{"tenant": "other"}, {"capability": f"{name}-other"}]
        others += [{"source": "other"}] if size < 15 * MIB else []
        for other in others:
            fields = {"capability": f"{name}-0", "source": "hog-0", "payload": bytes(min(size, MIB))} | other
            wanted = await submit(router, [submission(**fields)])
            await eventually(lambda wanted=wanted: wanted <= seen)


async def test_tasks_that_wait_at_a_router_do_not_hold_up_their_queue(router, name):
    seen = []
    async with serving(router, name, seen.append):
        await submit(router, (submission(name) for _ in range(100)))
        await eventually(lambda: len(seen) == 100, 10)


def test_a_refused_queue_is_served_from_both_ends_however_slow_the_host(monkeypatch):
    queues, queue, router = TaskQueues(), TaskQueue("id", "tenant", "capability", "ann"), Mock(load=Load())
    router.load.capacity, ends = 256, []
    for second in range(10):
        monkeypatch.setattr(task_queues, "monotonic", lambda second=second: second)
        queues.add([queue])
        (turn,) = queues.plan([router])
        queues.on_leased(queue, turn.most, turn.from_back)
        for _ in range(turn.most):
            queues.on_released(Held(queue, 1, from_back=turn.from_back), refused=True)
        ends.append(turn.from_back)
    assert set(ends[-4:]) == {False, True}


def refusing(router, refused, done):
    def act(record):
        if record.task.session_id == "good":
            done.add(record.task.id)
            router.report(record, end={"ran": RAN_YES})
        else:
            refused.append(record.task.id)
            router.report(record, deferral={"cause": {"code": "OVERLOADED"}, "never_ran": True})

    return act


@pytest.mark.parametrize("bad", [50, 2000])
async def test_tasks_that_their_agent_refuses_hold_up_none_of_their_callers_others(router, name, bad):
    refused, done = [], set()
    async with serving(router, name, refusing(router, refused, done)):
        router.capacity = 0
        await submit(router, (submission(name) for _ in range(bad)))
        good = await submit(router, (submission(name, task={"session_id": "good"}) for _ in range(200)))
        router.capacity = 256
        await eventually(lambda: done == good, 40)
    assert len(refused) < 500


async def test_an_agent_that_refuses_every_task_is_tried_only_now_and_then(router, name):
    refused, started = [], monotonic()
    async with serving(router, name, refusing(router, refused, set())):
        await submit(router, (submission(name) for _ in range(1000)))
        await eventually(lambda: len(refused) > 100, 40)
        await asyncio.sleep(3)
    # The queue's whole share of the router may be handed out before the first refusal is back.
    assert len(refused) < 192 + 80 + 10 * (monotonic() - started)
