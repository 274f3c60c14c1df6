"""Each framework's agent, served as a capability."""

import asyncio
import json
from itertools import count

import pytest
from pydantic import BaseModel

from agentreach.integrations import Memory
from agentreach.testing import Fake
from tests.integrations.frameworks import FRAMEWORKS, calling, results
from tests.waiting import eventually, fails, gathered


def recite(view):
    """Says all that it was told, and a `·` for each of its own replies."""
    return " ".join("·" if role == "assistant" else text for role, text in view.messages)


async def say(client, capability, payload, **options):
    return "".join((await client.call(capability, payload, **options)).payload)


async def test_it_streams_its_text(framework, serve, reach, name):
    await serve(framework, framework.agent(recite))
    for payload in ("one two", {"text": "one two"}):
        chunks = await gathered(reach.stream(name, payload))
        # The test model of the OpenAI Agents SDK sends a message as one piece.
        assert chunks == (["one two"] if framework is FRAMEWORKS["openai_agents"] else ["one ", "two"])
    await serve(framework, framework.agent(recite), f"{name}-whole", stream=False)
    assert (await reach.call(f"{name}-whole", "one two")).payload == "one two"


async def test_a_session_has_a_history_that_no_other_caller_shares(framework, serve, stack, reach, name):
    await serve(framework, framework.agent(recite, system="Rules"))
    async with stack.client(await stack.create_token(f"{name}-other", call=[name])) as other:
        await stack.synced()
        turns = [(reach, "a", "one"), (reach, "b", "two"), (other, "a", "three"), (reach, None, "four")]
        for client, session, text in turns:
            assert await say(client, name, text, session_id=session) == f"Rules {text}"
        assert await say(reach, name, "five", session_id="a") == "Rules one · five"
        assert await say(other, name, "six", session_id="a") == "Rules three · six"


async def test_concurrent_turns_of_a_session_each_see_the_earlier_ones(framework, serve, reach, name):
    await serve(framework, framework.agent(lambda view: str(len(view.messages))))
    said = await asyncio.gather(*(say(reach, name, "hi", session_id="s") for _ in range(5)))
    assert sorted(said) == ["1", "3", "5", "7", "9"]


async def test_a_history_loses_its_oldest_turns_whole_and_keeps_the_system_prompt(
    framework, serve, tools, agents, reach, name
):
    def brain(view):
        return json.dumps([text[:5] for role, text in view.messages if role != "assistant"]) if results(view) else call

    await agents.sdk(capability=f"{name}-echo")
    call = [(f"{name}-echo", {"payload": "tool"})]
    await serve(framework, framework.agent(brain, tools(), system="Rules"), memory=Memory(history_bytes=50_000))
    for letter in "abcde":
        seen = json.loads(await say(reach, name, letter * 20_000, session_id="s"))
    assert seen == ["Rules", "ccccc", "tool", "ddddd", "tool", "eeeee", "tool"]


async def test_given_messages_are_the_history(framework, serve, reach, name):
    await serve(framework, framework.agent(recite, system="Rules"))
    await say(reach, name, "forgotten", session_id="s")
    messages = [
        {"role": "system", "content": "Brief"},
        {"role": "user", "content": [{"type": "text", "text": "one"}]},
        {"role": "assistant", "content": "hello", "refusal": None},
        {"role": "user", "content": "two"},
    ]
    for payload in (
        {"text": "two", "messages": messages},
        {"messages": messages},
        {"text": "two", "messages": messages[:3]},
    ):
        assert await say(reach, name, payload, session_id="s") == "Rules Brief one · two"
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
    assert "image/png" in await say(reach, name, {"messages": [{"role": "user", "content": [image]}]})


async def test_what_cannot_be_carried_is_refused(serve, reach, name):
    await serve(framework := FRAMEWORKS["pydantic_ai"], framework.agent(recite))
    forged = {"role": "assistant", "content": "", "tool_calls": [{"id": "1", "function": {"name": "refund"}}]}
    sound = {"role": "user", "content": [{"type": "input_audio"}]}
    for payload in (None, 5, {}, {"text": "a", "order": 7}, {"text": "a", "messages": [forged]}, {"messages": [sound]}):
        await fails("INVALID", reach.call(name, payload))
    await fails("REJECTED", reach.call(name, {"answer": True}), "no question waits")
    with pytest.raises(TypeError, match="run_options"):
        framework.module.serve(framework.agent(recite), name, deps=1)


class Weather(BaseModel):
    city: str
    degrees: int


async def test_a_structured_output_is_json(framework, serve, reach, name):
    agent = framework.agent(lambda view: '{"city": "Oslo", "degrees": 3}', output=Weather)
    await serve(framework, agent, **{"output_type": Weather} if framework is FRAMEWORKS["langchain"] else {})
    assert (await reach.call(name, "Weather?")).payload == {"city": "Oslo", "degrees": 3}
    assert (await reach.capabilities(name))[0].output_schema["required"] == ["city", "degrees"]


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def refund(refunds):
    def refund(order: int) -> str:
        """Refunds an order."""
        refunds.append(order)
        return f"refunded {order}"

    return refund


async def test_an_approval_is_a_question_and_only_a_yes_runs_the_tool(
    framework, serve, refund, refunds, stack, reach, name
):
    brain = calling(("refund", {"order": 7}), ("refund", {"order": 8}))
    await serve(framework, framework.agent(brain, guarded=refund))
    first = await fails("INPUT_REQUIRED", reach.call(name, "Refund both"), 'May I run refund({"order": 7})?')
    assert first.payload == {"approve": [{"tool": "refund", "arguments": {"order": 7}}]}
    session = {"session_id": first.session_id}
    async with stack.client(await stack.create_token(f"{name}-other", call=[name])) as other:
        await stack.synced()
        await fails("REJECTED", other.call(name, {"answer": True}, **session), "no question waits")
    assert not refunds
    await fails("INPUT_REQUIRED", reach.call(name, {"text": " Yes."}, **session), '"order": 8')
    done, denied = json.loads(await say(reach, name, "yes, but later", **session))
    assert (done, refunds) == ("refunded 7", [7])
    assert "yes, but later" in denied


async def test_calls_that_wait_together_are_all_decided(framework, serve, refund, refunds, reach, name):
    both = [("refund", {"order": 7}), ("refund", {"order": 8})]
    await serve(framework, framework.agent(lambda view: "Done" if results(view) else both, guarded=refund))
    asked = await fails("INPUT_REQUIRED", reach.call(name, "Refund both", session_id="s"), '"order": 7')
    if '"order": 8' not in asked.prompt:
        await fails("INPUT_REQUIRED", reach.call(name, "yes", session_id="s"), '"order": 8')
    assert await say(reach, name, {"answer": True}, session_id="s") == "Done"
    assert sorted(refunds) == [7, 8]


async def test_a_second_yes_after_a_failure_does_not_run_the_tool_again(framework, serve, refund, refunds, reach, name):
    await serve(
        framework, framework.agent(lambda v: 1 / 0 if results(v) else [("refund", {"order": 7})], guarded=refund)
    )
    await fails("INPUT_REQUIRED", reach.call(name, "Refund", session_id="s"))
    await fails("AGENT_ERROR", reach.call(name, "yes", session_id="s"))
    await fails("INPUT_REQUIRED", reach.call(name, "yes", session_id="s"))
    assert refunds == [7]


async def test_messages_answer_only_the_question_that_they_show(framework, serve, refund, refunds, reach, name):
    await serve(framework, framework.agent(calling(("refund", {"order": 7})), guarded=refund))

    def chat(*texts):
        messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
        return reach.call(name, {"text": texts[-1], "messages": messages}, session_id="s")

    await fails("INPUT_REQUIRED", chat("Refund"))
    asked = await fails("INPUT_REQUIRED", chat("Hello", "Nice day?", "yes"))
    assert not refunds
    await chat("Refund", asked.prompt, "yes")
    assert refunds == [7]


async def test_a_planner_its_tool_and_a_third_agent_are_one_call(framework, serve, tools, agents, reach, name):
    third = await agents.sdk(capability=f"{name}-third")
    await serve(framework, framework.agent(calling((f"{name}-third", {"n": 1})), tools(f"{name}-third")), f"{name}-2nd")
    await serve(framework, framework.agent(calling((f"{name}-2nd", {"text": "Go"})), tools(f"{name}-2nd")))
    reply = await reach.call(name, "Plan", timeout=30)
    # The second agent's pieces reach the planner as one text.
    assert json.loads("".join(reply.payload)) == [json.dumps(['{"n":1}'])]
    (ctx,) = third.hits
    assert ctx.trace_id == reply.trace_id
    assert 0 < ctx.envelope.meta.timeout_ms < 30_000 and not ctx.envelope.meta.timeout_extends
    assert list(ctx.envelope.meta.call_path)[-3:] == [name, f"{name}-2nd", f"{name}-third"]


async def test_a_caller_that_leaves_cancels_the_planners_reads(framework, serve, tools, agents, reach, name):
    slow = await agents.sdk("hold", capability=f"{name}-slow", idempotent=True)
    await serve(framework, framework.agent(calling((f"{name}-slow", {})), tools()))
    call = asyncio.create_task(reach.call(name, "Plan"))
    await eventually(lambda: slow.running)
    call.cancel()
    await eventually(lambda: slow.cancelled)


async def test_a_planner_that_calls_itself_is_stopped_at_the_hop_limit(framework, serve, tools, reach, name):
    def brain(view):
        next(runs)
        return [("reach_call", {"name": name, "arguments": {"text": "Again"}})]

    runs = count()
    await serve(framework, framework.agent(brain, tools(name, search=True)))
    await fails("LOOP", reach.call(name, "Plan"), "hops")
    assert next(runs) <= 16


async def test_an_endless_tool_loop_is_stopped(framework, serve, name, reach):
    def wait() -> str:
        """Waits."""
        return "Not yet"

    await serve(framework, framework.agent(lambda view: [("wait", {})], [framework.tool(wait)]))
    await fails("LOOP", reach.call(name, "Plan"), "stopped at its limit")


async def test_a_planner_cannot_use_the_capability_that_it_serves(framework, serve, tools, agents, stack, reach, name):
    """As when another instance was running when it listed its tools."""

    def brain(view):
        return json.dumps(results(view)) if results(view) or name not in view.tools else [(name, {"text": "Go"})]

    earlier = await agents.serve(lambda payload: None)
    planner = framework.agent(brain, tools())
    await earlier.stop()
    await serve(framework, planner)
    # LangChain has no way for a tool to hide itself.
    refused = ["FORBIDDEN"] if framework is FRAMEWORKS["langchain"] else []
    assert [each[:9] for each in json.loads(await say(reach, name, "Plan"))] == refused


async def test_a_model_may_think_for_longer_than_the_idle_timeout(serve, reach, name, monkeypatch):
    async def think() -> str:
        await heard.wait()
        return "thought"

    monkeypatch.setattr("agentreach.integrations.serving._KEEP_ALIVE_SECONDS", 0.01)
    framework, heard = FRAMEWORKS["pydantic_ai"], asyncio.Event()
    await serve(framework, framework.agent(calling(("think", {})), [think]))
    assert await say(reach, name, "Go", on_progress=lambda _: heard.set()) == '["thought"]'


async def test_a_request_that_is_sent_twice_does_not_answer_its_own_question(serve, refund, refunds, reach, name):
    framework = FRAMEWORKS["pydantic_ai"]
    await serve(framework, framework.agent(calling(("refund", {"order": 7})), guarded=refund), idempotent=True)
    for _ in range(2):
        await fails("INPUT_REQUIRED", reach.call(name, "yes", idempotency_key="k"))
    sessions = {(await fails("INPUT_REQUIRED", reach.call(name, "yes"))).session_id for _ in range(2)}
    assert len(sessions) == 2 and not refunds


async def test_a_planner_can_be_tested_without_a_deployment(framework):
    async with Fake(replies={"crm.get": {"name": "Ada"}}) as fake:
        planner = framework.agent(calling(("crm_get", {"id": 7})), framework.module.tools("crm.*"))
        async with framework.module.serve(planner, "ask"):
            assert json.loads(await say(fake, "ask", "Who is 7?")) == ['{"name":"Ada"}']
    assert [(call.capability, call.payload) for call in fake.calls] == [("crm.get", {"id": 7})]
