"""What a task or a callback costs the ledger when there are very many: `python -m benchmarks.backlogs`."""

import argparse
import asyncio
import contextlib
import sys
import tempfile
from collections.abc import AsyncIterator
from typing import Any

import aiohttp
import uvloop
from aiohttp import web

from agentreach import Client
from agentreach.testing import Stack
from agentreach.testing.ports import free_port
from benchmarks.usage import cpu_seconds

_WAITERS_TARGET = 2.0
_CALLBACKS_TARGET = 1.25


class _Deployment:
    """A fresh stack, with an agent that answers only while `open` is set."""

    def __init__(self, stack: Stack, client: Client) -> None:
        self.stack, self.client = stack, client
        self.open = asyncio.Event()

    async def echo(self, payload: Any) -> Any:
        await self.open.wait()
        return payload

    def ledger_seconds(self) -> float:
        return cpu_seconds([self.stack.processes["ledger"].pid or 0])

    async def ended(self) -> None:
        """Asks for one task of each open state, which costs the same however many there are."""
        headers = {"Authorization": f"Bearer {self.stack.token}"}
        async with aiohttp.ClientSession(self.stack.http[0], headers=headers, raise_for_status=True) as http:
            for state in ("pending", "routed", "accepted", "processing", "retrying"):
                while (await (await http.get(f"/v1/tasks?state={state}&limit=1")).json())["tasks"]:
                    await asyncio.sleep(0.5)


@contextlib.asynccontextmanager
async def _deployed() -> AsyncIterator[_Deployment]:
    # /tmp may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(prefix="reach-bench-", dir="/var/tmp") as folder:
        async with Stack(folder) as stack, stack.client() as client:
            deployment, agent = _Deployment(stack, client), stack.agent("bench-agent")
            agent.capability("echo", idempotent=True)(deployment.echo)
            async with agent:
                await stack.synced()
                yield deployment


async def _task_cost(count: int, *, awaited: bool) -> float:
    """The ledger's CPU seconds for each task, from its submission to its end. None ends before all are submitted."""
    async with _deployed() as deployment:
        before = deployment.ledger_seconds()
        tasks = await asyncio.gather(*(deployment.client.submit("echo", number) for number in range(count)))
        deployment.open.set()
        if not awaited:
            await deployment.ended()
        elif [reply.payload for reply in await asyncio.gather(*tasks)] != list(range(count)):
            raise SystemExit("a task gave the wrong reply")
        return (deployment.ledger_seconds() - before) / count


async def _callback_cost(pending: int, sample: int) -> float:
    """The ledger's CPU seconds for each of the first `sample` callbacks that it delivers of `pending`."""
    delivered: set[str] = set()
    accepting, sampled = asyncio.Event(), asyncio.Event()

    async def receive(request: web.BaseRequest) -> web.Response:
        await request.read()
        await accepting.wait()
        delivered.add(request.headers["webhook-id"])
        if len(delivered) == sample:
            sampled.set()
        return web.Response()

    runner, port = web.ServerRunner(web.Server(receive, handler_cancellation=True)), free_port()
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    try:
        async with _deployed() as deployment:
            deployment.open.set()
            submit, url = deployment.client.submit, f"http://127.0.0.1:{port}/"
            await asyncio.gather(*await asyncio.gather(*(submit("echo", n, callback=url) for n in range(pending))))
            before = deployment.ledger_seconds()
            accepting.set()
            await sampled.wait()
            return (deployment.ledger_seconds() - before) / len(delivered)
    finally:
        await runner.cleanup()


async def _waiters(options: argparse.Namespace) -> bool:
    alone, awaited = [await _task_cost(options.tasks, awaited=each) for each in (False, True)]
    print(f"{options.tasks:,} tasks, of which all succeeded. The ledger's CPU for each:")
    return _report(("with no waiter", alone), ("under asyncio.gather", awaited), _WAITERS_TARGET)


async def _callbacks(options: argparse.Namespace) -> bool:
    few, many = [await _callback_cost(each, options.few * 4 // 5) for each in (options.few, options.many)]
    print("The ledger's CPU for each callback:")
    return _report((f"with {options.few:,} pending", few), (f"with {options.many:,} pending", many), _CALLBACKS_TARGET)


def _report(base: tuple[str, float], loaded: tuple[str, float], target: float) -> bool:
    for name, seconds in (base, loaded):
        print(f"  {name:<24}{seconds * 1e6:>7.0f} µs")
    ratio = loaded[1] / base[1]
    print(f"  {'ratio':<24}{ratio:>7.2f}    target: at most {target}, {'met' if ratio <= target else 'MISSED'}")
    return ratio <= target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    cases = parser.add_subparsers(required=True)
    waiters = cases.add_parser("waiters", help="tasks that one client awaits together")
    waiters.add_argument("--tasks", type=int, default=30_000)
    waiters.set_defaults(run=_waiters)
    callbacks = cases.add_parser("callbacks", help="callbacks that wait for one receiver")
    callbacks.add_argument("--few", type=int, default=500)
    callbacks.add_argument("--many", type=int, default=19_000)
    callbacks.set_defaults(run=_callbacks)
    options = parser.parse_args()
    sys.exit(0 if uvloop.run(options.run(options)) else 1)


if __name__ == "__main__":
    main()
