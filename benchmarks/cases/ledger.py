"""What goes through the ledger: keyed writes, the start of a task, and both as the database grows."""

import asyncio
import json
import random
from pathlib import Path
from statistics import median, quantiles
from time import monotonic

import aiohttp

from agentreach import Client
from agentreach.transport import dial
from benchmarks import payloads, stored, usage
from benchmarks.cases.base import Case, Target
from benchmarks.cases.small import BUSY
from benchmarks.load import Figures, Load
from benchmarks.subjects.base import Deployment
from benchmarks.subjects.ledger import Keyed

_FULL = {"ours": Keyed(1_000_000)}
_SAMPLES = 100
# So few that the small database stays small.
_CLAIMS = 2560
_IN_FLIGHT = 256
_SWEEP_SECONDS = 20
_LISTINGS = {
    "list ms": "/v1/tasks",
    "list by state ms": "/v1/tasks?state=completed",
    "list of a rare state ms": "/v1/tasks?state=failed",
}


async def _keyed(load: Load) -> Figures:
    if load.deployment.database:
        await _swept(load.deployment)
    return await BUSY.drive(load)


async def _start(load: Load) -> Figures:
    """From just before `submit` to the handler's first line, by the clock that the host's processes share."""
    waits = []
    async with Client(load.deployment.address, token=load.deployment.token) as client:
        await (await client.submit("clock"))
        for _ in range(_SAMPLES):
            # Uneven, so that it cannot fall in step with a poll.
            await asyncio.sleep(random.uniform(0.01, 0.03))
            submitted = monotonic()
            task = await client.submit("clock")
            waits.append(((await task).payload - submitted) * 1000)
    return {"submit to start p50 ms": median(waits), "submit to start p90 ms": quantiles(waits, n=10)[-1]}


async def _growth(load: Load) -> Figures:
    deployment = load.deployment
    figures: Figures = {"expired rows left": await _swept(deployment)}
    return figures | await _claims(load) | await _start(load) | await _listings(deployment)


async def _swept(deployment: Deployment) -> int:
    give_up_at = monotonic() + _SWEEP_SECONDS
    while (left := stored.expired_rows(deployment.database)) and monotonic() < give_up_at:
        await asyncio.sleep(0.1)
    return left


async def _claims(load: Load) -> Figures:
    write, source = (await load.connect()).echo, payloads.distinct(payloads.SMALL)
    await write(next(source))
    ledger = load.deployment.middle[-1:]
    began, cpu = monotonic(), usage.cpu_seconds(ledger)
    for _ in range(_CLAIMS // _IN_FLIGHT):
        await asyncio.gather(*(write(next(source)) for _ in range(_IN_FLIGHT)))
    return {
        "µs/claim": (monotonic() - began) / _CLAIMS * 1e6,
        "ledger CPU µs/claim": (usage.cpu_seconds(ledger) - cpu) / _CLAIMS * 1e6,
    }


async def _listings(deployment: Deployment) -> Figures:
    context = json.loads(await asyncio.to_thread(Path(deployment.context).read_text))
    async with aiohttp.ClientSession(context["http"][0], raise_for_status=True) as session:

        async def cost(path: str, token: str) -> float:
            waits = []
            for _ in range(_SAMPLES // 5):
                began = monotonic()
                await (await session.get(path, headers=dict(dial.bearer(token)))).read()
                waits.append((monotonic() - began) * 1000)
            return median(waits)

        figures = {name: await cost(path, context["token"]) for name, path in _LISTINGS.items()}
        return figures | {"list of a caller's own ms": await cost("/v1/tasks", deployment.token)}


_COSTS = ("µs/claim", "ledger CPU µs/claim", "submit to start p50 ms", *_LISTINGS, "list of a caller's own ms")

KEYED = Case(
    "256 B, 256 in flight; ours are keyed writes, synced to a ledger of 1,000,000 claims and tasks",
    _keyed,
    [Target("calls/s", "≥", 2)],
    stand_ins=_FULL,
)
START = Case("one task at a time on an idle system", _start, [Target("submit to start p50 ms", "≤", 10, ())], ["ours"])
GROWTH = Case(
    f"a ledger of 1,000,000 claims and tasks beside one of 10,000; {stored.EXPIRED:,} more of each have expired",
    _growth,
    [*(Target(cost, "≤", 2.5, ["ours-10k"]) for cost in _COSTS), Target("expired rows left", "≤", 0, ())],
    ["ours", "ours-10k"],
    stand_ins=_FULL,
)
