"""What can be done to a process, and the seeded schedule that does each to each in turn."""

import asyncio
import contextlib
import itertools
import random
from collections.abc import AsyncIterator, Iterator, Sequence
from time import monotonic

from tests.faults.history import DATABASE, GRACEFUL, Fault
from tests.faults.world import World

KINDS = ("kill", "pause", "restart", "cut", "swallow")
# One fault in ten outlasts leases, attempt timeouts and keepalives.
_LONG_SHARE = 0.1
_LONG_SECONDS = (4, 10)
_SHORT_SECONDS = (0.2, 2.5)


def schedule(targets: Sequence[str], seed: int) -> Iterator[tuple[str, str, float]]:
    return shuffled(list(itertools.product(KINDS, targets)), seed)


def shuffled(pairs: Sequence[tuple[str, str]], seed: int) -> Iterator[tuple[str, str, float]]:
    """Endless kinds, targets and seconds. Every pair comes once before any comes again."""
    draw = random.Random(seed)
    while True:
        for kind, target in draw.sample(pairs, len(pairs)):
            seconds = draw.uniform(*(_LONG_SECONDS if draw.random() < _LONG_SHARE else _SHORT_SECONDS))
            yield kind, target, 0 if kind in GRACEFUL else seconds


async def inflict(world: World, kind: str, targets: Sequence[str], seconds: float, towards: str = "") -> None:
    """Holds the fault on all targets at once, heals it, and waits for the system to be whole again."""
    faults = [Fault(kind, target, monotonic(), drain_seconds=world.drain_seconds[target]) for target in targets]
    world.history.faults += faults
    await asyncio.gather(*(_hold(world, fault, seconds, towards) for fault in faults))
    amiss = await world.settle()
    for fault in faults:
        fault.settled, fault.amiss = monotonic(), amiss


async def _hold(world: World, fault: Fault, seconds: float, towards: str) -> None:
    process = world.processes.get(fault.target)
    if (fault.kind, fault.target) == ("kill", DATABASE):
        await world.database.kill()
        await asyncio.sleep(seconds)
        await world.database.start()
    elif fault.kind == "pause":
        process.pause()
        await asyncio.sleep(seconds)
        process.resume()
    elif fault.kind in ("cut", "swallow"):
        assert process.pid is not None
        async with world.network.cut(process.name, process.pid, silently=fault.kind == "swallow", towards=towards):
            await asyncio.sleep(seconds)
    else:
        async with _away(world, fault):
            await asyncio.sleep(seconds)
    fault.healed = monotonic()


@contextlib.asynccontextmanager
async def _away(world: World, fault: Fault) -> AsyncIterator[None]:
    process = world.processes[fault.target]
    world.network.refuse(process.name)
    if fault.kind == "kill":
        await process.kill()
    else:
        fault.exit_status = await process.stop()
    if fault.kind == "deploy":
        world.upgrade(process)
    yield
    await process.start(wait=False)
    while process.pid and not await _is_listening(process.address):
        await asyncio.sleep(0.02)
    # The gRPC port of a router opens before its HTTP port, and an etcd node needs its peers to get ready.
    if process.name.startswith("router"):
        await process.ready()
    await world.network.accept(process.name)
    await process.ready()


async def _is_listening(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        _, writer = await asyncio.open_connection(host, port)
    except OSError:
        return False
    writer.close()
    return True
