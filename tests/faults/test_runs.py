"""Short runs on real processes. They judge the guarantees, and no figure that depends on speed."""

import asyncio
import contextlib
import itertools
import sqlite3
from dataclasses import replace

from tests.faults.checkers import CASES, judge
from tests.faults.faults import KINDS, inflict, schedule
from tests.faults.history import Limit, Order, role
from tests.faults.scenarios import ledger
from tests.faults.scenarios.chaos import backlogs, drains, policy_changes, workload
from tests.faults.scenarios.outages import MIX, PLAN
from tests.faults.waiting import until
from tests.faults.world import AgentPlan, Plan, World

# Its first six faults are of every kind, and strike every kind of process.
SEED = 833


async def test_the_guarantees_hold_through_a_short_seeded_run(tmp_path):
    patient = {name: entry | {"timeout": 15} for name, entry in PLAN.policy.items()}
    world = World(replace(PLAN, policy=patient, relayed=True), tmp_path, SEED)
    async with world.running(), world.load.steady(MIX, rate=150):
        for kind, target, _ in itertools.islice(schedule(list(world.processes), SEED), 6):
            await asyncio.sleep(0.3)
            await inflict(world, kind, [target], seconds=0.5)
    history = world.history
    assert {fault.kind for fault in history.faults} == set(KINDS)
    assert {role(fault.target) for fault in history.faults} == {"etcd", "registry", "governor", "router", "sdk", "http"}
    assert {call.order.door for call in history.calls if call.code == "OK"} == {"sdk", "http", "wire"}
    assert not {name: violations[:3] for name, violations in judge(history).items() if violations}


async def test_the_guarantees_hold_through_policy_changes_a_backlog_and_a_deploy(tmp_path):
    world = World(replace(workload.PLAN, routers=1, replicated=False, database="sqlite"), tmp_path, SEED)
    history = world.history
    async with world.running(), world.load.steady({workload.LATE: 1, workload.TWINS: 1}, rate=2):
        await asyncio.gather(policy_changes.require_approval(world), backlogs.pile_up(world, "throttled tasks"))
        await asyncio.gather(
            policy_changes.move_forwards(world), drains.stop_gracefully(world, "deploy", workload.WRITER.instances[0])
        )
        await until(lambda: CASES["no-late-run"](history) and CASES["own-answer"](history), 60)
    assert not {name: violations[:3] for name, violations in judge(history, required=CASES).items() if violations}


async def test_real_mistakes_reach_the_checkers(tmp_path):
    agent = AgentPlan("http", "shop", reads=["unlimited"], writes=["pay"])
    # This agent commits before it answers 500, so policy is wrong to call that safe to repeat.
    world = World(Plan([agent], {"pay": {"retry_on": [500]}}, routers=1, replicated=False), tmp_path, SEED)
    async with world.running():
        await world.load.call(Order("pay", write=True, act="fail"))
        world.history.limits.append(Limit("unlimited", rate=0.001, burst=2))
        for _ in range(4):
            await world.load.call(Order("unlimited", door="wire"))
        with world.processes["http-shop-1"].log.open("a") as log:
            log.write(world.stack.token)
    objecting = {name for name, violations in judge(world.history).items() if violations}
    assert objecting == {"no-double-write", "limit-holds", "no-entry"}


async def test_keys_and_tasks_survive_a_killed_ledger_and_the_checkers_notice_lost_rows(tmp_path):
    world = World(replace(ledger.PLAN, agents=ledger.AGENTS[1:], routers=1), tmp_path, SEED)
    keyed = Order("ship", write=True, door="http", repeats=5, gap=0.05)
    task = Order("ship", write=True, task="await", work=0.05, timeout=60)
    async with world.running():
        async with world.load.steady({keyed: 1, task: 1}, rate=40):
            await world.load.call(replace(task, capability="recall", task="callback", decision="approve"))
            await world.load.call(keyed)
            await inflict(world, "kill", ["ledger"], seconds=0)
        await ledger.repeat_keyed_writes(world)
        await world.inspect()
        assert not {name: violations[:3] for name, violations in judge(world.history).items() if violations}

        with contextlib.closing(sqlite3.connect(tmp_path / "ledger.db", timeout=30)) as database:
            database.executescript("DELETE FROM claims; DELETE FROM tasks;")
        await ledger.repeat_keyed_writes(world)
    assert {name for name, violations in judge(world.history).items() if violations} == {"keyed-once", "nothing-lost"}
