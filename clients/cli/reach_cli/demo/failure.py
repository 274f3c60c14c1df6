"""The demo's step with the observer in it."""

import asyncio
import contextlib

from agentreach import ReachError
from agentreach.events import Events
from agentreach.v1.events_pb2 import TraceResponse
from reach_cli.demo.shop import MAX_WAIT_SECONDS, ORDER, Shop, expect, say
from reach_cli.render import output, traces


async def failure(shop: Shop) -> None:
    """Finding a failure: v1 loses its data again, and the order's trace names the hop"""
    await shop.split(v1=100, v2=0)
    shop.stock_file.unlink()
    reply = await shop.client.call("place-order", ORDER)
    say(f"the storefront sees only: {reply.payload['status']}")
    say(f"$ reach trace {reply.trace_id}")
    found = TraceResponse()
    with Events(context=shop.stack.context) as events:
        async with asyncio.timeout(MAX_WAIT_SECONDS):
            while sum(not hop.state for hop in found.hops) < 2:
                await asyncio.sleep(0.1)
                with contextlib.suppress(ReachError):
                    found = await asyncio.to_thread(events.trace, reply.trace_id)
    output.line()
    traces.draw(found)
    at_fault = [hop.call.capability for hop in found.hops if hop.at_fault]
    expect(at_fault == ["check-inventory"], "the trace to name check-inventory")
