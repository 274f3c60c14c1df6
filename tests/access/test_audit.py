"""Each change leaves one record, and what changes nothing leaves none."""

import pytest

from agentreach.v1.audit_pb2 import AuditQuery
from reach_common.store import audit
from reach_common.store.etcd import Etcd
from tests.agents import HttpAgent
from tests.ledger.people import Person, pending, reaches
from tests.waiting import eventually, fails


@pytest.fixture
async def boss(control, name):
    """The admin token of a tenant that is this test's own."""
    return await control().create_token("boss", tenant=name, call=["*"], offer=["*"], roles=["admin"])


def told(records):
    return [(each.actor, each.action, each.subject) for each in reversed(records)]


async def test_tokens_policy_and_rollouts(control, boss, name):
    admin = control(boss.token)
    made = await admin.create_token("clerk", call=["stock-*"])
    rotated = await admin.rotate_token(made.id)
    await admin.revoke_token(made.id)
    document = {
        "capabilities": {"stock": {"split": [{"version": "v1", "weight": 1}]}},
        "channels": {"desk": {"type": "webhook", "url": "http://127.0.0.1:1/hush"}},
    }
    await admin.apply(document, dry_run=True)
    await admin.apply(document)
    await admin.apply(document)
    await fails("INVALID", admin.apply({"capabilities": {"stock": {"timeout": "never"}}}))
    await fails("NOT_FOUND", admin.revoke_token(made.id))
    await admin.start_rollout("stock", "v2")
    await admin.end_rollout("stock")
    await admin.end_rollout("stock", clear=True)
    await admin.delete_policy(["desk"])
    await admin.undo_policy()

    records = await admin.audit()
    assert told(records) == [
        ("default/admin", "token.create", boss.id),
        *(("boss", f"token.{verb}", made.id) for verb in ("create", "rotate", "revoke")),
        ("boss", "policy.apply", "revision 1"),
        *(("boss", f"rollout.{verb}", "stock") for verb in ("start", "abort", "clear")),
        ("boss", "policy.delete", "revision 2"),
        ("boss", "policy.undo", "revision 3"),
    ]
    assert {(each.tenant, each.token_id) for each in records[:-1]} == {(name, boss.id)}
    assert "call stock-*" in records[-2].detail and "added channels.desk" in records[-5].detail
    assert not any(secret in repr(records) for secret in (boss.token, made.token, rotated.token, "hush"))
    assert await admin.audit(limit=2, before=records[2].at) == records[3:5]
    assert await control().audit(tenant=name) == records
    await fails("FORBIDDEN", admin.audit(tenant="default"))


async def test_a_governors_step_and_a_settlement(control, boss):
    admin = control(boss.token)
    await admin.apply({"capabilities": {"stock": {"split": [{"version": "v1", "weight": 1}]}}})
    await admin.start_rollout("stock", "v2", steps=[100], step_calls=0, step_seconds=0)

    async def has_moved():
        return told(await admin.audit())[-1] == ("", "rollout.move", "stock")

    await eventually(has_moved)
    await control().settle(keep_running=False)
    assert told(await control().audit(limit=1)) == [("admin", "etcd.settle", "stored")]


async def test_a_record_is_committed_with_its_change(stack, boss, name):
    store = Etcd([stack.etcd])
    entries, _ = await store.load("/reach/")
    await store.close()
    token, record = (
        next(entry for key, entry in entries.items() if place in key and boss.id.encode() in entry.value)
        for place in ("/tokens/", f"/audit/{name}/")
    )
    assert token.revision == record.revision


async def test_the_oldest_records_in_etcd_give_way(stack, name, monkeypatch):
    monkeypatch.setattr(audit, "KEPT_IN_ETCD", 3)
    store = Etcd([stack.etcd])
    for number in range(5):
        await store.commit(*await audit.appending(store, audit.record(None, name, "test", str(number), "x" * 9999)))
    kept = await audit.read(store, AuditQuery(tenant=name, limit=9, before=1e12))
    await store.close()
    assert [(each.subject, len(each.detail)) for each in kept] == [("4", 1000), ("3", 1000), ("2", 1000)]


async def test_approvals_tasks_and_keys(stack, control, boss, name):
    admin = control(boss.token)
    clerk_token = (await admin.create_token("clerk", call=["*"])).token
    async with (
        HttpAgent() as desk,
        HttpAgent("lose") as flaky,
        Person(stack.routers, boss.token) as chief,
        Person(stack.routers, clerk_token) as clerk,
    ):
        await admin.apply(
            {
                "channels": {"desk": {"type": "webhook", "url": desk.url}},
                "capabilities": {"ask": {"human": "desk"}, "soon": {"approval": {"channel": "desk", "expires": 0.1}}},
                "systems": [{"name": "erp", "endpoint": flaky.url, "capabilities": [{"id": "pay"}, {"id": "soon"}]}],
            }
        )
        await stack.synced()
        asked = await pending(clerk.call("ask", "hush"))
        link = (await chief.approval_of(asked)).token
        for _ in range(2):
            await chief.ask("Decide", token=link, decision="approve", request_id="once")
        await fails("EXPIRED", chief.ask("Decide", token=link, decision="reject"))
        await reaches(late := await pending(clerk.call("soon")), "FAILED")
        lost = await clerk.submit(labels=["nothing"])
        await chief.ask("CancelTask", id=lost.id)
        await chief.ask("ReplayTask", id=lost.id)
        await chief.ask("AssignTask", id=lost.id, capability="nowhere")
        await fails("OUTCOME_UNKNOWN", clerk.call("pay", idempotency_key="k"))
        (key,) = await eventually(lambda: chief.unknown_keys("pay"))
        await chief.ask("SettleKey", id=key.id, ran=False)
        records = (await chief.ask("ListTaskAudit")).records
        await fails("FORBIDDEN", chief.ask("ListTaskAudit", query={"tenant": "default"}))
    assert told(records) == [
        ("", "approval.open", asked.id),
        ("boss", "approval.approve", asked.id),
        ("", "approval.open", late.id),
        ("", "approval.expired", late.id),
        *(("boss", f"task.{verb}", lost.id) for verb in ("cancel", "replay", "assign")),
        ("boss", "key.settle", key.id),
    ]
    assert link not in repr(records) and "hush" not in repr(records)
