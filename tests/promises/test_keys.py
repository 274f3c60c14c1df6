"""An idempotency key belongs to what the caller named, whatever policy does with the call, now or later."""

import asyncio

import pytest

from tests.promises.observing import approvals
from tests.waiting import code_of, eventually, fails

KEY = {"idempotency_key": "order-7"}
ORDER = {"order": 7}


async def called(reach, *arguments, **options):
    return await reach.call(*arguments, **options)


async def submitted(reach, *arguments, **options):
    return await (await reach.submit(*arguments, **options))


@pytest.mark.parametrize("send", [called, submitted])
async def test_two_forwards_to_one_capability_each_run_once(start, reach, rules, name, send):
    payments, kinds = await start(), ("charge", "refund")
    await rules({f"{name}-{kind}": {"forward_to": name, "map_request": f"{{{kind}: order}}"} for kind in kinds})
    for kind in kinds * 2:
        assert (await send(reach, f"{name}-{kind}", ORDER, **KEY)).payload == {kind: 7}
    assert len(payments.hits) == 2


async def test_the_agent_sees_another_key_for_each_name(agents, reach, rules, name):
    payments = await agents.http()
    await rules({f"{name}-front": {"forward_to": name}})
    for capability in (name, f"{name}-front"):
        assert not (await reach.call(capability, ORDER, **KEY)).replayed
    assert len({hit.headers["Idempotency-Key"] for hit in payments.hits}) == 2


@pytest.mark.parametrize(
    ("before", "after"), [(None, "a"), ("a", "b"), ("a", None)], ids=["added", "changed", "removed"]
)
async def test_a_repeat_gets_its_answer_whatever_became_of_a_forward(agents, reach, policy, name, before, after):
    servers = [await agents.http(capability=each) for each in (name, f"{name}-a", f"{name}-b")]
    await policy(forward_to=before and f"{name}-{before}")
    await reach.call(name, ORDER, **KEY)
    await policy(forward_to=after and f"{name}-{after}")
    repeat = await reach.call(name, ORDER, **KEY)
    assert (repeat.payload, repeat.replayed) == (ORDER, True)
    await fails("KEY_CONFLICT", reach.call(name, {"order": 8}, **KEY))
    assert sum(len(each.hits) for each in servers) == 1


async def test_a_repeat_gets_its_answer_after_the_name_became_an_alias(agents, reach, rules, name):
    old, new = await agents.http(), await agents.http(capability=f"{name}-new")
    await reach.call(name, ORDER, **KEY)
    await rules({f"{name}-new": {"aliases": [name]}})
    assert (await reach.call(name, ORDER, **KEY)).replayed
    assert (len(old.hits), len(new.hits)) == (1, 0)


async def test_a_repeat_gets_its_answer_after_its_alias_moved(agents, reach, rules, name):
    first, second = await agents.http(capability=f"{name}-a"), await agents.http(capability=f"{name}-b")
    await rules({f"{name}-a": {"aliases": [name]}})
    await reach.call(name, ORDER, **KEY)
    await rules({f"{name}-a": {}, f"{name}-b": {"aliases": [name]}})
    assert (await reach.call(name, ORDER, **KEY)).replayed
    assert (len(first.hits), len(second.hits)) == (1, 0)


async def test_an_id_and_its_aliases_share_a_key(agents, reach, policy, name):
    agent, names = await agents.http(), [name, f"{name}-a", f"{name}-b"]
    await policy(aliases=names[1:])
    for first in names:
        await reach.call(first, ORDER, idempotency_key=first)
        for repeat in names:
            assert (await reach.call(repeat, ORDER, idempotency_key=first)).replayed
    assert len(agent.hits) == 3


async def test_a_repeat_gets_its_answer_when_its_labels_match_another_capability(agents, reach, name):
    superset = await agents.http(labels=[name, f"{name}-more"])
    await reach.call(payload=ORDER, labels=[name], **KEY)
    exact = await agents.http(capability=f"{name}-exact", labels=[name])
    assert (await reach.call(payload=ORDER, labels=[name], **KEY)).replayed
    assert (len(superset.hits), len(exact.hits)) == (1, 0)
    assert (await reach.call(payload=ORDER, labels=[name], idempotency_key="fresh")).agent == f"{name}-exact"


@pytest.mark.parametrize("rule", [{"approval": {}}, {"map_request": "{id: order}"}], ids=["approval", "mapping"])
async def test_a_repeat_gets_its_answer_under_a_new_rule_and_nobody_is_asked(agents, reach, policy, name, rule):
    agent = await agents.http()
    await reach.call(name, ORDER, **KEY)
    await policy(**rule)
    repeat = await reach.call(name, ORDER, **KEY)
    assert (repeat.payload, repeat.replayed, len(agent.hits)) == (ORDER, True, 1)
    assert not await approvals(reach, name)


@pytest.mark.parametrize("way", ["capability", "agent", "labels"])
async def test_a_repeat_gets_its_answer_after_its_capability_has_left(stack, agents, reach, name, way):
    agent = await agents.http(labels=[name])
    target = {way: [name] if way == "labels" else name}
    await reach.call(payload=ORDER, **target, **KEY)
    await asyncio.to_thread(stack.control.deregister, agent.instance_id)
    await stack.synced()
    repeat = await reach.call(payload=ORDER, **target, **KEY)
    assert (repeat.payload, repeat.replayed) == (ORDER, True)
    assert await code_of(reach.call(payload=ORDER, **target, idempotency_key="fresh")) in ("UNMATCHED", "NO_INSTANCE")


async def test_a_repeat_gets_its_answer_after_its_entry_was_deleted(stack, agents, reach, policy, name):
    await agents.http(capability=f"{name}-target")
    await policy(forward_to=f"{name}-target")
    await reach.call(name, ORDER, **KEY)
    await asyncio.to_thread(stack.control.delete_policy, [name])
    await stack.synced()
    assert await code_of(reach.call(name, ORDER, idempotency_key="fresh")) in ("UNMATCHED", "NO_INSTANCE")
    assert (await reach.call(name, ORDER, **KEY)).replayed


@pytest.mark.parametrize("status", [502, 504])
async def test_a_proxys_failure_leaves_a_keyed_write_for_an_operator_to_settle(agents, reach, name, status):
    agent = await agents.http(status, "echo")
    for _ in range(2):
        await fails("OUTCOME_UNKNOWN", reach.call(name, ORDER, **KEY))
    (key,) = await eventually(lambda: reach.unknown_keys(name))
    assert (key.key, len(agent.hits)) == ("order-7", 1)
    await reach.ask("SettleKey", id=key.id, ran=False)
    assert (await reach.call(name, ORDER, **KEY)).payload == ORDER


@pytest.mark.parametrize("send", [called, submitted])
async def test_a_proxys_failure_leaves_a_write_without_a_key_unknown_too(agents, reach, name, send):
    agent = await agents.http(504, "echo")
    await fails("OUTCOME_UNKNOWN", send(reach, name, ORDER))
    assert len(agent.hits) == 1


async def test_a_proxys_failure_is_retried_for_an_idempotent_call(agents, reach, name):
    await agents.http(502, 504, "echo", idempotent=True)
    assert (await reach.call(name, ORDER)).attempts == 3
