"""`reach trace`, `top`, `inventory` and `doctor` on real traffic."""

import asyncio
import contextlib
import csv
import io
import os
import pty
import re
import signal
import time

import pytest

from agentreach.events import Events
from agentreach.testing import Stack
from tests.cli.conftest import REACH
from tests.waiting import eventually, metric_reaches


@pytest.fixture(scope="module")
async def stack():
    async with Stack(observers=1) as running:
        yield running


class Tenant:
    def __init__(self, stack, name, token, exits):
        self._stack, self._name, self._token, self._exits = stack, name, token, exits
        self._events = exits.enter_context(Events(stack.routers, token=token))

    async def serve(self, name, capability, handler, **options):
        token = await self._stack.create_token(name, tenant=self._name, call=["*"], offer=["*"])
        agent = self._stack.agent(name, token=token, **options)
        agent.capability(capability)(handler)
        await self._exits.enter_async_context(agent)
        await self._stack.synced()

    async def stored(self, calls):
        async def done():
            return sum(flow.calls for flow in (await asyncio.to_thread(self._events.traffic)).flows) >= calls

        await eventually(done)

    async def in_flight(self, check):
        async def done():
            return check((await asyncio.to_thread(self._events.in_flight)).calls)

        await eventually(done)


@pytest.fixture
async def tenant(stack, cli, name):
    async with contextlib.AsyncExitStack() as exits:
        tenant = Tenant(stack, name, cli.token, exits)
        tenant.client = await exits.enter_async_context(stack.client(cli.token))
        yield tenant


async def echo(payload):
    return payload


def passing_to(capability):
    async def handler(payload, ctx):
        return (await ctx.call(capability, payload)).payload

    return handler


async def test_the_trace_names_the_third_of_four_agents(cli, tenant):
    async def score(payload, ctx):
        await ctx.call("查询征信", payload)
        raise RuntimeError("broke")

    await tenant.serve("shop", "order", passing_to("pay"))
    await tenant.serve("bank", "pay", passing_to("score"))
    await tenant.serve("risk", "score", score, version="v3")
    await tenant.serve("bureau", "查询征信", echo)
    advice = re.search(r"see `reach (trace \w+)`", await cli.fails("call", "order"))[1].split()
    await tenant.stored(4)

    drawn = await cli.ok(*advice)
    assert re.search(
        r"admin → order .*\n└ pay .*\n  └ score +risk v3 .*◀ failed here.*\n    └ 查询征信 +bureau +OK", drawn
    )
    assert drawn.count("◀") == 1 and "Failed at: bank → score on risk v3, with AGENT_ERROR after 1 attempt" in drawn
    assert [hop["at_fault"] for hop in (await cli.json(*advice))["hops"]] == [False, False, True, False]

    failed = await cli.ok("trace")
    assert failed.count(advice[1]) == 3 and "bureau" not in failed
    assert [call["agent"] for call in (await cli.json("trace", "--code", "ok"))["calls"]] == ["bureau"]
    assert not await cli.ok("trace", "--slow", "600")


async def test_mistakes_are_named(cli):
    assert "NOT_FOUND" in await cli.fails("trace", "nothing")
    for arguments, cause in ((("top", "--since", "soon"), "such as 90s"), (("trace", "x", "--all"), "ID or filters")):
        done = await cli.run(*arguments)
        assert done.returncode == 2 and cause in done.stderr


async def test_top_shows_a_stuck_call(cli, tenant):
    release = asyncio.Event()

    async def hang(payload):
        await release.wait()

    await tenant.serve("erp", "book", hang, timeout_seconds=200)
    await tenant.serve("shop", "echo", echo)
    await tenant.client.call("echo")
    stuck = asyncio.create_task(tenant.client.call("book", timeout=250))
    await tenant.stored(1)
    await tenant.in_flight(lambda calls: [call.capability for call in calls] == ["book"])

    shown = await cli.ok("top", "--once", "--since", "1h")
    assert re.search(r"admin +echo +shop +1 ", shown)
    trace_id = re.search(r"\d m?s +PROCESSING +admin +book +erp +(\w{32})", shown)[1]
    read = await cli.json("top", "--since", "1h")
    assert read["traffic"]["flows"][0]["calls"] == 1 and read["in_flight"]["calls"][0]["age_seconds"] > 0
    assert "Still open: admin → book on erp" in await cli.ok("trace", trace_id)

    screen, terminal = pty.openpty()
    environment = cli.environment | {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"}
    live = await asyncio.create_subprocess_exec(REACH, "top", stdout=terminal, env=environment)
    cli.started.append(live)
    os.close(terminal)
    with open(screen, "rb", buffering=0) as drawn:

        def read_until(text):
            seen = b""
            while text.encode() not in seen:
                seen += drawn.read(4096)

        await asyncio.to_thread(read_until, trace_id)
        release.set()
        await stuck
        await asyncio.to_thread(read_until, "In flight: 0 calls")
        live.send_signal(signal.SIGINT)
        assert await live.wait() == 0


async def test_of_a_stuck_chain_only_the_hop_that_the_others_wait_for_is_named(cli, tenant):
    async def hang(payload):
        await asyncio.Event().wait()

    await tenant.serve("erp", "book", hang)
    await tenant.serve("shop", "order", passing_to("book"))
    stuck = asyncio.create_task(tenant.client.call("order", msg_id="stuck"))
    await tenant.in_flight(lambda calls: [call.state for call in calls] == ["PROCESSING"] * 2)
    assert re.findall("Still open: (.*?),", await cli.ok("trace", "stuck")) == ["shop → book on erp"]
    stuck.cancel()


async def test_the_inventory_counts_calls_and_shows_policys_notes(cli, tenant):
    await tenant.serve("shop", "order", passing_to("pay"))
    await tenant.serve("bank", "pay", echo)
    policy = "capabilities:\n  pay:\n    impact: |\n      订单无法支付\n      a|b\n    trigger: =1+1\n"
    await cli.ok("apply", "-f", "-", stdin=policy.encode())
    for _ in range(3):
        await tenant.client.call("order")
    await tenant.stored(6)

    assert re.search(r"shop +bank +pay +agent +reach +3 +0 +订单无法支付 a\|b +=1\+1", await cli.ok("inventory"))
    assert "| 3 | 0 | 订单无法支付 a\\|b | =1+1 |" in await cli.ok("inventory", "--format", "markdown")
    sheet = list(csv.reader(io.StringIO(await cli.ok("inventory", "--format", "csv"))))
    assert sheet[0][0] == "\ufeffSource"
    assert sheet[2] == ["shop", "bank", "pay", "agent", "reach", "3", "0", "订单无法支付 a|b", "'=1+1"]


async def test_the_doctor_reads_real_traffic(cli, tenant):
    release = asyncio.Event()

    async def hold(payload):
        await release.wait()

    async def dawdle(payload):
        await asyncio.sleep(1.6)

    await tenant.serve("bank", "pay", echo, description="Takes a card payment")
    await tenant.serve("mint", "coin", dawdle, description="铸造纪念币")
    for _ in range(2):
        await tenant.serve("erp", "book", hold, description="Books a delivery", timeout_seconds=200)
    rules = "book: {max_concurrency: 1}, coin: {timeout: fast, circuit_breaker: {failure_threshold: 1}}"
    await cli.ok("apply", "-f", "-", stdin=f"capabilities: {{{rules}}}".encode())
    await asyncio.gather(*(tenant.client.call("pay", idempotency_key=f"order-{n}") for n in range(5)))
    await tenant.stored(5)
    assert "No findings from 9 checks of 3 agents and 5 calls" in await cli.ok("doctor", "--strict")

    async def keep_booking():
        async with asyncio.TaskGroup() as calls:
            while not release.is_set():
                calls.create_task(tenant.client.call("book", timeout=250))
                await asyncio.sleep(0.2)

    booking = asyncio.create_task(keep_booking())
    try:
        now = int(time.time() * 1000)
        await asyncio.gather(*(tenant.client.call("pay", idempotency_key=str(now + n)) for n in range(100)))
        await asyncio.gather(*(tenant.client.call("coin") for _ in range(20)), return_exceptions=True)
        await tenant.stored(125)
        await tenant.in_flight(lambda calls: len(calls) > 12)
        done = await cli.run("doctor", "--strict")
    finally:
        release.set()
        await booking
    headings = re.findall(r"^\S+: \S+$", done.stdout, re.M)
    assert headings == ["growing-queue: book", "tight-timeout: coin", "timestamp-keys: pay", "no-fallback: pay"]
    assert done.returncode == 1 and "Fix: Raise capabilities.book.max_concurrency from 1." in done.stdout


async def test_without_an_observer_the_registry_still_tells_something(cli, tenant, stack):
    await tenant.serve("bank", "pay", echo)
    await stack.processes["observer"].stop()
    try:
        await metric_reaches(stack, "reach_observer_linked", 0)
        listed, examined = await cli.run("inventory"), await cli.json("doctor")
        assert re.search(r"- +bank +pay +agent +reach +- +-", listed.stdout) and listed.returncode == 0
        assert "Left out sources, calls and failures" in listed.stderr
        assert [each["check"] for each in examined["findings"]] == ["vague-description"]
        assert "tight-timeout" in examined["left_out"] and "observer" in examined["unobserved"]
        assert "observer" in await cli.fails("top")
    finally:
        await stack.processes["observer"].start()
        await metric_reaches(stack, "reach_observer_linked", 1)
