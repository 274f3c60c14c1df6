import asyncio
import hashlib
import time

import pytest
from aiohttp import web
from standardwebhooks import Webhook

from agentreach import ApprovalPending, SyncClient
from tests.ledger.people import bodies, on_both_databases, pending, reaches
from tests.waiting import code_of, eventually, fails, gathered


@pytest.fixture
def gate(desk, policy, name):
    return lambda **rule: policy(approval={"channel": name, **rule}, fallback={"payload": "instead"})


@on_both_databases
async def test_a_call_runs_once_it_is_approved(agents, reach, boss, gate, desk, name):
    agent = await agents.http()
    await gate()
    task = await pending(reach.call(name, {"amount": 900}))
    ((headers, body, _),) = await eventually(lambda: desk.hits)
    notice = Webhook((await reach.ask("GetSigningSecret", channel=name)).secret).verify(body, dict(headers))
    await fails("FORBIDDEN", boss.ask("GetSigningSecret", channel=name))
    assert (notice["payload"], notice["task_id"], agent.hits) == ({"amount": 900}, task.id, [])
    assert notice["link"].endswith(f"/approve/{notice['token']}")
    await boss.decide(task, comment="fine\0")
    assert (await task).payload == {"amount": 900}
    assert [hashlib.sha256(hit.body).hexdigest() for hit in agent.hits] == [notice["payload_sha256"]]
    receipt = (await boss.ask("ListApprovals", closed=True, limit=1)).approvals[0].receipt
    assert (receipt.decided_by, receipt.comment) == (f"boss-{name}", "fine\0")
    assert receipt.decided_at >= notice["created_at"]
    await pending(reach.call(name, {"amount": 900}))


async def test_approval_is_skipped_only_when_the_rule_is_exactly_false(agents, reach, gate, name):
    agent = await agents.http()
    await gate(when="amount > `500`")
    await reach.call(name, {"amount": 500})
    deep = b"[" * 199 + b"]" * 199
    for body in (b'{"amount": 501}', b"{}", b'{"amount": "1"}', b'{"amount": 900, "amount": 1}', b"\xff", b"", deep):
        await pending(reach.call(name, body, content_type="application/json"))
    await pending(reach.call(name, b'{"amount": 1}'))
    await fails("TOO_LARGE", reach.call(name, bytes((1 << 20) + 1)))
    assert len(agent.hits) == 1


async def test_no_way_in_bypasses_the_gate(stack, agents, reach, boss, http, desk, name):
    wording = "Refunds a customer's payment for a returned parcel"
    agent = await agents.http(agent=f"{name}-agent", labels=[name, "money"], description=wording, idempotent=True)
    gated = {"approval": {"channel": name}, "aliases": [f"{name}-alias"]}
    await stack.apply({"capabilities": {name: gated, f"{name}-forward": {"forward_to": name}}})
    ways = [{"capability": each} for each in (name, f"{name}-alias", f"{name}-forward")]
    ways += [{"agent": f"{name}-agent"}, {"labels": [name]}, {"labels": [name, "money"]}, {"description": wording}]
    for way in ways:
        await pending(reach.call(**way))
        await pending(gathered(reach.stream(**way, idempotency_key="k")))
        await reaches(await reach.submit(**way), "AWAITING_APPROVAL")
        assert (await http.post("/v1/send", json=way)).status == 202
    for accept in ("application/json", "text/event-stream"):
        response = await http.post(f"/v1/call/{name}", json={}, headers={"Accept": accept})
        assert (response.status, (await response.json())["state"]) == (202, "AWAITING_APPROVAL")
    assigned = await reach.submit(labels=[f"{name}-unknown"])
    await boss.ask("AssignTask", id=assigned.id, capability=f"{name}-alias")
    await reaches(assigned, "AWAITING_APPROVAL")
    await agents.http(capability=f"{name}-open")
    await reach.submit(f"{name}-open", callback=name)
    await eventually(lambda: any("receipts" in (each.get("payload") or ()) for each in bodies(desk)))
    assert not agent.hits


async def test_each_rule_on_a_forward_needs_its_own_approval(stack, agents, reach, boss, desk, name):
    agent, rule = await agents.http(), {"approval": {"channel": name}}
    await stack.apply({"capabilities": {name: rule, f"{name}-front": {"forward_to": name, **rule}}})
    task = await pending(reach.call(f"{name}-front", 1))
    await boss.decide(task)
    assert ((await boss.approval_of(task)).capability, agent.hits) == (name, [])
    await boss.decide(task)
    assert (await task).payload == 1


async def test_a_rule_added_after_the_submission_applies(agents, reach, boss, policy, gate, name):
    await policy(description="Nobody offers it yet")
    task = await reach.submit(name, 1)
    await gate()
    agent = await agents.http()
    await reaches(task, "AWAITING_APPROVAL")
    assert not agent.hits
    await boss.decide(task)
    assert (await task).payload == 1


@on_both_databases
async def test_of_ten_decisions_at_once_one_counts(agents, reach, boss, gate, name):
    agent = await agents.http()
    await gate()
    task = await pending(reach.call(name, 1))
    token = (await boss.approval_of(task)).token
    codes = await asyncio.gather(*(code_of(boss.ask("Decide", token=token, decision="approve")) for _ in range(10)))
    assert sorted(codes) == ["EXPIRED"] * 9 + ["OK"]
    await task
    assert len(agent.hits) == 1


async def test_only_another_approver_of_the_tenant_decides(agents, boss, person, http, gate, name):
    agent = await agents.http()
    await gate()
    task = await pending(boss.call(name, 1))
    token = (await boss.approval_of(task)).token
    twin, abroad = await person("boss", roles=["admin"]), await person("bob", tenant="abroad", roles=["admin"])
    for who, code in (
        (boss, "FORBIDDEN"),
        (twin, "FORBIDDEN"),
        (await person("ann"), "FORBIDDEN"),
        (abroad, "NOT_FOUND"),
    ):
        await fails(code, who.ask("Decide", token=token, decision="approve"))
    assert not (await abroad.ask("ListApprovals")).approvals
    assert (await (await http.get(f"/v1/approvals/{token}")).json())["receipt"] is None
    assert (await http.post(f"/v1/approvals/{token}", json={"decision": "maybe"})).status == 400
    receipt = await (await http.post(f"/v1/approvals/{token}", json={"decision": "reject", "comment": "no"})).json()
    assert (await fails("DENIED", task)).payload == receipt
    await boss.ask("ReplayTask", id=task.id)
    assert (await boss.approval_of(task)).token != token
    assert not agent.hits


async def test_a_keyed_request_is_asked_about_once(agents, reach, boss, gate, name):
    agent = await agents.http()
    await gate()
    first, second = [await pending(reach.call(name, 1, idempotency_key="k")) for _ in range(2)]
    await fails("KEY_CONFLICT", reach.call(name, 2, idempotency_key="k"))
    await boss.decide(first)
    await second
    assert (await reach.call(name, 1, idempotency_key="k")).replayed
    assert len(agent.hits) == 1


async def test_cancelling_withdraws_the_question(agents, reach, boss, http, gate, name):
    await agents.http()
    await gate()
    task = await pending(reach.call(name))
    token = (await boss.approval_of(task)).token
    assert (await (await http.delete(f"/v1/tasks/{task.id}")).json())["error"]["code"] == "CANCELLED"
    await fails("EXPIRED", boss.ask("Decide", token=token, decision="approve"), "withdrawn")


@on_both_databases
async def test_reminders_follow_and_expiry_means_no(agents, reach, boss, gate, desk, name):
    agent = await agents.http()
    await gate(expires=2, remind=0.3)
    await fails("EXPIRED", await pending(reach.call(name)), "means no")
    assert {each["type"] for each in bodies(desk)} == {"approval.requested", "approval.reminder"}
    await fails("EXPIRED", boss.ask("Decide", token=bodies(desk)[0]["token"], decision="approve"))
    assert not agent.hits


async def test_the_deadline_starts_at_approval(agents, reach, boss, gate, name):
    await agents.http()
    await gate()
    task = await pending(reach.call(name, 1, timeout=1.5))
    await asyncio.sleep(2)
    receipt = await boss.decide(task)
    assert 1 < (await task.status())["expires_at"] - receipt.decided_at < 1.501
    assert (await task).payload == 1


async def test_a_person_as_the_agent_replies_with_the_receipt(stack, reach, boss, policy, desk, name):
    await policy(human=name)

    def blocking():
        with SyncClient(stack.routers, token=stack.token) as client:
            with pytest.raises(ApprovalPending) as caught:
                client.call(name, {"order": 7})
            return caught.value.task.result()

    waiting = asyncio.ensure_future(asyncio.to_thread(blocking))
    (question,) = await eventually(lambda: bodies(desk))
    await boss.ask("Decide", token=question["token"], decision="reject", comment="too late")
    receipt = (await waiting).payload
    assert (receipt["decision"], receipt["comment"], receipt["decided_by"]) == ("reject", "too late", f"boss-{name}")
    await boss.decide(await reach.submit(name, callback=desk.url))
    (callback,) = await eventually(lambda: [each for each in bodies(desk) if "state" in each])
    assert callback["payload"]["decision"] == "approve"


@on_both_databases
async def test_a_notice_goes_one_way(reach, policy, desk, name):
    await policy(notify=name)
    for _ in range(2):
        assert (await reach.call(name, {"text": "disk full"}, idempotency_key="k")).payload["queued"]
    await fails("KEY_CONFLICT", reach.call(name, {"text": "fire"}, idempotency_key="k"))
    await fails("TOO_LARGE", reach.call(name, "x" * 70_000))
    await (await reach.submit(name, "by task"))
    await eventually(lambda: len(desk.hits) >= 2)
    assert sorted(each["text"] for each in bodies(desk)) == ["by task", "disk full"]


async def test_a_robots_url_and_secret_come_from_files(stack, reach, receiver, name):
    def answer(code):
        async def step(request):
            queries.append(request.query)
            return web.json_response({"errcode": code})

        return step

    queries, receiver.script = [], [answer(310000), answer(0)]
    (folder := stack.directory / "secrets" / "default").mkdir(parents=True, exist_ok=True)
    (folder / "robot-url").write_text(f"{receiver.url}/send?access_token=hidden\n")
    (folder / "robot-secret").write_text("SECret")
    channel = {"type": "dingtalk", "url_ref": "robot-url", "secret_ref": "robot-secret"}
    await stack.apply({"channels": {name: channel}, "capabilities": {name: {"notify": name}}})
    await reach.call(name, "@all look")
    await eventually(lambda: len(queries) == 2)
    assert queries[1]["access_token"] == "hidden"
    assert queries[1]["sign"]
    assert int(queries[1]["timestamp"]) <= time.time() * 1000
    assert "＠all look" in bodies(receiver)[1]["text"]["content"]
    assert "hidden" not in stack.processes["ledger"].log.read_text()
