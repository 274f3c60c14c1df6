"""Changes of policy that are applied and undone under the calls that they concern."""

import asyncio
from dataclasses import replace

from tests.faults.checkers import DELIVERY_SECONDS
from tests.faults.desk import CHANNEL
from tests.faults.history import Gate, Limit, Order, PolicyChange, role
from tests.faults.scenarios.chaos.workload import FORWARDS
from tests.faults.waiting import until_ended
from tests.faults.world import VERSIONS, World

_SECONDS = 2
_WAITING_PAYOUTS = 8


async def move_forwards(world: World) -> None:
    """Keyed writes are repeated across both changes."""
    moved = {name: entry | {"forward_to": "payments-next"} for name, entry in FORWARDS.items()}
    async with world.changed_policy("forwards", moved):
        await asyncio.sleep(_SECONDS)
    await asyncio.sleep(_SECONDS)


async def require_approval(world: World) -> None:
    """The rule arrives while calls wait for their agent, and one more caller goes on calling until it is undone."""
    payout = Order("payout", write=True, decision="approve", work=0.05, timeout=120)
    with world.holding() as hold:
        waiting = world.load.start([replace(payout, hold=str(hold))] * _WAITING_PAYOUTS)
        await asyncio.sleep(0.5)
        async with (
            world.load.looping([payout]),
            world.changed_policy("approval", {"payout": {"approval": {"channel": CHANNEL}}}) as change,
        ):
            await asyncio.sleep(DELIVERY_SECONDS)
            world.release(hold)
            await until_ended(waiting, payout.timeout)
    world.history.gates.append(Gate("payout", change.in_force, change.undo_began))


async def limit_rate(world: World) -> None:
    limit, order = Limit("rated", rate=10, burst=5), Order("rated")
    entry = {"rate_limit": {"per_second": limit.rate, "burst": limit.burst}}
    async with (
        world.load.steady({replace(order, may_end=("RATE_LIMITED",)): 1}, 3 * limit.rate),
        world.changed_policy("rate limit", {"rated": entry}) as change,
    ):
        await asyncio.sleep(_SECONDS)
    _note_limit(world, limit, change)
    # A refusal is a failure again.
    await until_ended(world.load.start([order] * 2 * limit.burst), 20)


async def limit_concurrency(world: World) -> None:
    limit = Limit("slotted", concurrency=4)
    async with (
        world.load.looping([Order("slotted", work=0.2)] * 2 * limit.concurrency),
        world.changed_policy("concurrency limit", {"slotted": {"max_concurrency": limit.concurrency}}) as change,
    ):
        await asyncio.sleep(_SECONDS)
    _note_limit(world, limit, change)


async def split_versions(world: World) -> None:
    """Every version has a weight, so that a deploy may happen meanwhile and no session has to move."""
    split = [{"version": version, "weight": 1 if number % 2 else 4} for number, version in enumerate(VERSIONS)]
    async with world.changed_policy("split", {name: {"split": split} for name in ("chat", "draft")}):
        await asyncio.sleep(_SECONDS)


def _note_limit(world: World, limit: Limit, change: PolicyChange) -> None:
    """A limit is exact only while all routers reach the same governor."""
    faults = (fault for fault in world.history.faults if fault.settled > change.began)
    if not any(role(fault.target) in ("router", "governor", "etcd") for fault in faults):
        world.history.limits.append(replace(limit, since=change.in_force, until=change.undo_began))


CHANGES = (move_forwards, require_approval, limit_rate, limit_concurrency, split_versions)
