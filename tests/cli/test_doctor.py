"""Each finding of `reach doctor` fires on a real case, and stays quiet on a healthy one that is close to it."""

import cProfile
import pstats

import pytest

from agentreach.v1.observer_pb2 import OpenCall
from agentreach.v1.rollout_pb2 import ROLLOUT_STATE_PROMOTED, ROLLOUT_STATE_RUNNING, Rollout
from reach_cli.doctor import diagnose
from tests.cli.surveys import flow, instance, survey


def found(check, *instances, **fields):
    return [each for each in diagnose(survey(*instances, **fields)).findings if each.check == check]


def silent_for(p99, **fields):
    return flow(silence_p95_seconds=0.8 * p99, silence_p99_seconds=p99, **fields)


@pytest.mark.parametrize(
    ("rules", "own", "timeout", "origin"),
    [
        ({"timeout": "fast"}, 60, 2, "the tier fast"),
        ({"timeout": 40}, 1, 40, "set in policy"),
        ({}, 5, 5, "the agent's own"),
        ({}, 0, 24, "the default"),
    ],
)
def test_the_timeout_that_applies_needs_headroom(rules, own, timeout, origin):
    bank = instance("bank", "pay", timeout_seconds=own)
    (tight,) = found("tight-timeout", bank, rules={"pay": rules}, flows=[silent_for(timeout / 1.25)])
    assert f"is {timeout} s ({origin})" in tight.problem
    assert not found("tight-timeout", bank, rules={"pay": rules}, flows=[silent_for(timeout / 1.35)])


def test_the_suggested_timeout_ends_the_finding():
    bank, flows = instance("bank", "pay"), [silent_for(1.9)]
    (tight,) = found("tight-timeout", bank, rules={"pay": {"timeout": "fast"}}, flows=flows)
    assert "capabilities.pay.timeout to at least 2.5," in tight.fix and "3 × p95 is 4.56 s" in tight.fix
    assert not found("tight-timeout", bank, rules={"pay": {"timeout": 2.5}}, flows=flows)


def test_calls_that_time_out_hide_how_long_they_need():
    bank = instance("bank", "pay")
    assert "may need longer" in found("tight-timeout", bank, flows=[silent_for(24, codes={"TIMEOUT": 9})])[0].problem
    assert "may need longer" not in found("tight-timeout", bank, flows=[silent_for(20)])[0].problem


def test_a_long_call_that_keeps_talking_is_not_close_to_its_timeout():
    flows = [silent_for(0.5, p95_seconds=300, p99_seconds=400)]
    assert not found("tight-timeout", instance("bank", "pay"), flows=flows)


def test_a_few_slow_calls_prove_nothing_but_those_of_many_callers_do():
    bank, slow = instance("bank", "pay"), [silent_for(23, source=f"shop-{n}", calls=5) for n in range(4)]
    assert not found("tight-timeout", bank, flows=[*slow[:3], silent_for(1, calls=9000)])
    assert found("tight-timeout", bank, flows=[*slow, silent_for(1, calls=9000)])


def test_a_forward_is_held_to_its_own_timeout():
    rules = {"pay-now": {"forward_to": "pay", "timeout": "fast"}, "pay-later": {"forward_to": "pay"}}
    (tight,) = found("tight-timeout", instance("bank", "pay"), rules=rules, flows=[silent_for(3)])
    assert tight.capabilities == ["pay-now"]


def test_labels_overlap_only_where_none_can_single_a_capability_out():
    rain = instance("rain", labels=["Weather", "天气"])
    (overlap,) = found("overlapping-labels", rain, instance("sun", labels=["天气", "weather "]))
    assert overlap.capabilities == ["rain", "sun"] and "AMBIGUOUS" in overlap.problem
    assert not found("overlapping-labels", rain, instance("sun", labels=["天气", "weather", "uv"]))
    assert not found("overlapping-labels", rain, instance("spare", "rain", labels=["weather", "天气"]))
    assert found("overlapping-labels", instance("both", "rain", "sun", labels=["weather"]))


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ("check-inventory", "check_inventory", True),
        ("check-inventory", "InventoryCheck", True),
        ("get-order", "fetchOrders", True),
        ("查询库存", "库存查询", True),
        ("create-order", "cancel-order", False),
        ("get-order", "order", False),
        ("usd-eur", "eur-usd", False),
        ("shard-1", "shard-2", False),
        ("中译英", "英译中", False),
    ],
)
def test_ids_that_are_spellings_of_one(one, other, alike):
    assert bool(found("near-duplicates", instance("a", one), instance("b", other))) == alike


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ("Stock level of one SKU", "Returns the SKU's stock levels.", True),
        ("Checks the stock level of a product", "Check the current stock level for a product", True),
        ("查询商品的库存数量", "获取某个商品库存数量", True),
        ("查询商品在仓库中的剩余数量", "查询商品在仓库中的当前剩余数量", True),
        ("Creates a delivery order for a customer's basket", "Cancels a delivery order for a customer's basket", False),
        ("Translates English to Chinese", "Translates Chinese to English", False),
        ("Lists customer orders that are paid in full", "Lists customer orders that are not paid in full", False),
        ("Gets an order", "Cancels an order", False),
        ("为客户创建配送订单", "为客户取消配送订单", False),
        ("把英文翻译成中文", "把中文翻译成英文", False),
        ("", "", False),
    ],
)
def test_descriptions_that_say_the_same(one, other, alike):
    assert bool(found("near-duplicates", instance("x", description=one), instance("y", description=other))) == alike


def test_the_suggested_alias_ends_the_duplicate():
    fleet = instance("a", "check-stock"), instance("b", "stock_check")
    (duplicate,) = found("near-duplicates", *fleet, flows=[flow("stock_check")])
    assert "capabilities.stock_check.aliases to [check-stock]" in duplicate.fix
    assert not found("near-duplicates", *fleet, rules={"stock_check": {"aliases": ["check-stock"]}})
    assert not found("near-duplicates", *fleet, rules={"check-stock": {"forward_to": "stock_check"}})


@pytest.mark.parametrize(
    "description",
    [
        *("", " ", "A helpful AI assistant", "Handles various tasks and user requests", "Inventory service v2"),
        *("I am a powerful agent built with Python", "这是一个智能助手", "可以帮助用户处理各种问题", "库存服务"),
    ],
)
def test_a_description_that_says_nothing(description):
    stock = instance("stock", description=description)
    (vague,) = found("vague-description", stock)
    assert "capabilities.stock.description" in vague.fix
    assert not found("vague-description", stock, rules={"stock": {"description": "Stock level of one SKU"}})


@pytest.mark.parametrize(
    "description",
    [
        "Pays money back",
        "Handles refunds",
        "Creates a task",
        "An assistant that books flights",
        "查天气",
        "处理退款的智能助手",
    ],
)
def test_a_short_description_that_names_the_job(description):
    assert not found("vague-description", instance("it", description=description))


def test_an_agents_description_does_not_tell_its_capabilities_apart():
    shop = instance("shop", "buy", "sell", {"id": "rent", "description": "Rents bikes"}, description="Trades bikes")
    assert [(each.check, each.capabilities) for each in diagnose(survey(shop)).findings] == [
        ("vague-description", ["buy", "sell"])
    ]


def test_timestamp_keys_are_laid_at_their_senders_door():
    flows = [flow(keyed=40, timestamp_keys=40), flow(source="erp", keyed=5000, timestamp_keys=45)]
    (stamped,) = found("timestamp-keys", flows=flows)
    assert "40 of the 40" in stamped.problem and "In shop," in stamped.fix


def test_only_a_busy_capability_needs_a_fallback():
    flows = [flow(calls=60), flow(source="erp", calls=60, failures=7)]
    (bare,) = found("no-fallback", flows=flows)
    assert "120 calls in 1 h, of which 7 failed" in bare.problem and "capabilities.pay.fallback" in bare.fix
    assert not found("no-fallback", flows=flows[:1])
    assert not found("no-fallback", flows=flows, seconds=86400)
    assert not found("no-fallback", flows=flows, rules={"pay": {"fallback": {"message": "later"}}})
    assert not found("no-fallback", flows=flows, rules={"pay": {"human": "desk"}})
    assert not found("no-fallback", flows=[flow("", "", calls=500)])


def queue_findings(*, ages=range(1, 9), running=(0,), waited=0.1, limit="a free slot of pay", rules=None, tied=False):
    banks = [instance("bank", "pay", max_concurrency=4) for _ in running]
    calls = [OpenCall(instance_id=bank.instance_id) for bank, n in zip(banks, running, strict=True) for _ in range(n)]
    tie = {"agent": "bank", "instance_id": banks[0].instance_id} if tied else {}
    calls += [OpenCall(capability="pay", waiting_for=limit, age_seconds=age, **tie) for age in ages]
    flows, rules = [flow(queued_seconds=50 * waited)], {"pay": rules or {"max_concurrency": 1}}
    return found("growing-queue", *banks, open_calls=calls, open_total=len(calls), flows=flows, rules=rules)


def test_a_growing_queue_is_traced_to_its_limit():
    (slots,) = queue_findings(running=(1,))
    assert "8 calls to pay" in slots.problem and "capabilities.pay.max_concurrency from 1" in slots.fix
    (rate,) = queue_findings(limit="the rate limit on pay", rules={"rate_limit": {"per_minute": 6, "wait": True}})
    assert "capabilities.pay.rate_limit from 6 a minute" in rate.fix
    (tied,) = queue_findings(running=(4, 0), limit="a free slot of bank", tied=True)
    assert "1 of 2 instances is idle" in tied.problem and "session" in tied.fix


def test_a_queue_that_is_steady_draining_short_or_before_busy_agents_is_no_finding():
    assert not queue_findings(waited=7)
    assert not queue_findings(ages=[8] * 20)
    assert not queue_findings(ages=[1, 8])
    assert not queue_findings(running=(4, 3))


def test_a_split_needs_an_instance_for_each_weight():
    def split(*shares):
        return {"pay": {"split": [dict(zip(("version", "weight", "agent"), each, strict=False)) for each in shares]}}

    old, rules = instance("bank", "pay", version="v1"), split(("v1", 9), ("v2", 1))
    (empty,) = found("empty-split", old, instance("bank", "pay", version="v2", draining=True), rules=rules)
    assert "10% of its calls to v2" in empty.problem and "other versions take" in empty.problem
    assert "Every call fails" in found("empty-split", old, rules=split(("v1", 0), ("v2", 1)))[0].problem
    assert found("empty-split", old, rules=split(("v1", 1, "mint")))
    assert not found("empty-split", old, instance("bank", "pay", version="v2"), rules=rules)
    assert not found("empty-split", old, rules=split(("v1", 1), ("v2", 0)))


def test_a_rollout_stands_in_for_the_split():
    def findings(state, step):
        rollout = Rollout(capability="pay", version="v2", steps=[10, 100], step=step, state=state)
        rollout.baseline.add(version="v1", weight=1)
        rules = {"pay": {"split": [{"version": "v1", "weight": 1}]}}
        return found("empty-split", instance("bank", "pay", version="v2"), rules=rules, rollouts=[rollout])

    assert "reach rollout clear pay" in findings(ROLLOUT_STATE_RUNNING, 0)[0].fix
    assert not findings(ROLLOUT_STATE_RUNNING, 1) and not findings(ROLLOUT_STATE_PROMOTED, 1)


def test_a_finished_rollout_keeps_a_later_version_idle_only_while_its_own_version_runs():
    def findings(*versions):
        rollout = Rollout(capability="pay", version="v2", steps=[100], state=ROLLOUT_STATE_PROMOTED)
        rollout.baseline.add(version="v1", weight=1)
        fleet = [instance("bank", "pay", version=version) for version in versions]
        return [each for check in ("empty-split", "idle-version") for each in found(check, *fleet, rollouts=[rollout])]

    (idle,) = findings("v1", "v2", "v3")
    assert "v3 gets no calls" in idle.problem and "reach rollout start pay --to v3" in idle.fix
    assert not findings("v3") and not findings("v1", "v3") and not findings("v1") and not findings("v1", "v2")


@pytest.mark.parametrize("own", ["", "region{}"], ids=["all alike", "nearly alike"])
def test_the_work_grows_in_step_with_the_fleet(own):
    def steps(size):
        text = f"Forecasts rain, wind and snow in {own}"
        fleet = [instance(f"a{n}", description=text.format(n), labels=["sky", own.format(n)]) for n in range(size)]
        surveyed = survey(*fleet, flows=[silent_for(23, capability=f"a{n}", agent=f"a{n}") for n in range(size)])
        with cProfile.Profile() as profile:
            findings = diagnose(surveyed).findings
        assert len(findings) == size + (0 if own else 2)
        return pstats.Stats(profile).total_calls

    assert steps(1000) < 11 * steps(100)
