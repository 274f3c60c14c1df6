"""A caller keeps dropping and resuming a long task's stream, by SDK and by HTTP, through each router in turn."""

import asyncio
import json
import random
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from pathlib import Path
from time import monotonic

import aiohttp

from agentreach import Client
from agentreach.testing import Stack
from agentreach.transport import dial
from tests.faults.history import History
from tests.faults.scenario import Figure, Options, Result

_CHUNKS = 10_000
_DROPS = 20
_SECONDS = 300
_ROUTERS = 3

Events = AsyncGenerator[tuple[int, int], None]
"""Each event's id and chunk."""


class LongTask:
    async def run(self, options: Options, directory: Path) -> Result:
        seconds, dice = _SECONDS * options.scale, random.Random(options.seed)
        drop_at = set(dice.sample(range(1, _CHUNKS), _DROPS))

        async def think(payload: None) -> AsyncIterator[int]:
            began = monotonic()
            for number in range(_CHUNKS):
                await asyncio.sleep(began + seconds * (number + 1) / _CHUNKS - monotonic())
                yield number

        async with Stack(directory, routers=_ROUTERS) as stack, asyncio.timeout(seconds + 120):
            agent = stack.agent("thinker")
            agent.capability("think")(think)
            async with agent, stack.client() as client:
                await stack.synced()
                began, task = monotonic(), await client.submit("think")
                received, last_id, drops = [], 0, 0
                while True:
                    read = _by_http if drops % 2 else _by_sdk
                    async with aclosing(read(stack, drops % _ROUTERS, task.id, last_id)) as events:
                        async for event in events:
                            last_id, chunk = event
                            received.append(chunk)
                            if len(received) in drop_at:
                                break
                        else:
                            break
                    drops += 1
                    await asyncio.sleep(dice.uniform(0, seconds / 100))
                took, state = monotonic() - began, (await task.status())["state"]
        misplaced = sum(chunk != place for place, chunk in enumerate(received))
        figures = [
            Figure("The task's length", round(took), " s", ("≥", round(seconds))),
            Figure("Times that the caller dropped and resumed", drops, target=("=", _DROPS)),
            Figure("Chunks received", len(received), target=("=", _CHUNKS)),
            Figure("Chunks out of place", misplaced, target=("=", 0)),
        ]
        return Result(History(), figures, {"one-ending": [] if state == "COMPLETED" else [f"the task is {state}"]})


async def _by_sdk(stack: Stack, router: int, task_id: str, after: int) -> Events:
    async with Client(stack.routers[router], token=stack.token) as client:
        task = client.task(task_id)
        async for chunk in task.stream(after):
            yield task.last_event_id, chunk


async def _by_http(stack: Stack, router: int, task_id: str, after: int) -> Events:
    headers = dict(dial.bearer(stack.token)) | {"Last-Event-ID": str(after)}
    url = f"{stack.http[router]}/v1/tasks/{task_id}/events"
    async with aiohttp.request("GET", url, headers=headers, timeout=aiohttp.ClientTimeout()) as response:
        response.raise_for_status()
        while block := await response.content.readuntil(b"\n\n"):
            fields = dict(line.partition(": ")[::2] for line in block.decode().splitlines())
            if fields.get("event") == "chunk":
                yield int(fields["id"]), json.loads(fields["data"])


LONG_TASK = LongTask()
