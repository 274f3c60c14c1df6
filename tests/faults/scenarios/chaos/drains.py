"""Graceful stops, with work under way that outlasts the drain."""

from dataclasses import replace

from tests.faults.faults import inflict
from tests.faults.history import Order, role
from tests.faults.scenarios.chaos.workload import WRITER, task
from tests.faults.waiting import until, until_ended
from tests.faults.world import World

_IDEMPOTENT = [
    task("draft"),
    task("report-stream", task="stream", chunks=3),
    task("report-stream", task="await", chunks=3),
    Order("draft", timeout=120),
]
_REJOINED = [task("charge", write=True), Order("charge", write=True, repeats=1, timeout=120)]
# So that both routers and both instances get some.
_COPIES = 4


async def stop_gracefully(world: World, kind: str, target: str) -> None:
    """The other processes drain for 30 s, which is too long to outlast."""
    orders = _IDEMPOTENT + _REJOINED if role(target) == "router" else _IDEMPOTENT if target in WRITER.instances else []
    with world.holding() as hold:
        calls = world.load.start(replace(order, hold=str(hold)) for order in orders for _ in range(_COPIES))
        await until(lambda: all(call.code or (hold / str(call.id)).exists() for call in calls), 20)
        await inflict(world, kind, [target], 0)
    await until_ended(calls, 10)
