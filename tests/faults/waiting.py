"""Waits that give up without raising, since what did not happen is for the checkers to judge."""

import asyncio
from collections.abc import Callable, Sequence
from time import monotonic

from tests.faults.history import Call


async def until(condition: Callable[[], bool], seconds: float) -> None:
    give_up_at = monotonic() + seconds
    while not condition() and monotonic() < give_up_at:
        await asyncio.sleep(0.05)


async def until_accepted(tasks: Sequence[Call], seconds: float) -> None:
    await until(lambda: all(call.task_id or call.code for call in tasks), seconds)


async def until_ended(calls: Sequence[Call], seconds: float) -> None:
    await until(lambda: all(call.code for call in calls), seconds)
