"""A handler's call that needs approval waits for it. Nothing runs after its caller was told that it failed."""

import asyncio

import pytest

from agentreach import ReachError
from tests.promises.observing import approvals, until_waiting
from tests.waiting import code_of, eventually, fails

AMOUNT = {"amount": 900}


@pytest.fixture
def pay(name):
    return f"{name}-pay"


@pytest.fixture
async def payments(agents, rules, pay):
    await rules({pay: {"approval": {}}})
    return await agents.http(capability=pay)


@pytest.fixture
def asked(reach, pay):
    """The one open request for approval."""

    async def find():
        (approval,) = await eventually(lambda: approvals(reach, pay))
        return approval

    return find


@pytest.fixture
async def begin():
    """Runs a call in the background, for no longer than the test."""
    started = []
    yield lambda call: started.append(asyncio.ensure_future(call)) or started[-1]
    for call in started:
        call.cancel()
    await asyncio.gather(*started, return_exceptions=True)


def relay(capability, **options):
    async def handle(payload, ctx):
        return (await ctx.call(capability, payload, **options)).payload

    return handle


def blocking_relay(capability):
    return lambda payload, ctx: ctx.call(capability, payload).payload


def keyed_relay(capability):
    return relay(capability, idempotency_key="k")


def streaming_relay(capability):
    async def handle(payload, ctx):
        (chunk,) = [chunk async for chunk in ctx.stream(capability, payload)]
        return chunk

    return handle


def mentions_approval(reports):
    return any("approv" in f"{each.state} {each.message}".lower() for each in reports)


async def decide(person, approval, decision="approve"):
    await person.ask("Decide", token=approval.token, decision=decision)


async def is_withdrawn(boss, approval, payments):
    (closed,) = await eventually(lambda: approvals(boss, approval.capability, closed=True))
    await fails("EXPIRED", decide(boss, approval))
    return closed.receipt.decision == "withdrawn" and not payments.hits


@pytest.mark.parametrize("handler", [relay, blocking_relay, keyed_relay, streaming_relay])
async def test_the_caller_sees_progress_and_then_the_reply(
    agents, reach, boss, payments, asked, begin, name, pay, handler
):
    await agents.serve(handler(pay))
    reports = []
    call = begin(reach.call(name, AMOUNT, on_progress=reports.append))
    approval = await asked()
    await eventually(lambda: mentions_approval(reports) or call.done())
    assert not (call.done() or payments.hits)
    await decide(boss, approval)
    assert ((await call).payload, len(payments.hits)) == (AMOUNT, 1)


async def test_the_wait_outlasts_the_idle_timeout_of_every_hop(
    agents, reach, boss, payments, asked, begin, rules, name, pay
):
    await agents.serve(relay(pay), f"{name}-middle")
    await agents.serve(relay(f"{name}-middle"))
    await rules({name: {"timeout": 1.5}, f"{name}-middle": {"timeout": 1.5}})
    reports = []
    call = begin(reach.call(name, AMOUNT, on_progress=reports.append))
    approval = await asked()
    await asyncio.wait([call], timeout=2.5)
    assert not call.done()
    assert mentions_approval(reports)
    await decide(boss, approval)
    assert ((await call).payload, len(payments.hits)) == (AMOUNT, 1)


async def test_the_idle_timeout_holds_again_after_the_decision(
    agents, reach, boss, payments, asked, begin, policy, name, pay
):
    async def hang_afterwards(payload, ctx):
        await ctx.call(pay, payload)
        await asyncio.Event().wait()

    await agents.serve(hang_afterwards, idempotent=True)
    await policy(timeout=1.5, retry={"max_retries": 0})
    call = begin(reach.call(name, AMOUNT))
    await decide(boss, await asked())
    await fails("TIMEOUT", asyncio.wait_for(call, 20))
    assert len(payments.hits) == 1


async def test_a_rejection_reaches_the_handler_as_denied(agents, reach, boss, payments, asked, begin, name, pay):
    async def explain(payload, ctx):
        try:
            await ctx.call(pay, payload)
        except ReachError as error:
            return error.code

    await agents.serve(explain)
    call = begin(reach.call(name, AMOUNT))
    await decide(boss, await asked(), "reject")
    assert ((await call).payload, payments.hits) == ("DENIED", [])


@pytest.mark.parametrize("handler", [relay, blocking_relay])
async def test_the_request_is_withdrawn_when_the_caller_leaves(
    agents, reach, boss, payments, asked, begin, name, pay, handler
):
    await agents.serve(handler(pay))
    call = begin(reach.call(name, AMOUNT))
    approval = await asked()
    assert call.cancel()
    assert await is_withdrawn(boss, approval, payments)


async def test_the_request_is_withdrawn_at_the_callers_deadline(agents, reach, boss, payments, name, pay):
    await agents.serve(relay(pay), idempotent=True)
    await fails("TIMEOUT", reach.call(name, AMOUNT, timeout=2))
    (approval,) = await eventually(lambda: approvals(boss, pay, closed=True))
    assert await is_withdrawn(boss, approval, payments)


async def test_the_request_is_withdrawn_when_the_handler_answers_without_it(
    agents, reach, boss, payments, asked, name, pay
):
    seen = []

    async def give_up(payload, ctx):
        nested = asyncio.create_task(code_of(ctx.call(pay, payload)))
        seen.append(await asked())
        nested.cancel()
        return "not paid"

    await agents.serve(give_up)
    assert (await reach.call(name, AMOUNT)).payload == "not paid"
    assert await is_withdrawn(boss, seen[0], payments)


async def test_a_task_waits_for_its_handlers_approval(agents, reach, boss, payments, asked, name, pay):
    await agents.serve(relay(pay))
    task = await reach.submit(name, AMOUNT)
    await decide(boss, await asked())
    assert ((await task).payload, len(payments.hits)) == (AMOUNT, 1)


async def test_cancelling_a_task_withdraws_its_handlers_request(agents, reach, boss, payments, asked, name, pay):
    await agents.serve(relay(pay))
    task = await reach.submit(name, AMOUNT)
    approval = await asked()
    await task.cancel()
    assert await is_withdrawn(boss, approval, payments)


async def test_waits_and_rejections_leave_the_breaker_closed(
    agents, reach, boss, payments, asked, begin, policy, name, pay
):
    await agents.serve(relay(pay))
    await policy(circuit_breaker={"min_calls": 0, "failure_threshold": 0, "open_seconds": 60})
    codes = []
    for decision in ("reject", "reject", "approve"):
        call = begin(code_of(reach.call(name, AMOUNT)))
        await eventually(lambda call=call: call.done() or approvals(reach, pay))
        assert not call.done(), call.result()
        await decide(boss, await asked(), decision)
        codes.append(await call)
    assert [code == "OK" for code in codes] == [False, False, True]


async def test_submit_detaches_the_request_from_the_call(agents, reach, boss, payments, asked, name, pay):
    async def detach(payload, ctx):
        return (await ctx.submit(pay, payload)).id

    await agents.serve(detach)
    task = reach.task((await reach.call(name, AMOUNT)).payload)
    await decide(boss, await asked())
    assert ((await task).payload, len(payments.hits)) == (AMOUNT, 1)


@pytest.mark.parametrize("way", ["call", "submit"])
async def test_the_first_caller_of_the_chain_cannot_approve(
    agents, approver, boss, payments, asked, begin, name, pay, way
):
    async def submit(payload, ctx):
        return (await (await ctx.submit(pay, payload))).payload

    await agents.serve(relay(pay) if way == "call" else submit, f"{name}-middle")
    await agents.serve(relay(f"{name}-middle"))
    ann = await approver("ann")
    call = begin(ann.call(name, AMOUNT))
    approval = await asked()
    await fails("FORBIDDEN", decide(ann, approval))
    await decide(boss, approval)
    assert ((await call).payload, len(payments.hits)) == (AMOUNT, 1)


async def test_a_denial_two_hops_down_is_not_asked_again(agents, payments, asked, boss, reach, begin, pay, name):
    await agents.serve(relay(pay), f"{name}-middle", idempotent=True)
    await agents.serve(relay(f"{name}-middle"), idempotent=True)
    call = begin(reach.call(name, AMOUNT))
    await boss.ask("Decide", token=(await asked()).token, decision="reject")
    assert not (await fails("AGENT_ERROR", call, "DENIED")).retryable


async def test_a_queued_nested_write_does_not_start_after_its_handler_has_failed(
    stack, agents, rules, reach, begin, pay, name
):
    payments, may_fail = await agents.http("hold", "echo", capability=pay), asyncio.Event()
    await rules({pay: {"max_concurrency": 1}})
    first = begin(reach.call(pay, "first"))
    await eventually(lambda: payments.running)

    async def crash():
        await may_fail.wait()
        raise RuntimeError

    async def handle(payload, ctx):
        await asyncio.gather(ctx.call(pay, "nested"), crash())

    await agents.serve(handle)
    outer = begin(reach.call(name))
    await until_waiting(stack, pay, 1)
    may_fail.set()
    await fails("AGENT_ERROR", outer)
    await until_waiting(stack, pay, 0)
    payments.release.set()
    await first
    assert len(payments.hits) == 1
