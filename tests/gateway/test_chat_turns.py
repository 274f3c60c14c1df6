"""Questions, approvals and retries in a chat. None of them makes a second write."""

import asyncio
import re

import openai
import pytest

from agentreach import InputRequired
from tests.gateway.approvals import decide, require_approval
from tests.gateway.chat import FrontEnd, openai_client, refused
from tests.relay import Relay
from tests.waiting import eventually


def task_in(reply):
    return re.search(r"task ([0-9a-f]{32})", reply)[1]


def booking(runs):
    trips = {}

    async def book(payload, ctx):
        runs.append(payload)
        if ctx.conversation not in trips:
            trips[ctx.conversation] = payload["text"]
            raise InputRequired("Which day?", {"choices": ["Monday"]})
        return f"{trips.pop(ctx.conversation)} on {payload['text']}"

    return book


async def test_an_answer_reaches_the_instance_that_asked_through_any_gateway(stack, agents, chat):
    runs = []
    await asyncio.gather(*(agents.serve(booking(runs)) for _ in range(3)))
    other = FrontEnd(chat.client, chat.model)
    assert (await chat.say("Oslo")).startswith('Which day?\n\n{"choices":["Monday"]}\n\n[agent-reach]: #')
    await other.say("Oslo")
    chat.messages.append({"role": "assistant", "content": ""})  # As a turn that failed leaves it.
    async with openai_client(stack.gateways[1], stack.token) as chat.client:
        assert await chat.say("Monday") == "Oslo on Monday"
        assert await other.say("Friday") == "Oslo on Friday"
        assert runs[2]["messages"][1]["content"] == 'Which day?\n\n{"choices":["Monday"]}'
        assert (await chat.say("Rome")).startswith("Which day?")


async def test_with_auto_an_answer_is_not_matched_again(stack, agents, name):
    await agents.serve(booking([]), description="Books a trip to a city")
    await agents.sdk(capability=f"{name}-calendar", description="Lists the meetings of next Monday")
    async with openai_client(stack.gateways[0], await stack.create_token(name, call=[f"{name}*"])) as client:
        chat = FrontEnd(client, "auto")
        await chat.say("book a trip")
        assert await chat.say("the meetings of next Monday") == "book a trip on the meetings of next Monday"


async def test_a_bookmark_cannot_be_edited_or_used_with_another_token(stack, agents, client, name):
    await agents.serve(booking(runs := []))
    chat = FrontEnd(client, name)
    question = await chat.say("Oslo")
    chat.messages[-1]["content"] = question.replace("#W", "#X")
    await refused(400, "INVALID", chat.say("Monday"), "new chat")
    chat.messages[-1]["content"], chat.client = question, client.with_options(api_key=await stack.create_token(name))
    await refused(400, "INVALID", chat.say("Monday"), "new chat")
    assert len(runs) == 1


async def test_an_approved_result_is_collected_and_the_chat_goes_on(stack, agents, http, chat, name):
    async def refund(text: str):
        runs.append(text)
        yield "refunded "
        yield text

    runs = []
    await agents.serve(refund)
    await require_approval(stack, name)
    first = await chat.say("order 7")
    assert first.startswith("This request needs approval")
    if chat.stream:
        assert task_in(await chat.say("well?")) == task_in(first)
    await decide(stack, http, task_in(first))
    before = chat.messages
    assert (await chat.say("and now?")).endswith("the earlier request:\n\nrefunded order 7")
    chat.messages = before  # The person asks for the reply again.
    assert (await chat.say("and now?")).endswith("refunded order 7")
    assert runs == ["order 7"]
    assert task_in(await chat.say("order 8")) != task_in(first)


async def test_a_request_can_be_withdrawn_and_says_whether_it_ran(stack, agents, client, http, name):
    agent = await agents.sdk("hold")
    await require_approval(stack, name)
    chat = FrontEnd(client, name)
    task = task_in(await chat.say("order 7"))
    assert re.search("ended with CANCELLED.*It did not run", await chat.say("Cancel."), re.DOTALL)
    assert task not in await (await http.get("/v1/approvals")).text()
    await decide(stack, http, task_in(await chat.say("order 8")))
    await eventually(lambda: agent.running)
    assert "may have acted" in await chat.say("cancel")
    assert len(agent.hits) == 1


@pytest.fixture
def retrying(client, name):
    return FrontEnd(client.with_options(max_retries=2), name)


async def test_the_same_request_twice_runs_twice(agents, retrying):
    agent = await agents.sdk()
    for _ in range(2):
        retrying.messages = []
        await retrying.say("pay 5")
    assert len(agent.hits) == 2


async def test_a_write_that_failed_is_not_retried(agents, retrying):
    agent = await agents.sdk("fail", "echo")
    await refused(502, "AGENT_ERROR", retrying.say("pay 5"))
    assert len(agent.hits) == 1


async def test_a_rate_limit_says_when_to_come_back(agents, policy, client, name):
    agent = await agents.http()
    await policy(rate_limit={"per_minute": 1})
    await FrontEnd(client, name).say("a")
    error = await refused(429, "RATE_LIMITED", FrontEnd(client, name, stream=True).say("a"))
    assert (error.type, len(agent.hits)) == ("rate_limit_error", 1)
    assert int(error.response.headers["Retry-After"]) > 1


async def test_a_write_that_did_not_run_is_retried(agents, policy, retrying):
    agent = await agents.http(429, "echo")
    await policy(retry={"max_retries": 0})
    assert (await retrying.say("pay 5")).startswith("pay 5")
    assert len(agent.hits) == 2


@pytest.mark.parametrize("stream", [False, True])
async def test_a_retry_after_a_lost_connection_takes_over_the_running_write(stack, agents, name, stream):
    agent = await agents.sdk("hold")
    async with (
        Relay(stack.gateways[0].removeprefix("http://")) as relay,
        openai_client(f"http://{relay.address}", stack.token, max_retries=2) as client,
    ):
        saying = asyncio.ensure_future(FrontEnd(client, name, stream).say("pay 5"))
        await eventually(lambda: agent.running)
        await relay.cut()
        # The gateway has noticed by the time that it has served another request.
        await client.models.retrieve(name)
        agent.release.set()
        assert (await saying).startswith("pay 5")
    assert (len(agent.hits), agent.cancelled) == (1, 0)


async def test_a_write_whose_client_times_out_and_gives_up_runs_once_and_is_stopped(agents, client, name):
    agent = await agents.sdk("hold")
    await client.models.retrieve(name)
    with pytest.raises(openai.APITimeoutError):
        await FrontEnd(client.with_options(max_retries=1, timeout=0.5), name).say("pay 5")
    await eventually(lambda: agent.cancelled)
    assert len(agent.hits) == 1


async def test_a_retry_of_an_unknown_try_needs_a_key_or_a_read(agents, client, name):
    write, read = await asyncio.gather(agents.http(), agents.http(capability=f"{name}-read", idempotent=True))
    retry, keyed = {"x-stainless-retry-count": "1"}, {"Idempotency-Key": "k"}
    error = await refused(502, "OUTCOME_UNKNOWN", FrontEnd(client, name).say("a", extra_headers=retry))
    assert (error.response.headers["x-should-retry"], write.hits) == ("false", [])
    first = await FrontEnd(client, name).say("a", extra_headers=keyed)
    assert await FrontEnd(client, name).say("a", extra_headers=keyed | retry) == first
    await refused(409, "KEY_CONFLICT", FrontEnd(client, name).say("b", extra_headers=keyed))
    await FrontEnd(client, f"{name}-read").say("a", extra_headers=retry)
    assert (len(write.hits), len(read.hits)) == (1, 1)
