"""Mixed traffic while processes fail, restart or are cut off."""

import asyncio
import random
from collections.abc import Iterator, Mapping

from tests.faults.faults import inflict
from tests.faults.history import CONTROL_PLANE, History, Order, role
from tests.faults.scenario import Figure, Options, Scenario
from tests.faults.scenarios import ledger
from tests.faults.world import AgentPlan, Plan, World

_AGENTS = (
    AgentPlan("sdk", "stock", reads=["stock-read", "stock-stream", "stock-picky"], writes=["stock-write"]),
    AgentPlan("sdk", "orders", reads=["orders-read"], writes=["orders-write", "orders-stream"], max_concurrency=2000),
    AgentPlan("http", "erp", reads=["erp-read", "erp-stream"], writes=["erp-write"]),
)
_POLICY = {name: {"timeout": "fast"} for agent in _AGENTS for name in (*agent.reads, *agent.writes)} | {
    # Far above the load, so that these calls depend on the governor and yet none should be refused.
    "stock-read": {"timeout": "fast", "rate_limit": {"per_second": 50_000}},
    "stock-write": {"timeout": "fast", "max_concurrency": 4000},
}
PLAN = Plan(_AGENTS, _POLICY)
MIX = {
    Order("stock-read"): 40,
    Order("orders-read", work=0.02): 20,
    Order("stock-write", write=True): 15,
    Order("orders-write", write=True, work=0.02): 10,
    Order("stock-stream", chunks=4): 1,
    Order("orders-stream", write=True, chunks=4): 1,
    Order("erp-read"): 3,
    Order("erp-write", write=True, work=0.02): 2,
    Order("erp-stream", chunks=4): 0.3,
    Order("stock-read", door="http"): 1,
    Order("orders-write", write=True, door="http"): 0.5,
    Order("erp-write", write=True, door="http", act="show"): 0.3,
    Order("orders-read", door="wire", work=0.02, act="show"): 0.3,
    Order("orders-write", write=True, door="wire", work=0.02): 0.3,
    Order("stock-stream", door="wire", chunks=4): 0.2,
    # Most calls to this one go wrong through their caller's fault, which must not open its breaker.
    Order("stock-picky"): 0.2,
    Order("stock-picky", act="reject", may_end=("REJECTED",)): 0.5,
    Order("stock-picky", work=0.2, timeout=0.02, may_end=("TIMEOUT", "OUTCOME_UNKNOWN", "UNAVAILABLE")): 0.5,
}
# One call in fifty needs the ledger.
_MIX_WITH_LEDGER = MIX | {order: weight / 50 for order, weight in ledger.MIX.items()}
_PLAN_WITH_LEDGER = Plan((*_AGENTS, *ledger.AGENTS), _POLICY | ledger.POLICY, database="postgresql")
_GAP_SECONDS = 0.6


async def _rolling_restart(world: World, options: Options) -> None:
    names = list(world.processes)
    random.Random(options.seed).shuffle(names)
    await _each_in_turn(world, options, "restart", names, _MIX_WITH_LEDGER)


def _measure_restarts(history: History, options: Options) -> Iterator[Figure]:
    yield from _measure_no_failure(history, options)
    sends = [send for call in history.calls for send in call.sends]
    yield Figure("Keyed writes and submits, with their repeats", len(sends))
    yield Figure("  that failed", sum(send.code != "OK" for send in sends), target=("=", 0))


async def _kill_one(world: World, options: Options) -> None:
    await _each_in_turn(world, options, "kill", [*world.instances, *(router.name for router in world.all("router"))])


async def _each_in_turn(
    world: World, options: Options, kind: str, names: list[str], mix: Mapping[Order, float] = MIX
) -> None:
    async with world.load.up_to(mix, options.rate):
        for name in names:
            await asyncio.sleep(_GAP_SECONDS)
            await inflict(world, kind, [name], 0)


def _measure_kills(history: History, options: Options) -> Iterator[Figure]:
    yield Figure("Calls", len(history.calls))
    yield Figure("Instances and routers killed", len(history.faults))
    failed = sum(not call.order.write and not call.parts for call in history.failures())
    yield Figure("Failed idempotent calls with no chunk yet", failed, target=("=", 0))


async def _control_plane_down(world: World, options: Options) -> None:
    async with world.load.up_to(MIX, options.rate):
        await asyncio.sleep(1)
        names = [name for name in world.processes if role(name) in CONTROL_PLANE]
        await inflict(world, "kill", names, 120 * options.scale)
        # Leases that etcd brought back have yet to be renewed or run out.
        await asyncio.sleep(8)


def _measure_no_failure(history: History, options: Options) -> Iterator[Figure]:
    yield Figure("Calls", len(history.calls))
    yield Figure("Processes stopped", len(history.faults))
    yield Figure("Longest time away", round(max(fault.healed - fault.began for fault in history.faults), 1), " s")
    yield slowest_recovery(history)
    yield Figure("Failed calls", len(history.failures()), target=("=", 0))


def slowest_recovery(history: History) -> Figure:
    seconds = max((fault.settled - fault.healed for fault in history.faults), default=0)
    return Figure("Longest time from a fault's end until all was whole", round(seconds, 1), " s")


ROLLING_RESTART = Scenario(_PLAN_WITH_LEDGER, _rolling_restart, _measure_restarts)
KILL_ONE = Scenario(PLAN, _kill_one, _measure_kills)
CONTROL_PLANE_DOWN = Scenario(PLAN, _control_plane_down, _measure_no_failure)
