"""What the demo shows. A step's docstring is its heading; it prints what came back, then checks it."""

import asyncio
import contextlib
import importlib.util
import json
from collections import Counter
from time import monotonic
from typing import Any

from agentreach import ReachError
from agentreach.events import Events
from agentreach.testing import Stack
from agentreach.v1.events_pb2 import TraceResponse
from reach_cli.demo.refund import refund
from reach_cli.demo.shop import EXAMPLES, MAX_WAIT_SECONDS, ORDER, Shop, expect, say
from reach_cli.render import output, traces

_ORDERS = 200


async def tour() -> None:
    """Starts the stack, takes the steps in turn, and stops it all."""
    started = monotonic()
    observed = bool(importlib.util.find_spec("chdb"))
    steps = [cast, call, stream, split, crash, breaker, refund, *([failure] if observed else [])]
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


async def cast(shop: Shop) -> None:
    """Agents register, each with a token for its own work alone"""
    await shop.open()
    listed = await asyncio.to_thread(shop.stack.control.instances)
    for each in listed:
        offers = ", ".join(capability.id for capability in each.agent.capabilities)
        say(f"{each.agent.name:<18} {each.agent.version}  {each.agent.protocol:<10} {offers}")
    expect(len(listed) == len(shop.instances), "every agent to stay listed")


async def call(shop: Shop) -> None:
    """A call: the storefront asks for place-order, and that agent for check-inventory"""
    reply = await shop.client.call("place-order", ORDER)
    say(f"-> {json.dumps(ORDER)}")
    say(f"<- {json.dumps(reply.payload)}")
    say(f"answered by {reply.agent} {reply.version}, trace {reply.trace_id}")
    expect(reply.payload["status"] == "confirmed", "a confirmed order")


async def stream(shop: Shop) -> None:
    """A streamed reply: each chunk arrives as the agent makes it"""
    started, chunks = monotonic(), 0
    async for chunk in shop.client.stream("track-order", ORDER):
        say(f"{monotonic() - started:.1f} s  {chunk}")
        chunks += 1
    expect(chunks == 3, "three chunks")


async def split(shop: Shop) -> None:
    """A gray release: policy splits the stock checks between two versions, then changes live"""
    for old, new in ((90, 10), (50, 50)):
        await shop.split(v1=old, v2=new)
        seen = Counter([_outcome(await shop.order()) for _ in range(_ORDERS)])
        say(f"split {old}/{new}, {_ORDERS} orders: {_tally(seen)}")
        for version, weight in (("v1", old), ("v2", new)):
            share = 100 * seen[f"confirmed by {version}"] / _ORDERS
            expect(abs(share - weight) <= 2, f"{weight}% of the orders on {version}")


async def crash(shop: Shop) -> None:
    """A crash: one of the two v2 instances is killed while orders flow"""
    await shop.split(v1=0, v2=100)
    answers = [await shop.order() for _ in range(20)]
    serving = Counter(answer.get("inventory_instance", "none") for answer in answers)
    say(f"before, {len(answers)} orders: {_by_instance(answers)}")
    expect(len(serving) == 2 and "none" not in serving, "two instances to share the orders")

    victim, answers = min(serving), []

    async def keep_ordering(killer: bool) -> None:
        for number in range(_ORDERS // 4):
            if killer and number == 10:
                await shop.instances[victim].kill()
                say(f"kill -9 on instance {victim}")
            answers.append(await shop.order())

    await asyncio.gather(*(keep_ordering(killer=not worker) for worker in range(4)))
    confirmed = sum(answer["status"] == "confirmed" for answer in answers)
    say(f"around the kill, {confirmed} of {len(answers)} orders confirmed: {_by_instance(answers)}")
    expect(confirmed == _ORDERS, "every order to be confirmed")


async def breaker(shop: Shop) -> None:
    """An outage: v1 takes all stock checks and loses its data, so its breaker opens"""
    await shop.split(v1=100, v2=0)
    away = shop.stock_file.rename(shop.stock_file.with_suffix(".away"))
    seen = await _order_until(shop, "manual review (BREAKER_OPEN)")
    expect(seen["manual review (AGENT_ERROR)"], "failures before the breaker opened")
    say("the breaker is open: v1 is left alone, and the order agent gets the policy's fallback")
    away.rename(shop.stock_file)
    say("v1 has its data back; the next probe closes the breaker")
    await _order_until(shop, "confirmed by v1")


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


async def _order_until(shop: Shop, outcome: str) -> Counter[str]:
    seen: Counter[str] = Counter()
    deadline = monotonic() + MAX_WAIT_SECONDS
    while not seen[outcome] and monotonic() < deadline:
        await asyncio.sleep(0.1)
        seen[_outcome(await shop.order())] += 1
    say(f"{seen.total()} orders: {_tally(seen)}")
    expect(seen[outcome], f"an order to end as {outcome}")
    return seen


def _outcome(answer: dict[str, Any]) -> str:
    if answer["status"] == "confirmed":
        return f"confirmed by {answer['inventory_version']}"
    return f"{answer['status']} ({answer['reason']})"


def _by_instance(answers: list[dict[str, Any]]) -> str:
    return _tally(Counter(f"by {each.get('inventory_instance') or _outcome(each)}" for each in answers))


def _tally(seen: Counter[str]) -> str:
    return ", ".join(f"{count} {outcome}" for outcome, count in seen.items())
