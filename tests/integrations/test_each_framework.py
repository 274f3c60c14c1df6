"""What only one of the frameworks has."""

import operator
from typing import Annotated, TypedDict

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from tests.integrations.frameworks import FRAMEWORKS, ChatModel, calling
from tests.integrations.test_served_agents import Weather, recite, say
from tests.waiting import fails, gathered

PYDANTIC, LANGCHAIN, OPENAI = FRAMEWORKS.values()


async def test_a_deferred_call_of_pydantic_ai_is_a_question(serve, reach, name):
    def ask_user(question: str) -> str:
        raise pydantic_ai.CallDeferred

    await serve(PYDANTIC, PYDANTIC.agent(calling(("ask_user", {"question": "Which day?"})), [ask_user], guarded=print_))
    asked = await fails("INPUT_REQUIRED", reach.call(name, "Book"))
    assert asked.prompt == "Which day?"
    assert await say(reach, name, "Monday", session_id=asked.session_id) == '["Monday"]'


def print_() -> None:
    """Makes the agent one that may defer calls."""


async def test_pydantic_ai_gets_deps_from_the_call_and_its_validator_sees_the_text_first(serve, reach, name):
    assistant = PYDANTIC.agent(lambda view: "the secret")
    assistant.output_validator(lambda run, text: text.replace("secret", run.deps))
    await serve(PYDANTIC, assistant, run_options=lambda ctx: {"deps": ctx.session_id})
    assert await gathered(reach.stream(name, "Tell", session_id="session")) == ["the session"]


async def test_a_guardrail_of_the_openai_agents_sdk_sees_the_text_first(serve, reach, name):
    @agents.output_guardrail
    async def no_secrets(run, agent, text):
        return agents.GuardrailFunctionOutput(None, "secret" in text)

    await serve(OPENAI, OPENAI.agent(recite, output_guardrails=[no_secrets]))
    assert await say(reach, name, "Hello") == "Hello"
    chunks = []
    await fails("REJECTED", gathered(reach.stream(name, "a secret"), chunks), "no_secrets")
    assert not chunks


def graph_of(*nodes, state=MessagesState, **options):
    return StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0].__name__).compile(**options)


async def draft(state):
    return {"messages": [await ChatModel(brain=recite).ainvoke(state["messages"])]}


def review(state):
    return {"messages": [("user", interrupt({"question": "What should change?", "draft": state["messages"][-1].text}))]}


async def revise(state):
    return await draft(state)


class Database(BaseCheckpointSaver):
    """Stands for a checkpointer that outlives the process."""

    def __init__(self):
        super().__init__()
        stored = InMemorySaver()
        for method in ("aget_tuple", "aput", "aput_writes", "get_next_version"):
            setattr(self, method, getattr(stored, method))


@pytest.mark.parametrize("checkpointer", [None, InMemorySaver()])
async def test_an_interrupt_of_langgraph_is_a_question(checkpointer, serve, reach, name):
    await serve(LANGCHAIN, graph_of(draft, review, revise, checkpointer=checkpointer))
    asked = await fails("INPUT_REQUIRED", reach.call(name, "Dear Ada"))
    assert (asked.chunks, asked.prompt, asked.payload["draft"]) == (["Dear ", "Ada"], "What should change?", "Dear Ada")
    assert await say(reach, name, "Shorter", session_id=asked.session_id) == "Dear Ada · Shorter"
    assert checkpointer is None or not checkpointer.storage


async def test_a_graph_with_a_database_resumes_after_a_restart(stack, reach, name):
    graph = graph_of(draft, review, revise, checkpointer=Database())
    async with LANGCHAIN.module.serve(graph, name, agent=stack.agent(name)):
        await stack.synced()
        await fails("INPUT_REQUIRED", reach.call(name, "Dear Ada", session_id="s"))
    async with LANGCHAIN.module.serve(graph, name, agent=stack.agent(name)):
        await stack.synced()
        assert await say(reach, name, "Shorter", session_id="s") == "Dear Ada · Shorter"


async def test_a_graph_keeps_the_rest_of_its_state_between_turns(serve, reach, name):
    class State(MessagesState):
        turns: Annotated[int, operator.add]
        notes: Annotated[list, DeltaChannel(lambda notes, writes: [*notes, *(each for w in writes for each in w)])]

    def count(state):
        return {"turns": 1, "notes": ["n"], "messages": [("assistant", f"{state['turns']} {len(state['notes'])}")]}

    await serve(LANGCHAIN, graph_of(count, state=State))
    assert [await say(reach, name, "Count", session_id="s") for _ in range(3)] == ["0 0", "1 1", "2 2"]


async def test_an_answer_that_does_not_fit_its_interrupt_is_asked_for_again(serve, reach, name):
    def confirm(state):
        return {"messages": [("assistant", repr(interrupt("Send it?", response_schema=bool)))]}

    await serve(LANGCHAIN, graph_of(confirm))
    for text in ("Write", "perhaps"):
        await fails("INPUT_REQUIRED", reach.call(name, text, session_id="s"), "Send it?")
    assert await say(reach, name, "no", session_id="s") == "False"


async def test_a_breakpoint_is_a_question(serve, reach, name):
    await serve(LANGCHAIN, graph_of(draft, interrupt_before=["draft"]))
    await fails("INPUT_REQUIRED", reach.call(name, "One", session_id="s"), "go on with draft")
    await fails("REJECTED", reach.call(name, "no", session_id="s"))
    await fails("INPUT_REQUIRED", reach.call(name, "Two", session_id="s"))
    assert await say(reach, name, "yes", session_id="s") == "Two"


async def test_langchain_asks_for_each_call_in_its_per_call_mode(serve, reach, name):
    middleware = [HumanInTheLoopMiddleware({"print_": True}, interrupt_mode="per_call")]
    await serve(LANGCHAIN, create_agent(ChatModel(brain=calling(("print_", {}))), [print_], middleware=middleware))
    await fails("INPUT_REQUIRED", reach.call(name, "Go", session_id="s"), "May I run print_({})?")
    assert await say(reach, name, "yes", session_id="s") == '["null"]'


async def test_a_structured_response_that_was_not_announced_is_the_last_chunk(serve, reach, name):
    await serve(LANGCHAIN, LANGCHAIN.agent(lambda view: '{"city": "Oslo", "degrees": 3}', output=Weather))
    assert (await reach.call(name, "Weather?")).payload == [{"city": "Oslo", "degrees": 3}]


def test_a_graph_without_messages_is_refused():
    class State(TypedDict):
        topic: str

    with pytest.raises(TypeError, match="`messages`"):
        LANGCHAIN.module.serve(graph_of(review, state=State), "write")
