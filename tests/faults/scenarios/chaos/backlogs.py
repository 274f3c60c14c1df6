"""Tasks that pile up and cannot finish, with others' tasks submitted behind them."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from time import monotonic

from tests.faults.history import Backlog, Order
from tests.faults.scenarios.chaos.workload import CROWD, MAX_TASKS, task
from tests.faults.waiting import until_accepted, until_ended
from tests.faults.world import World

# How long bystanders may take. A slow ledger delays every task alike, so the wait grows with the time of a submit.
_WAIT_SECONDS = 20
_WAIT_IN_SUBMITS = 30
_TIMEOUT_SECONDS = 600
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
            piled += world.load.start(replace(order, hold=str(hold), timeout=_TIMEOUT_SECONDS) for order in wave)
            await until_accepted(piled, 60)
        # The ledger hands them out meanwhile.
        await asyncio.sleep(1)
        bystanders = world.load.start(replace(order, timeout=_TIMEOUT_SECONDS) for order in shape.bystanders)
        await until_accepted(bystanders, 10)
        await until_ended(bystanders, _WAIT_SECONDS + _WAIT_IN_SUBMITS * (monotonic() - bystanders[0].sent))
        world.history.backlogs.append(Backlog(name, bystanders, monotonic()))
    await until_ended(piled, 10)
