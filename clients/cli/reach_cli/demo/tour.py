"""Starts the stack, takes the steps in turn, and stops it all."""

import importlib.util
from time import monotonic

from agentreach.testing import Stack
from reach_cli.demo.failure import failure
from reach_cli.demo.shop import EXAMPLES, Shop
from reach_cli.demo.steps import STEPS
from reach_cli.render import output


async def run() -> None:
    started = monotonic()
    observed = bool(importlib.util.find_spec("chdb"))
    steps = [*STEPS, failure] if observed else STEPS
    observer = ", the observer" if observed else ""
    output.line(f"Starting etcd, the registry, the governor, the ledger{observer} and a router.")
    async with Stack(observers=int(observed)) as stack:
        token = await stack.create_token("storefront", call=["place-order", "track-order", "refund"])
        async with stack.client(token) as client:
            shop = Shop(stack, client)
            for number, step in enumerate(steps, 1):
                output.line()
                output.line(f"{number}. {step.__doc__}", "bold")
                await step(shop)
    output.line()
    output.line(f"All {len(steps)} steps passed in {monotonic() - started:.0f} s. Everything has stopped.", "green")
    output.line(f"The agents and their policy are in {EXAMPLES}")
    output.line("Run `reach dev` to try your own.")
