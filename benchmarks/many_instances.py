"""What many instances of one capability cost: `python -m benchmarks.many_instances`.

`recovery` kills both routers while write tasks run on SDK instances, and counts the tasks that still complete.
`join` measures a router's CPU for one more instance and each caller's next call, less that for the calls alone.
"""

import argparse
import asyncio
import contextlib
import statistics
from collections import Counter

import uvloop

from agentreach import Client, Reply
from agentreach.testing import Stack
from agentreach.v1.agent_pb2 import AgentDesc
from benchmarks import usage
from benchmarks.endpoint import echo_server
from benchmarks.subjects.base import pid_of

_CAPABILITY = "work"
_TASKS_PER_INSTANCE = 2
_JOINS = 5
_TARGET_JOIN_MS = 20
_TARGET_MIB = 200
_SETUP_SECONDS = 120


async def recovery(instances: int) -> None:
    count, runs, release = _TASKS_PER_INSTANCE * instances, Counter[int](), asyncio.Event()

    async def write(number: int) -> int:
        runs[number] += 1
        await release.wait()
        return number

    async with contextlib.AsyncExitStack() as exits:
        stack = await exits.enter_async_context(Stack(routers=2, settings={"embeddings_url": ""}))
        for _ in range(instances):
            agent = stack.agent(_CAPABILITY)
            agent.capability(_CAPABILITY)(write)
            await exits.enter_async_context(agent)
        exits.callback(release.set)
        await stack.apply({"capabilities": {_CAPABILITY: {"strategy": "round_robin"}}})
        reach = await exits.enter_async_context(stack.client())
        tasks = [await reach.submit(_CAPABILITY, number) for number in range(count)]
        async with asyncio.timeout(_SETUP_SECONDS):
            while len(runs) < count:
                await asyncio.sleep(0.05)
        routers = [stack.processes[name] for name in ("router-1", "router-2")]
        await asyncio.gather(*(router.kill() for router in routers))
        release.set()
        await asyncio.gather(*(router.start() for router in routers))
        results = await asyncio.gather(*(task.result() for task in tasks), return_exceptions=True)
    completed = sum(isinstance(each, Reply) and each.payload == number for number, each in enumerate(results))
    repeated = runs.total() - count
    print(f"{instances} instances, and both routers are killed under {count} write tasks")
    _row("Tasks that complete", completed, f"all {count}", met=completed == count)
    _row("Writes that ran again", repeated, "none", met=not repeated)


async def join(instances: int, callers: int) -> None:
    async with contextlib.AsyncExitStack() as exits:
        endpoint = await exits.enter_async_context(echo_server())
        stack = await exits.enter_async_context(Stack(settings={"embeddings_url": ""}))
        router = pid_of(stack.processes["router-1"])

        async def register(serial: int) -> None:
            agent = AgentDesc(name=_CAPABILITY, idempotent=True, endpoint=f"{endpoint}{serial}", heartbeat_seconds=3600)
            await asyncio.to_thread(stack.control.register, agent)

        await asyncio.gather(*map(register, range(instances)))
        tokens = [await stack.create_token(f"caller-{number}", call=["*"]) for number in range(callers)]
        await stack.synced()
        clients = [await exits.enter_async_context(stack.client(token)) for token in tokens]

        async def milliseconds(joining: int | None) -> float:
            before = usage.cpu_seconds([router])
            if joining is not None:
                await register(joining)
            await stack.synced()
            await _call_from_each(clients)
            return 1e3 * (usage.cpu_seconds([router]) - before)

        await _call_from_each(clients)
        extra = [await milliseconds(instances + number) - await milliseconds(None) for number in range(_JOINS)]
        cpu, mib = statistics.median(extra), usage.resident_mb(router) * 1e6 / (1 << 20)
    print(f"{instances} instances of one capability, {callers} callers, and one more instance joins")
    _row("Router CPU for it, ms", cpu, f"≤ {_TARGET_JOIN_MS}", met=cpu <= _TARGET_JOIN_MS)
    _row("Router memory, MiB", mib, f"≤ {_TARGET_MIB}", met=mib <= _TARGET_MIB)


async def _call_from_each(clients: list[Client]) -> None:
    for client in clients:
        await client.call(_CAPABILITY, {})


def _row(what: str, value: float, target: str, *, met: bool) -> None:
    print(f"  {what:26}{round(value, 1):9}  {target}: {'met' if met else 'MISSED'}", flush=True)


def _positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("give at least 1")
    return number


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.many_instances", description=__doc__)
    parser.add_argument("case", choices=["recovery", "join"])
    parser.add_argument("--instances", type=_positive, help="by default 64 for recovery, and 1,000 for join")
    parser.add_argument("--callers", type=_positive, default=300, help="for join")
    arguments = parser.parse_args()
    if arguments.case == "recovery":
        uvloop.run(recovery(arguments.instances or 64))
    else:
        uvloop.run(join(arguments.instances or 1000, arguments.callers))
