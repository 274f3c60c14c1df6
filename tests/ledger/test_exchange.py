"""The ledger as routers see it. On PostgreSQL the two routers of a test use different replicas."""

import asyncio
import json
import secrets

import pytest

from agentreach.testing import Stack
from agentreach.v1 import ledger_pb2 as wire
from agentreach.v1.envelope_pb2 import Envelope, Meta
from agentreach.v1.frame_pb2 import RAN_NO, RAN_UNKNOWN, RAN_YES
from tests.ledger.people import Person
from tests.ledger.router import Router, announced, submission
from tests.waiting import eventually, fails


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
async def stack(request, postgresql):
    replicas = {}
    if request.param == "postgresql":
        await postgresql.execute("CREATE DATABASE exchange")
        replicas = {"ledgers": 2, "settings": {"database": postgresql.url.removesuffix("postgres") + "exchange"}}
    async with Stack(routers=0, governors=0, **replicas) as running:
        yield running


@pytest.fixture(scope="module")
async def ledgers(stack):
    return await announced(stack)


@pytest.fixture
async def first(ledgers):
    async with Router(ledgers[0]) as router:
        yield router


@pytest.fixture
async def second(ledgers):
    async with Router(ledgers[-1]) as router:
        yield router


@pytest.fixture
async def admin(stack, ledgers):
    async with Person([ledgers[0].address], stack.token) as person:
        yield person


@pytest.fixture
def key():
    prefix = secrets.token_bytes(12)
    return lambda name: prefix + name.encode()


@pytest.mark.parametrize("names", ["A", "B", "AX", "BX", "XA", "XB"])
async def test_either_key_of_a_repeat_finds_a_claim_by_either_of_its_keys(first, second, key, names):
    repeat = dict(zip(("key", "other_key"), map(key, names), strict=False))
    granted, shared = first.claim(key("A"), "run", other_key=key("B")), first.claim(run_id="other run", **repeat)
    assert [(await each).verdict for each in (granted, shared)] == [wire.VERDICT_GRANTED, wire.VERDICT_BUSY]
    parked = second.claim(wait=True, **repeat)
    assert (await second.claim(fingerprint=b"other", **repeat)).verdict == wire.VERDICT_CONFLICT
    await first.send(settlement={"key": key("A"), "run_id": "run", "ran": RAN_YES, "answer": b"paid"})
    assert (await parked).answer == b"paid"
    assert (await second.claim(key("X"))).verdict == wire.VERDICT_FREE


async def test_an_orphan_is_settled_by_the_key_that_the_ledger_names(first, second, key):
    run = secrets.token_urlsafe(100)
    await first.claim(key("A"), run, other_key=key("B"))
    await first.send(settlement={"key": key("A"), "run_id": run, "ran": RAN_UNKNOWN})
    orphan = await second.claim(key("X"), other_key=key("B"))
    assert (orphan.verdict, orphan.key, orphan.run_id) == (wire.VERDICT_ORPHANED, key("A"), run)
    await second.send(settlement={"key": orphan.key, "run_id": run, "ran": RAN_NO})
    assert (await second.claim(key("B"))).verdict == wire.VERDICT_FREE


async def test_of_two_claims_that_its_keys_find_a_repeat_gets_its_own(first, key):
    await first.claim(key("A"), "one", b"another payload")
    await first.claim(key("C"), "two", other_key=key("B"))
    await first.send(settlement={"key": key("C"), "run_id": "two", "ran": RAN_YES, "answer": b"paid"})
    assert (await first.claim(key("A"), other_key=key("B"))).answer == b"paid"


def attended(name, seconds=60, **fields):
    question = wire.Question(capability=name, expires_seconds=seconds, remind_seconds=60)
    return submission(name, attended=True, question=question, **fields)


def ending(result):
    task = result.task
    assert task.HasField("end")
    return task.end.error.code, [receipt.decision for receipt in task.receipts]


@pytest.mark.parametrize(("decision", "code"), [("approve", ""), ("reject", "DENIED")])
async def test_an_attended_task_is_answered_once_it_is_decided_and_never_runs(second, admin, name, decision, code):
    second.capacity, asked = 10, attended(name)
    result, task = second.send(submission=asked), asked.record.task
    await admin.approval_of(task)
    assert not result.done()
    await fails("INVALID", admin.ask("AssignTask", id=task.id, capability=name))
    await admin.decide(task, decision)
    assert ending(await result) == (code, [decision])
    assert json.loads((await result).task.end.payload)["decided_by"] == "admin"
    assert (await second.send(submission=asked)).task == (await result).task
    await fails("INVALID", admin.ask("ReplayTask", id=task.id, force=True))
    assert second.work.empty()


async def test_an_attended_task_that_ends_undecided_has_not_run(second, admin, name):
    expired, cancelled, withdrawn = attended(name, 0.1), attended(name), attended(name)
    results = [second.send(submission=each) for each in (expired, cancelled, withdrawn)]
    approval = await admin.approval_of(withdrawn.record.task)
    await admin.ask("CancelTask", id=cancelled.record.task.id)
    for task_id in (withdrawn.record.task.id, withdrawn.record.task.id, "unknown"):
        assert not (await second.send(withdrawal=task_id)).HasField("error")
    results = await asyncio.gather(*results)
    assert list(map(ending, results)) == [("EXPIRED", ["expired"]), *[("CANCELLED", ["withdrawn"])] * 2]
    assert {result.task.end.ran for result in results} == {RAN_NO}
    await fails("EXPIRED", admin.ask("Decide", token=approval.token, decision="approve"), "withdrawn")


async def test_tasks_and_approvals_that_expire_are_counted(stack, first, name):
    first.send(submission=attended(name, 0.1, tenant=name))
    first.send(submission=submission(name, tenant=name, timeout_seconds=0.1))

    async def counted():
        replicas = [await stack.metrics(each) for each in stack.processes if each.startswith("ledger")]
        series = (
            f'reach_tasks_given_up_total{{cause="{cause}",tenant="{name}"}}' for cause in ("expired", "undecided")
        )
        return [sum(replica.get(each, 0) for replica in replicas) for each in series] == [1, 1]

    await eventually(counted)


async def test_an_attended_task_belongs_to_the_stream_that_last_submitted_it(first, second, admin, name):
    moved, left = attended(name), attended(name)
    for each in (moved, left):
        first.send(submission=each)
    await admin.approval_of(left.record.task)
    await first.close()
    result = second.send(submission=moved)
    assert ending(await admin.ask("GetTask", id=left.record.task.id, wait_seconds=15)) == ("CANCELLED", ["withdrawn"])
    await admin.decide(moved.record.task)
    assert ending(await result) == ("", ["approve"])


async def test_an_ordinary_task_never_passes_for_an_attended_one(first, admin, name):
    asked = attended(name)
    asked.record.attended = False
    await first.send(submission=asked)
    await first.send(withdrawal=asked.record.task.id)
    assert not (await admin.ask("GetTask", id=asked.record.task.id)).task.HasField("end")
    asked.record.attended = True
    assert (await first.send(submission=asked)).error.code == "KEY_CONFLICT"
    assert (await first.send(submission=submission(name, attended=True))).error.code == "INVALID"


@pytest.mark.parametrize(
    "part", [{"source": "admin"}, {"meta": {"origin": "admin"}}, {"meta": {"call_path": ["admin", "ann"]}}]
)
async def test_nobody_decides_a_request_that_they_are_part_of(first, admin, name, part):
    first.send(submission=(asked := attended(name, **part)))
    await fails("FORBIDDEN", admin.decide(asked.record.task), "someone else must decide")


async def streaming(router, name, **fields):
    """A task that has sent a progress report and two chunks."""
    router.capacity = 10
    await router.send(submission=submission(name, **fields))
    record = await router.take()
    await router.report(record, events=events(record, b"1", b"2"))
    return record


def events(record, *chunks):
    kinds = [{"progress": {"message": "starting"}}, *({"data": {"payload": chunk}} for chunk in chunks)]
    return [{"id": number, **kind} for number, kind in enumerate(kinds, record.events + 1)]


async def read(admin, record, after):
    found = (await admin.ask("ReadEvents", id=record.task.id, after=after)).events
    return [(each.id, each.data.payload or each.WhichOneof("kind")) for each in found]


@pytest.mark.parametrize("cause", ["lost", "deferred", "replayed"])
async def test_an_idempotent_task_that_has_sent_chunks_begins_again(first, second, admin, name, cause):
    before = await streaming(first, name, idempotent=True)
    first.capacity, second.capacity = 0, 10
    if cause == "lost":
        await first.close()
    elif cause == "deferred":
        await first.report(before, deferral={"cause": {"code": "UNAVAILABLE"}})
    else:
        await first.report(before, end={"error": {"code": "AGENT_ERROR"}, "streamed": True, "ran": RAN_YES})
        await admin.ask("ReplayTask", id=before.task.id)
    record = await second.take()
    assert (record.events, record.event_bytes, record.has_chunks) == (4, 0, False)
    assert (await second.report(before, events=[{"id": 5, "data": {"payload": b"late"}}])).stale
    await second.report(record, events=events(record, b"3"), end={"streamed": True, "ran": RAN_YES})
    assert await read(admin, record, 0) == await read(admin, record, 4) == [(5, "progress"), (6, b"3")]
    assert await read(admin, record, 2) == [(4, "restart"), (5, "progress"), (6, b"3")]
    assert [each.payload for each in (await admin.ask("GetTask", id=record.task.id)).task.chunks] == [b"3"]


async def test_a_callback_continues_its_tasks_chain(first, name):
    chain = {"call_path": ["front", "ann"], "origin": "bob"}
    record = await streaming(first, name, meta=chain, task={"callback": f"{name}-done"})
    await first.report(record, end={"ran": RAN_YES})
    callback = await first.take()
    assert Envelope.FromString(callback.head).meta == Meta(**chain)
    await first.report(callback, end={"ran": RAN_YES})


async def test_a_write_that_has_sent_chunks_does_not_begin_again(first, admin, name):
    record = await streaming(first, name)
    await first.report(record, deferral={"cause": {"code": "UNAVAILABLE"}})
    end = (await admin.ask("GetTask", id=record.task.id)).task.end
    assert (end.error.code, end.ran) == ("OUTCOME_UNKNOWN", RAN_UNKNOWN)


async def test_a_task_from_a_draining_router_keeps_its_place_and_may_have_run(first, second, admin, name):
    first.capacity = 1
    for _ in range(2):
        waiting = (await first.send(submission=submission(name))).task
    record = await first.take()
    first.capacity = 0
    await first.report(record, deferral={"cause": {"code": "UNAVAILABLE"}})
    second.capacity = 1
    again = await second.take()
    assert (again.task.id, again.in_doubt) == (record.task.id, True)
    await admin.ask("CancelTask", id=waiting.id)
    await admin.ask("CancelTask", id=record.task.id)
