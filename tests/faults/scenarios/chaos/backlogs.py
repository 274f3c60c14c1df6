"""Tasks that pile up and cannot finish, with others' tasks submitted behind them."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from time import monotonic

from tests.faults.history import Backlog, Order
from tests.faults.scenarios.chaos.workload import CROWD, MAX_TASKS, task
from tests.faults.waiting import until_accepted, until_ended
from tests.faults.world import World

# Far more than a task needs to start on a busy host. The backlog is released as soon as the bystanders have ended.
_PATIENCE_SECONDS = 20
_OTHERS = [task("quote", tenant="acme"), task("quote")] * 3


@dataclass(frozen=True)
class _Shape:
    waves: Sequence[Sequence[Order]]
    """Each is accepted before the next is submitted."""
    bystanders: Sequence[Order]


SHAPES = {
    # More bytes than two routers hold for tasks.
    "large tasks": _Shape([[task("slow", padding=1 << 20)] * 10] * 14, _OTHERS),
    # Each caller would fill half of the room that those before it left at two routers.
    "many callers": _Shape(
        [[task("slow", caller=caller)] * (4 + (MAX_TASKS >> number)) for number, caller in enumerate(CROWD)], _OTHERS
    ),
    "throttled tasks": _Shape([[task("book", write=True, act="throttle")] * 50], [task("book", write=True)] * 20),
}


async def pile_up(world: World, name: str) -> None:
    shape, piled = SHAPES[name], []
    with world.holding() as hold:
        for wave in shape.waves:
            piled += world.load.start(replace(order, hold=str(hold)) for order in wave)
            await until_accepted(piled, 60)
        # The ledger hands them out meanwhile.
        await asyncio.sleep(1)
        bystanders = world.load.start(shape.bystanders)
        await until_ended(bystanders, _PATIENCE_SECONDS)
        world.history.backlogs.append(Backlog(name, bystanders, monotonic()))
    await until_ended(piled, 10)
