"""An OpenAI client talks to agents of any other protocol."""

import asyncio
import json

import aiohttp
import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import BaseModel

from agentreach import Rejected
from tests.gateway.chat import FrontEnd, openai_client, refused, user
from tests.waiting import eventually

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
TOOL = {"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


class Order(BaseModel):
    order: int = 0


class Talk(BaseModel):
    text: str
    messages: list[dict] = []


async def shout(text: str):
    return text.upper()


def recording(seen):
    async def handler(payload):
        seen.append(payload)
        return {"text": "ok"}

    return handler


async def test_an_agent_gets_the_text_and_the_conversation(agents, chat):
    await agents.serve(recording(seen := []))
    assert [await chat.say("你好"), await chat.say("and now?")] == ["ok", "ok"]
    assert seen[1] == {"text": "and now?", "messages": chat.messages[:-1]}
    assert (chat.last.model, chat.last.choices[0].finish_reason) == (chat.model, "stop")


async def test_an_agent_that_takes_a_string_gets_only_the_text(agents, chat):
    await agents.serve(shout)
    assert await chat.say([{"type": "text", "text": "a"}, {"type": "text", "text": "b"}], temperature=0.2) == "A\nB"


async def test_replies_fit_the_clients_own_types(agents, client, name):
    await agents.serve(shout)
    create = client.chat.completions.with_raw_response.create
    whole = await create(model=name, messages=[user("a")])
    ChatCompletion.model_validate_json(whole.content)
    assert whole.headers["Reach-Agent"] == name
    assert whole.parse()._request_id == whole.headers["Reach-Trace-Id"]
    events = (await (await create(model=name, messages=[user("a")], stream=True)).http_response.aread()).split(b"\n\n")
    assert events[-2:] == [b"data: [DONE]", b""]
    chunks = [ChatCompletionChunk.model_validate_json(each.removeprefix(b"data: ")) for each in events[:-2]]
    assert [(each.choices[0].delta.content, each.choices[0].finish_reason) for each in chunks] == [
        ("A", None),
        (None, "stop"),
    ]


async def test_chunks_and_progress_arrive_while_the_agent_works(agents, client, name):
    steps = asyncio.Queue()

    async def handler(payload, ctx):
        ctx.progress("looking")
        await steps.get()
        yield " 1.10"
        await steps.get()
        yield {"text": "\ntrue"}

    await agents.serve(handler)
    deltas = []
    async for each in await client.chat.completions.create(model=name, messages=[user("a")], stream=True):
        deltas.append(each.choices[0].delta.to_dict())
        steps.put_nowait(None)
    assert deltas == [
        {"role": "assistant", "reasoning_content": "looking\n"},
        {"content": " 1.10"},
        {"content": "\ntrue"},
        {},
    ]


async def test_a_long_stream_passes_its_window(agents, chat):
    async def handler(payload):
        for _ in range(40):
            yield "x" * 30_000

    await agents.serve(handler)
    assert await chat.say("a") == "x" * 1_200_000


async def test_what_is_not_text_is_shown_and_nothing_is_dropped(agents, chat):
    def answering(body, content_type):
        async def step(request):
            return aiohttp.web.Response(body=body, content_type=content_type)

        return step

    shown = {
        (b'{"total": 1.50}', "application/json"): '{"total":1.50}',
        (b'{"text": "Yes.", "sources": ["a"]}', "application/json"): 'Yes.\n\n{"sources":["a"]}',
        (b'{"n": 1}\n{"n": 2}\n', "application/x-ndjson"): '{"n":1}\n\n{"n":2}',
        ("grüß".encode(), "text/plain"): "grüß",
        (b"\x89PNG", "image/png"): "![image/png](data:image/png;base64,iVBORw==)",
    }
    await agents.http(*(answering(*each) for each in shown))
    assert [await chat.say("a") for _ in shown] == [*shown.values()]


async def test_an_agent_may_call_the_clients_tools(agents, chat):
    call = {"id": "c1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}

    async def handler(payload):
        return {"text": "", "tool_calls": [call] if payload["tools"] == [TOOL] else []}

    await agents.serve(handler)
    await chat.say("a", tools=[TOOL])
    (choice,) = chat.last.choices
    assert (choice.finish_reason, choice.message.tool_calls[0].function.name) == ("tool_calls", "look_up")


async def test_what_an_agent_cannot_honour_is_refused_before_it_runs(agents, client, name):
    async def talk(payload: Talk):
        return payload.messages[-1]["content"][0]["type"]

    await asyncio.gather(agents.serve(shout), agents.serve(talk, f"{name}-talk"))
    untyped = await agents.sdk(capability=f"{name}-any")
    create, asked = client.chat.completions.create, [user("a")]
    for model, field, value in (
        (name, "tools", [TOOL]),
        (name, "stop", "\n"),
        (name, "messages", [user([IMAGE])]),
        (name, "messages", [user("a"), {"role": "tool", "tool_call_id": "c1", "content": "done"}]),
        (f"{name}-talk", "response_format", {"type": "json_object"}),
        (f"{name}-any", "n", 2),
        (f"{name}-any", "logprobs", True),
    ):
        error = await refused(400, "INVALID", create(**{"model": model, "messages": asked, field: value}), model)
        assert error.param == field
    assert not untyped.hits
    assert await FrontEnd(client, name).say("a", n=1, tools=[TOOL], tool_choice="none", stop=None) == "A"
    assert await FrontEnd(client, f"{name}-talk").say([IMAGE]) == "image_url"


async def test_an_agent_with_fields_of_its_own_is_not_run_on_its_defaults(agents, client, name):
    async def refund(order: Order):
        return f"refunded {order.order}"

    await agents.serve(refund)
    await refused(400, "INVALID", FrontEnd(client, name).say("refund order 7"), "the fields order")
    assert await FrontEnd(client, name).say('```json\n{"order": 7}\n```') == "refunded 7"


async def test_the_models_are_what_the_token_can_talk_to(stack, agents, name):
    async def refund(order: Order):
        pass

    await asyncio.gather(agents.serve(shout), agents.serve(refund, f"{name}-fields"), agents.serve(shout, f"no-{name}"))
    async with openai_client(stack.gateways[0], await stack.create_token(name, call=[f"{name}*"])) as client:
        assert [each.id async for each in client.models.list()] == ["auto", name]
        assert (await client.models.retrieve(name)).owned_by == name
        await refused(404, "NOT_FOUND", client.models.retrieve(f"no-{name}"))
        await refused(403, "FORBIDDEN", FrontEnd(client, f"no-{name}").say("a"))
        await refused(404, "UNMATCHED", FrontEnd(client, f"{name}-none").say("a"))
        await refused(404, "NOT_FOUND", client.responses.create(model=name, input="a"), "/v1/chat/completions")
        await refused(401, "UNAUTHENTICATED", client.with_options(api_key="reach_wrong").models.list())


async def test_auto_follows_the_conversation(stack, agents, name):
    async def weather(text: str):
        return "weather"

    async def trains(text: str):
        return "trains"

    await agents.serve(weather, f"{name}-weather", description="Gives the weather forecast for a city")
    await agents.serve(trains, f"{name}-trains", description="Books train tickets between stations")
    async with openai_client(stack.gateways[0], await stack.create_token(name, call=[f"{name}*"])) as client:
        chat = FrontEnd(client, "auto")
        await refused(404, "UNMATCHED", chat.say("hmm"))
        said = ("the weather forecast for the city of Oslo", "ok, thx", "book train tickets", "yes")
        assert [await chat.say(each) for each in said] == ["weather", "weather", "trains", "trains"]
        assert chat.last.model == f"{name}-trains"


async def test_policy_holds_as_for_any_caller(agents, policy, client, name):
    async def check(question):
        return {"deny": "rude"} if "rude" in json.dumps(question["payload"]) else {}

    await asyncio.gather(agents.serve(recording(seen := [])), agents.serve(check, f"{name}-check"))
    await policy(
        aliases=[f"{name}-alias"], checks={"before": [f"{name}-check"]}, map_request="{q: text}", map_reply="[text]"
    )
    assert await FrontEnd(client, f"{name}-alias").say("hello") == '["ok"]'
    await refused(403, "DENIED", FrontEnd(client, name, stream=True).say("rude"))
    assert seen == [{"q": "hello"}]


async def test_the_hop_headers_reach_the_agent(agents, client, name):
    agent = await agents.http()
    headers = {"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01", "Reach-Session": "s1", "Reach-Call-Path": "first"}
    await FrontEnd(client, name).say("a", extra_headers=headers | {"Reach-Timeout": "9"})
    got = agent.hits[0].headers
    assert (got["traceparent"][3:35], got["Reach-Session"], got["Reach-Call-Path"]) == (TRACE, "s1", f"first,{name}")
    assert 0 < float(got["Reach-Timeout"]) <= 9


async def test_a_fallback_says_that_it_is_one(agents, policy, chat):
    await agents.sdk("decline")
    await policy(fallback={"message": "Try later.", "payload": {"text": "Closed."}}, retry={"max_retries": 0})
    assert await chat.say("a") == "This is a fallback, not the agent's answer (UNAVAILABLE): Try later.\n\nClosed."


async def test_a_rejection_keeps_its_status_and_payload(agents, chat):
    async def handler(payload):
        raise Rejected("no such order", {"order": 7})

    await agents.serve(handler)
    error = await refused(422, "REJECTED", chat.say("a"), "no such order")
    assert error.body["payload"] == {"order": 7}


async def test_a_stream_that_fails_or_loses_its_token_ends_with_an_error(stack, agents, client, name):
    async def handler(text: str):
        yield "half"
        if text == "wait":
            await asyncio.Event().wait()
        raise RuntimeError

    async def error_after_half(client, text, then=lambda: None):
        stream = await client.chat.completions.create(model=name, messages=[user(text)], stream=True)
        assert (await anext(stream)).choices[0].delta.content == "half"
        await asyncio.to_thread(then)
        with pytest.raises(openai.APIError) as caught:
            await anext(stream)
        return caught.value.code

    await agents.serve(handler)
    assert await error_after_half(client, "crash") == "AGENT_ERROR"
    made = await asyncio.to_thread(stack.control.create_token, name, call=[name])
    async with openai_client(stack.gateways[0], made.token) as own:
        assert await error_after_half(own, "wait", lambda: stack.control.revoke_token(made.id)) == "UNAUTHENTICATED"


async def test_a_reader_that_leaves_stops_the_agent(agents, client, name):
    async def begin(payload, ctx):
        ctx.progress("working")
        await asyncio.Event().wait()

    agent = await agents.sdk(begin)
    await (await client.chat.completions.create(model=name, messages=[user("a")], stream=True)).close()
    await eventually(lambda: agent.cancelled)


async def test_a_request_over_the_limit_is_refused(agents, client, name):
    await agents.serve(shout)
    for mebibytes in (17, 25):
        await refused(413, "TOO_LARGE", FrontEnd(client, name).say("x" * (mebibytes << 20)))


@pytest.mark.parametrize(
    "prompt",
    [
        "### Task:\nGenerate a title.\n### Chat History:\n<chat_history>\nUSER: refund order 7\n</chat_history>",
        "Provide a concise, 5-word-or-less title for the conversation.\n\nConversation:\nUser: refund order 7",
    ],
)
async def test_a_request_for_a_title_is_no_second_write(agents, client, name, prompt):
    write, read = await asyncio.gather(agents.http(), agents.http(capability=f"{name}-read", idempotent=True))
    await refused(400, "INVALID", FrontEnd(client, name).say(prompt), "another model")
    await FrontEnd(client, f"{name}-read").say(prompt, extra_headers={"Reach-Session": "s1"})
    assert not write.hits
    assert "Reach-Session" not in read.hits[0].headers


@pytest.mark.parametrize(
    "body, param",
    [
        (b"{", None),
        (b"[]", None),
        (b'{"messages": [{"role": "user", "content": "a"}]}', "model"),
        (b'{"model": "m"}', "messages"),
        (b'{"model": "m", "messages": ["a"]}', "messages"),
        (b'{"model": "m", "messages": [{"role": "user", "content": 1}]}', "messages"),
        (b'{"model": "m", "messages": [{"role": "user", "content": "\xff"}]}', "messages"),
        (b'{"model": "m", "messages": [{"role": "user", "content": "a"}], "stream": "yes"}', "stream"),
    ],
)
async def test_a_malformed_request_names_its_field(client, body, param):
    error = await refused(400, "INVALID", client.post("/chat/completions", content=body, cast_to=object))
    assert error.param == param
