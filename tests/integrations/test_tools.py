"""`reach.tools()`, without a framework: what a model is offered, and what it reads."""

import asyncio
import json
import re
from typing import Literal

import pytest
from pydantic import BaseModel

from agentreach import Client, InputRequired, ReachError, Rejected
from agentreach.testing import Stack
from tests.gateway.approvals import decide, require_approval
from tests.waiting import eventually, fails

READ = {"idempotent": True}


class Order(BaseModel):
    sku: str
    speed: Literal["slow", "fast"] = "slow"


async def echo(payload):
    return payload


def ticket_in(words):
    return re.search(r'reach_resume="(.+?)"', words)[1]


async def test_a_tool_has_its_capabilitys_name_description_and_schema(offer, reach, sync_reach, name):
    async def order(order: Order):
        """Orders a product."""
        return {"ordered": order.sku}

    await offer(order=(order, {"examples": ["Buy tea"]}), hidden=echo)
    (tool,) = await reach.tools(f"{name}.*", exclude=["*.hidden"])
    assert (tool.name, tool.description) == (f"{name}_order", "Orders a product.\nExample: Buy tea")
    assert (tool.input_schema["required"], tool.input_schema["properties"]["sku"]["type"]) == (["sku"], "string")
    assert await tool(sku="茶") == '{"ordered":"茶"}'
    (blocking,) = sync_reach.tools(f"{name}.order")
    assert await asyncio.to_thread(blocking, sku="A") == '{"ordered":"A"}'
    with pytest.raises(RuntimeError, match="await it"):
        tool.run_sync({"sku": "A"})


async def test_a_token_is_offered_only_what_it_may_call(offer, stack, name):
    await offer(get=echo, delete=echo)
    async with stack.client(await stack.create_token(name, call=[f"{name}.get"])) as limited:
        await stack.synced()
        assert [tool.name for tool in await limited.tools()] == [f"{name}_get"]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"timeout": 3}, TypeError),
        ({"call_options": {"idempotency_key": "k"}}, TypeError),
        ({"call_options": {"timeout": -1}}, ReachError),
    ],
)
async def test_a_wrong_option_is_for_the_programmer_to_read(reach, options, error):
    with pytest.raises(error):
        await reach.tools(**options)


async def test_failures_say_what_to_do_next(offer, reach, stack, name):
    async def order(order: Order):
        if order.sku == "crash":
            raise RuntimeError
        raise Rejected("sold out", {"try": "B"})

    await offer(order=order, price=(order, READ))
    fallback = {"payload": {"price": 0}, "message": "Prices are down"}
    await stack.apply({"capabilities": {f"{name}.price": {"fallback": fallback}}})
    write, read = await reach.tools(f"{name}.*")
    assert re.fullmatch(r"INVALID: .*speed.*\nNothing was done. Correct .*", await write(sku="A", speed="now"))
    assert re.fullmatch(r'REJECTED: .*sold out\n{"try":"B"}\n.*Do not send it again unchanged.', await write(sku="A"))
    assert re.fullmatch(r"AGENT_ERROR: .*\nPart of it may have been done. .*", await write(sku="crash"))
    assert re.fullmatch(r'FALLBACK: .*Prices are down.*not the real answer:\n{"price":0}', await read(sku="crash"))
    for arguments in ('{"sku": ', "[1]", {"sku": "A", "reach_resume": "none"}):
        assert (await write.run(arguments)).startswith("INVALID")
    assert (await write(sku="A", reach_resume="")).startswith("REJECTED")


async def test_numbers_keep_their_digits(offer, reach, name):
    await offer(echo=echo)
    (tool,) = await reach.tools(f"{name}.*")
    assert await tool.run('{"amount": 1.000000000000000001}') == '{"amount":1.000000000000000001}'


async def test_a_question_is_answered_in_its_session(offer, reach, name):
    async def book(text: str, ctx):
        if not ctx.session_id:
            yield "One moment."
            raise InputRequired("Which day?", {"choices": ["Monday"]})
        yield f"Booked for {text}"

    await offer(book=book, other=book)
    tool, other = await reach.tools(f"{name}.*")
    asked = await tool(text="Oslo")
    assert asked.startswith('One moment.\nINPUT_REQUIRED: Which day?\n{"choices":["Monday"]}\nCall this tool again')
    assert (await tool(text="Monday", reach_resume=ticket_in(asked)[:-1])).startswith("INVALID")
    assert (await other(text="Monday", reach_resume=ticket_in(asked))).startswith("INVALID")
    assert await tool(text="Monday", reach_resume=ticket_in(asked)) == '["Booked for Monday"]'


async def test_a_call_that_waits_for_approval_is_asked_for_once_and_collected_later(
    agents, reach, stack, http, name, monkeypatch
):
    monkeypatch.setattr("agentreach.client.tool_calls._COLLECT_SECONDS", 0.05)
    refunds = await agents.sdk()
    await require_approval(stack, name)
    (tool,) = await reach.tools(name)
    ticket = ticket_in(waiting := await tool(amount=900))
    assert waiting.startswith("AWAITING_APPROVAL") and "once a person approves" in waiting
    assert ticket_in(await tool(amount=900)) == ticket_in(await tool(amount=900, reach_resume=ticket)) == ticket
    assert not refunds.hits
    await decide(stack, http, task_id := ticket.split("/")[1])
    await reach.task(task_id)
    monkeypatch.undo()
    (after_a_restart,) = await reach.tools(name)
    assert await after_a_restart(amount=900, reach_resume=ticket) == '{"amount":900}'
    assert await tool(amount=900, reach_resume=ticket) == '{"amount":900}'
    assert len(refunds.hits) == 1
    assert ticket_in(await tool(amount=900)) != ticket


async def test_a_write_with_an_unknown_outcome_is_not_repeated(agents, reach, name):
    payments = await agents.http("lose", "echo")
    (tool,) = await reach.tools(name)
    for arguments in ({"to": "A", "amount": 5}, {"to": "A", "amount": 5}, {"amount": 5, "to": "A"}):
        assert re.fullmatch(r"OUTCOME_UNKNOWN: .*\nIt may or may not .*", await tool(**arguments))
    assert len(payments.hits) == 1
    assert await tool(to="B", amount=5) == '{"to":"B","amount":5}'


async def test_a_write_that_a_framework_gave_up_on_is_joined_by_the_next_try(agents, reach, name):
    payments = await agents.sdk("hold")
    (tool,) = await reach.tools(name)
    first = asyncio.create_task(tool(amount=5))
    await eventually(lambda: payments.hits)
    first.cancel()
    await asyncio.wait([first])
    payments.release.set()
    assert re.fullmatch(r'It did not run again.*\n{"amount":5}', await tool(amount=5))
    assert len(payments.hits) == 1
    assert await tool(amount=5) == '{"amount":5}'
    assert len(payments.hits) == 2


async def test_writes_work_without_a_ledger_and_are_still_not_repeated(name):
    async def pay(payload):
        hits.append(payload)
        if payload["slow"]:
            await asyncio.Event().wait()

    hits = []
    async with Stack(ledgers=0) as stack, Client(stack.routers, token=stack.token) as reach:
        agent = stack.agent(name, drain_seconds=0.1)
        agent.capability(name)(pay)
        async with agent:
            await stack.synced()
            (tool,) = await reach.tools(name)
            assert await tool(slow=False) == "null"
            first = asyncio.create_task(tool(slow=True))
            await eventually(lambda: len(hits) == 2)
            first.cancel()
            await asyncio.wait([first])
            assert (await tool(slow=True)).startswith("OUTCOME_UNKNOWN: this was not sent")
    assert len(hits) == 2


async def test_a_search_finds_and_calls_within_its_patterns(offer, reach, name):
    things = [f"widget{number}" for number in range(200)]
    await offer(
        **{f"in.list_{thing}": (echo, {"description": f"Lists the {thing} records"}) for thing in things},
        **{f"out.refund{number}": (echo, {"description": "Refund a customer's payment"}) for number in range(20)},
        **{"in.giveRefund": echo, "in.weather": (echo, {"description": "查询城市明天的天气预报"})},
    )
    search, call = await reach.tools(f"{name}.in.*")
    assert (search.name, call.name) == ("reach_search", "reach_call")

    async def found(query):
        return [json.loads(line)["name"].removeprefix(name) for line in (await search(query=query)).splitlines()]

    assert (await found("list widget123 records"))[0] == ".in.list_widget123"
    assert (await found("苏州明天的天气"))[0] == ".in.weather"
    # The router's best are all outside the pattern, and it does not rank what has no description.
    refunds = await found("Refund a customer's payment")
    assert refunds[0] == ".in.giveRefund" and all(each.startswith(".in.") for each in refunds)
    assert await call(name=f"{name}.in.giveRefund", arguments={"payload": {"order": 7}}) == '{"order":7}'
    for arguments in ({"name": f"{name}.out.refund1"}, {"name": f"{name}.in.*"}, {"name": 5}, {}):
        assert (await call.run(arguments)).startswith("INVALID: no tool named")
    assert (await call(name=f"{name}.in.giveRefund", order=7)).startswith("INVALID")
    assert (await search()).startswith("INVALID")
    assert len(await reach.tools(f"{name}.in.*", search=False)) == 202


async def test_a_search_finds_what_has_registered_since(offer, reach, name):
    search, _ = await reach.tools(f"{name}.*", search=True)
    assert (await search(query="forecast")).startswith("None of the 0 tools")
    await offer(forecast=echo)
    assert json.loads(await search(query="forecast"))["name"] == f"{name}.forecast"


async def test_a_handler_is_offered_its_own_capability_only_by_name(offer, reach, name):
    async def plan(patterns, ctx):
        return [tool.name for tool in await ctx.tools(*patterns)]

    def plan_blocking(payload, ctx):
        return [tool(n=1) for tool in ctx.tools(f"{name}.echo")]

    await offer(plan=plan, blocking=plan_blocking, echo=echo)
    assert (await reach.call(f"{name}.plan", [f"{name}.*"])).payload == [f"{name}_blocking", f"{name}_echo"]
    assert (await reach.call(f"{name}.plan", [f"{name}.plan"])).payload == [f"{name}_plan"]
    assert (await reach.call(f"{name}.blocking")).payload == ['{"n":1}']


async def test_a_revoked_token_ends_the_run(offer, stack, name):
    await offer(echo=echo)
    created = await asyncio.to_thread(stack.control.create_token, name, call=["*"])
    async with stack.client(created.token) as client:
        (tool,) = await eventually(lambda: client.tools(f"{name}.*"))
        await asyncio.to_thread(stack.control.revoke_token, created.id)
        await stack.synced()
        await fails("UNAUTHENTICATED", tool())
