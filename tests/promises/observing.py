"""What an operator can see of one capability."""

import asyncio

from agentreach.v1.rollout_pb2 import RolloutState
from tests.waiting import code_of, eventually


async def gauges(stack, metric, name):
    """The values, at every router, of the series that have `name` as a label."""
    samples = [await stack.metrics(process) for process in stack.processes if process.startswith("router")]
    return [value for each in samples for key, value in each.items() if key.startswith(metric) and f'"{name}"' in key]


async def until_waiting(stack, name, calls):
    async def check():
        return sum(await gauges(stack, "reach_limit_waiting", name)) == calls

    await eventually(check)


async def approvals(person, capability, *, closed=False):
    listing = await person.ask("ListApprovals", closed=closed)
    return [each for each in listing.approvals if each.capability == capability]


async def rollout_outcome(stack, reach, name):
    """Rolls out v2 under traffic, and returns PROMOTED or REVERTED."""
    await asyncio.to_thread(stack.control.start_rollout, name, "v2", steps=[50, 100], step_calls=40, step_seconds=1)

    async def outcome():
        for _ in range(20):
            await code_of(reach.call(name))
        (state,) = [each.state for each in await asyncio.to_thread(stack.control.rollouts) if each.capability == name]
        return state != RolloutState.ROLLOUT_STATE_RUNNING and RolloutState.Name(state).removeprefix("ROLLOUT_STATE_")

    return await eventually(outcome, 60)
