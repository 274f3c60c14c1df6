"""Runs clients/typescript/test/bench.ts against a stack of its own: `python -m tests.typescript.bench`."""

import asyncio

from agentreach.testing import Stack
from tests.typescript import node


async def echo(payload):
    return payload


async def count(payload):
    for number in range(payload):
        yield {"text": f"word {number}"}


async def main():
    async with Stack() as stack:
        agent = stack.agent("py")
        agent.capability("echo")(echo)
        agent.capability("count")(count)
        async with agent:
            await stack.synced()
            print(await asyncio.to_thread(node.run, "node", "build/test/bench.js", REACH_CONTEXT=stack.context))


if __name__ == "__main__":
    node.install_tools()
    node.tsc("--noCheck")
    asyncio.run(main())
