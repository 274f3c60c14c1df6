"""An agent for the SDK of release 0.1.0. Its name is its argument."""

import itertools
import sys

from pydantic import BaseModel

from agentreach import Agent

name, runs = sys.argv[1], itertools.count(1)
agent = Agent(name)


class Order(BaseModel):
    count: int
    limit: float = float("inf")


@agent.capability(f"{name}.double", idempotent=True)
async def double(payload: Order):
    return payload.count * 2


@agent.capability(f"{name}.count")
async def count(payload):
    for number in range(payload):
        yield number


@agent.capability(f"{name}.write")
def write(payload):
    return next(runs)


@agent.capability(f"{name}.relay")
async def relay(payload, ctx):
    return (await ctx.call(payload, {"count": 4})).payload


agent.run()
