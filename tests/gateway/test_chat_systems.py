"""A system with `protocol: openai`, as the SDK and an OpenAI client see it."""

import asyncio
import contextlib
import json

import httpx2
import openai
import pytest

from tests.gateway.approvals import decide, require_approval
from tests.gateway.chat import FrontEnd, refused, user
from tests.gateway.test_chat_turns import task_in
from tests.openai_style.server import DONE, ChatServer, answers, chunk, completion, streams
from tests.waiting import fails, gathered

CALL = {"id": "c1", "type": "function", "function": {"name": "look_up", "arguments": '{"sku": 7}'}}
CALL_CHUNKS = (
    chunk(tool_calls=[{"index": 0, "id": "c1", "type": "function", "function": {"name": "look_up", "arguments": ""}}]),
    chunk(tool_calls=[{"index": 0, "function": {"arguments": '{"sku"'}}]),
    chunk(tool_calls=[{"index": 0, "function": {"arguments": ": 7}"}}]),
    chunk(finish_reason="tool_calls"),
)
ODD = '{"choices": [{"index": 0, "%s": {"content": "a"}, "logprobs": {"x": -0.10000000000000000555}}], "own": 1.50}'
ERROR = '{"error":{"message":"too long","type":"own","code":"context_length_exceeded","n":1.50}}'
STREAM = {"text": "a", "stream": True}


@pytest.fixture
async def system(stack, name):
    async def start(*script, **entry):
        server = await exits.enter_async_context(ChatServer(*script))
        offer = {"id": name, "options": {"model": "tiny"}}
        listed = {"name": name, "endpoint": server.url, "protocol": "openai", "capabilities": [offer]}
        await stack.apply({"systems": [listed | entry]})
        return server

    async with contextlib.AsyncExitStack() as exits:
        yield start


async def post(client, body):
    create = client.post("/chat/completions", content=body.encode(), cast_to=httpx2.Response)
    return (await create).text


async def test_each_form_of_payload_becomes_a_request(system, reach, name):
    server = await system()
    for payload in ("a b", {"text": "a b"}, {"messages": [user("a b")]}, {"text": "a b", "messages": [user("a b")]}):
        assert (await reach.call(name, payload)).payload == {"text": "a b"}
    assert server.requests == [{"model": "tiny", "messages": [user("a b")]}] * 4
    assert await gathered(reach.stream(name, {"text": "a 1.10", "stream": True})) == [{"text": "a"}, {"text": " 1.10"}]
    assert await gathered(reach.stream(name, "a b", accept="text/event-stream")) == [{"text": "a"}, {"text": " b"}]


async def test_what_cannot_be_carried_is_not_sent(system, reach, name):
    server = await system()
    for payload, naming in (
        ({"order": 7}, "takes a text"),
        (b"\x00", "takes a text"),
        ({"text": 7}, "must be a string"),
        ({"messages": []}, "empty"),
        ({"text": "new", "messages": [user("old")]}, "differs"),
        ({"text": "a", "model": "larger"}, "policy chooses"),
        ({"text": "a", "n": 2}, "`n`"),
    ):
        await fails("INVALID", reach.call(name, payload), naming)
    assert not server.hits


async def test_tool_calls_come_whole(system, reach, name):
    await system(answers(completion(None, "tool_calls", tool_calls=[CALL])), streams(*CALL_CHUNKS, DONE))
    assert (await reach.call(name, "a")).payload == {"text": "", "tool_calls": [CALL]}
    assert await gathered(reach.stream(name, STREAM)) == [{"text": "", "tool_calls": [CALL]}]


async def test_a_reply_that_is_not_whole_says_so(system, reach, name):
    await system(
        answers(completion("Once upon", "length")),
        answers(completion(None, refusal="No.")),
        streams(chunk("Once"), chunk(finish_reason="content_filter")),
        streams(chunk("Once")),
        streams(chunk("Once"), ERROR, DONE),
        answers("{}"),
    )
    assert (await reach.call(name, "a")).payload == {"text": "Once upon", "finish_reason": "length"}
    assert (await reach.call(name, "a")).payload == {"text": "", "refusal": "No."}
    assert (await reach.call(name, STREAM)).payload == [
        {"text": "Once"},
        {"text": "", "finish_reason": "content_filter"},
    ]
    await fails("OUTCOME_UNKNOWN", reach.call(name, STREAM), "before the completion had finished")
    await fails("AGENT_ERROR", reach.call(name, STREAM), "too long")
    await fails("AGENT_ERROR", reach.call(name, "a"), "no message")


async def test_all_passes_unchanged_for_an_openai_client(system, client, name):
    events = (ODD % "delta", *CALL_CHUNKS, '{"choices": [], "usage": {"total_tokens": 7}}', DONE)
    server = await system(answers(ODD % "message"), streams(*events), errors=[{"when": "errcode", "code": "REJECTED"}])
    fields = '"messages":[{"role":"user","content":"a","own":1.0}],"n":2,"temperature":0.10000000000000000555,"k":1.50'
    assert await post(client, f'{{"model":"{name}",{fields}}}') == ODD % "message"
    assert server.hits[0].body.decode() == f'{{{fields},"model":"tiny"}}'
    assert await post(client, f'{{"model":"{name}",{fields},"stream":true}}') == "".join(
        f"data: {e}\n\n" for e in events
    )


async def test_its_errors_pass_unchanged_for_an_openai_client(system, client, name):
    await system(answers(ERROR, 400), answers(ERROR, 500), streams(chunk("a"), ERROR), streams(chunk("a")))
    for status in (400, 500):
        with pytest.raises(openai.APIStatusError) as caught:
            await FrontEnd(client, name).say("a")
        assert (caught.value.status_code, caught.value.response.text) == (status, ERROR)
    for code in ("context_length_exceeded", "OUTCOME_UNKNOWN"):
        with pytest.raises(openai.APIError) as caught:
            await FrontEnd(client, name, stream=True).say("a")
        assert caught.value.code == code


async def test_it_gets_the_routers_key_and_the_client_never_does(stack, system, client, name):
    (stack.directory / "secrets" / "default").mkdir(parents=True, exist_ok=True)
    (stack.directory / "secrets" / "default" / name).write_text("sesame")
    quoting = '{"error": {"message": "sesame is wrong"}}'
    server = await system(answers(quoting, 400), answers(quoting, 401), auth={"bearer": {"secret_ref": name}})
    with pytest.raises(openai.BadRequestError, match=r"\[secret\] is wrong"):
        await FrontEnd(client, name).say("a")
    assert "sesame" not in (await refused(503, "UNAVAILABLE", FrontEnd(client, name).say("a"))).response.text
    assert server.hits[0].headers["Authorization"] == "Bearer sesame"


async def test_a_server_that_streams_only_as_it_likes_still_serves(system, client, name):
    await system(streams(chunk("a"), *CALL_CHUNKS, DONE), answers(completion("b", tool_calls=[CALL])))
    for chat, text in ((FrontEnd(client, name), "a"), (FrontEnd(client, name, stream=True), "b")):
        assert await chat.say("?") == text
        assert chat.last.choices[0].message.tool_calls[0].function.arguments == CALL["function"]["arguments"]


async def test_a_check_of_the_text_cannot_be_got_round(system, agents, policy, reach, chat, name):
    async def mask(question):
        return {"payload": question["payload"] | {"text": question["payload"]["text"].replace("555", "***")}}

    server, _ = await asyncio.gather(system(), agents.serve(mask, f"{name}-mask"))
    await policy(checks={"after": [f"{name}-mask"]})
    assert await chat.say("call 555") == "call ***"
    assert chat.stream or chat.last.usage.total_tokens == 7
    await refused(400, "INVALID", chat.say("call 555", logprobs=True), "logprobs")
    assert (await reach.call(name, "555", accept="application/x-chat-completion")).payload["text"] == "***"
    await policy(checks={"before": [f"{name}-mask"]})
    await FrontEnd(chat.client, name).say("call 555")
    assert server.requests[-1]["messages"] == [user("call ***")]


async def test_a_check_of_the_messages_is_not_undone_by_the_text(system, agents, policy, client, name):
    async def mask(question):
        masked = json.loads(json.dumps(question["payload"]["messages"]).replace("555", "***"))
        return {"payload": question["payload"] | {"messages": masked}}

    server, _ = await asyncio.gather(system(), agents.serve(mask, f"{name}-mask"))
    await policy(checks={"before": [f"{name}-mask"]})
    assert await FrontEnd(client, name).say("call 555") == "call ***"
    assert b"555" not in server.hits[0].body


async def test_mappings_apply_to_an_openai_client(system, policy, chat):
    await system()
    await policy(map_request="join('', ['say:', text])", map_reply="{text: join('', ['<', text, '>'])}")
    assert await chat.say("a") == "<say:a>"


@pytest.mark.parametrize("collects_as_stream", [False, True])
async def test_an_approved_completion_is_collected_in_either_form(stack, system, http, chat, collects_as_stream):
    server = await system()
    await require_approval(stack, chat.model)
    await decide(stack, http, task_in(await chat.say("a b")))
    chat.stream = collects_as_stream
    assert (await chat.say("well?")).endswith("a b")
    assert len(server.hits) == 1
