"""Every kind of call, while processes fail, versions are deployed, tasks pile up and policy keeps changing."""

import asyncio
import itertools
import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tests.faults.checkers import CASES
from tests.faults.faults import KINDS, inflict, shuffled
from tests.faults.history import Call, Fault, History, role
from tests.faults.scenario import Figure, Options, Scenario
from tests.faults.scenarios import ledger, outages
from tests.faults.scenarios.chaos import backlogs, workload
from tests.faults.scenarios.chaos.drains import stop_gracefully
from tests.faults.scenarios.chaos.policy_changes import CHANGES
from tests.faults.world import World

_PLAN = replace(
    workload.PLAN,
    agents=(*outages.PLAN.agents, *workload.PLAN.agents),
    policy={**outages.PLAN.policy, **workload.PLAN.policy},
    relayed=True,
)
_AGENTS = {agent.name: agent for agent in _PLAN.agents}
_GAP_SECONDS = 0.3
# Routers may avoid an instance for this long after it has come back.
_EJECTED_SECONDS = 10


async def _drive(world: World, options: Options) -> None:
    async with (
        world.load.up_to(outages.MIX, options.rate),
        world.load.steady(workload.MIX, workload.RATE),
        asyncio.TaskGroup() as tracks,
    ):
        striking = tracks.create_task(_strike(world, options))
        draw = random.Random(options.seed)
        changes = itertools.chain.from_iterable(draw.sample(CHANGES, len(CHANGES)) for _ in itertools.count())
        while not striking.done() or len(world.history.changes) < len(CHANGES):
            await next(changes)(world)
    await ledger.repeat_keyed_writes(world)


async def _strike(world: World, options: Options) -> None:
    """One step at a time. The first two give the checkers work however short the run is."""
    history, shapes = world.history, list(backlogs.SHAPES)
    await _step(world, "backlog", shapes[options.seed % len(shapes)], 0)
    await _step(world, "deploy", workload.WRITER.name, 0)
    pairs = [
        *itertools.product(KINDS, world.processes),
        *(("deploy", name) for name in _AGENTS),
        *(("backlog", shape) for shape in shapes),
    ]
    for step in shuffled(pairs, options.seed):
        if len(history.faults) >= options.faults and len(history.calls) >= options.calls:
            return
        await _step(world, *step)


async def _step(world: World, kind: str, target: str, seconds: float) -> None:
    await asyncio.sleep(_GAP_SECONDS)
    if kind == "backlog":
        await backlogs.pile_up(world, target)
    elif kind == "deploy":
        for instance in _AGENTS[target].instances:
            await stop_gracefully(world, kind, instance)
    elif kind == "restart":
        await stop_gracefully(world, kind, target)
    else:
        await inflict(world, kind, [target], seconds)


def _measure(history: History, options: Options) -> Iterator[Figure]:
    calls, failures = history.calls, history.failures()
    yield Figure("Calls", len(calls), target=("≥", options.calls))
    yield Figure("  a second", round(len(calls) / (calls[-1].sent - calls[0].sent)))
    yield Figure("  tasks and approvals", sum(bool(call.task_id or call.order.decision) for call in calls))
    yield Figure("  keyed writes", sum(call.order.is_keyed_write for call in calls))
    yield Figure("  nested", sum(bool(call.order.nested) for call in calls))
    yield Figure("  of the second tenant", sum(call.order.tenant != "default" for call in calls))
    yield Figure("Faults", len(history.faults), target=("≥", options.faults))
    yield Figure("  deploys of a new version", sum(fault.kind == "deploy" for fault in history.faults))
    yield Figure("Policy changes applied and undone", len(history.changes))
    yield Figure("Backlogs", len(history.backlogs))
    succeeded = sum(call.code == "OK" for call in calls)
    yield Figure("Calls that ended as the workload asked, without success", len(calls) - succeeded - len(failures))
    yield Figure("Calls that succeeded, of all others", 100 * succeeded / (succeeded + len(failures)), "%", ("≥", 99.9))
    unknown = [call for call in failures if call.code == "OUTCOME_UNKNOWN"]
    stray = sum(not (call.order.write and history.during(call)) for call in unknown)
    yield Figure("Calls that ended unknown", len(unknown))
    yield Figure("  other than writes in flight at a fault", stray, target=("=", 0))
    unended = sum(not call.code or call.end_frames > 1 for call in calls)
    yield Figure("Calls with no ending, or two", unended, target=("=", 0))
    yield Figure("Calls whose end frames were counted on the wire", sum(call.end_frames > 0 for call in calls))
    doubled = sum(call.order.write and len(history.runs(call)) > 1 for call in calls)
    yield Figure("Writes run twice", doubled, target=("=", 0))
    yield Figure("Turns in a session", sum(call.order.in_session for call in calls))
    yield Figure("  that left a healthy instance", sum(1 for _ in _needless_moves(history)), target=("=", 0))
    waits = (
        run.started - call.sent for each in history.backlogs for call in each.bystanders for run in history.runs(call)
    )
    yield Figure("Longest wait of a task behind a backlog", round(max(waits, default=0), 1), " s")
    yield outages.slowest_recovery(history)


def _needless_moves(history: History) -> Iterator[Call]:
    """Turns that reached another instance than the turn before, with no fault to explain it."""
    sessions: dict[str, list[Call]] = defaultdict(list)
    for call in history.calls:
        if call.session and history.runs(call):
            sessions[call.session].append(call)
    for turns in sessions.values():
        for before, after in itertools.pairwise(turns):
            left, reached = ({run.instance for run in history.runs(turn)} for turn in (before, after))
            span = replace(before, sent=before.sent - _EJECTED_SECONDS, ended=max(before.ended, after.ended))
            if not (left & reached or any(_may_move(fault, left, reached) for fault in history.during(span))):
                yield after


def _may_move(fault: Fault, left: set[str], reached: set[str]) -> bool:
    # A session returns to an instance that was out of reach, but not to one that has lost its memory.
    returns = fault.target in reached and fault.kind in ("pause", "cut", "swallow")
    return returns or fault.target in left or role(fault.target) in ("router", "governor")


CHAOS = Scenario(_PLAN, _drive, _measure, required=CASES.keys())
