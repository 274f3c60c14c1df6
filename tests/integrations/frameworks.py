"""Each framework on its own test model, behind one interface.

A *brain* plays the model. It gets a View, and returns a text or a list of `(tool, arguments)`.
"""

import json
import os
import re
from collections import namedtuple
from itertools import count

# Nothing here may reach the frameworks' makers.
os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", PYDANTIC_AI_NO_VERSION_CHECK="1")

import agents
import langchain_core.tools
import pydantic_ai
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

import agentreach.integrations.langchain
import agentreach.integrations.openai_agents
import agentreach.integrations.pydantic_ai

View = namedtuple("View", "messages tools")
"""`messages` are `(role, text)` without the model's calls, and `tools` are schemas by name."""


def results(view):
    """Of the tools that were called since the user last spoke."""
    start = max(index for index, (role, _) in enumerate(view.messages) if role == "user")
    return [text for role, text in view.messages[start:] if role == "tool"]


def calling(*calls):
    """A brain that makes these calls in turn, and then says their results as JSON. A call may depend on them."""

    def brain(view):
        if len(had := results(view)) == len(calls):
            return json.dumps(had)
        return [call(had) if callable(call := calls[len(had)]) else call]

    return brain


def words(text):
    return re.findall(r"\S+\s*", text)


class PydanticAi:
    module = agentreach.integrations.pydantic_ai
    tool = staticmethod(pydantic_ai.Tool)

    def agent(self, brain, tools=(), *, system=None, guarded=None, output=None, **options):
        def think(messages, info):
            roles = {"system-prompt": "system", "user-prompt": "user", "text": "assistant", "tool-return": "tool"}
            roles["retry-prompt"] = "tool"
            parts = [part for message in messages for part in message.parts if part.part_kind in roles]
            offered = {tool.name: tool.parameters_json_schema for tool in info.function_tools}
            reply = brain(View([(roles[part.part_kind], str(part.content)) for part in parts], offered))
            return [(info.output_tools[0].name, json.loads(reply))] if output else reply

        async def reply(messages, info):
            if isinstance(said := think(messages, info), str):
                return pydantic_ai.ModelResponse([pydantic_ai.TextPart(said)])
            return pydantic_ai.ModelResponse([pydantic_ai.ToolCallPart(*call) for call in said])

        async def stream(messages, info):
            if isinstance(said := think(messages, info), str):
                for word in words(said):
                    yield word
            else:
                yield {index: DeltaToolCall(name, json.dumps(given)) for index, (name, given) in enumerate(said)}

        return pydantic_ai.Agent(
            FunctionModel(reply, stream_function=stream),
            system_prompt=system or (),
            tools=[*tools, pydantic_ai.Tool(guarded, requires_approval=True)] if guarded else tools,
            output_type=[str, pydantic_ai.DeferredToolRequests] if guarded else output or str,
            **options,
        )

    async def run(self, agent, text="Go"):
        return (await agent.run(text)).output

    def run_sync(self, agent, text="Go"):
        return agent.run_sync(text).output


class ChatModel(GenericFakeChatModel):
    """LangChain's fake model has no tools, and does not see its input."""

    brain: object
    messages: object = None
    tools: dict = {}  # noqa: RUF012

    def bind_tools(self, tools, **_):
        functions = [convert_to_openai_tool(tool)["function"] for tool in tools]
        return self.model_copy(update={"tools": {each["name"]: each["parameters"] for each in functions}})

    def _think(self, messages):
        roles = {"human": "user", "ai": "assistant"}
        seen = [(roles.get(each.type, each.type), str(each.content)) for each in messages if each.content]
        if isinstance(said := self.brain(View(seen, self.tools)), str):
            return said, []
        return "", [
            {"name": name, "args": given, "id": f"call_{len(seen)}_{n}"} for n, (name, given) in enumerate(said)
        ]

    def _generate(self, messages, stop=None, run_manager=None, **_):
        text, calls = self._think(messages)
        return ChatResult(generations=[ChatGeneration(message=AIMessage(text, tool_calls=calls))])

    def _stream(self, messages, stop=None, run_manager=None, **_):
        text, calls = self._think(messages)
        for word in words(text) or [""]:
            yield ChatGenerationChunk(message=AIMessageChunk(word, tool_calls=calls))


class LangChain:
    module = agentreach.integrations.langchain
    tool = staticmethod(langchain_core.tools.tool)

    def agent(self, brain, tools=(), *, system=None, guarded=None, output=None, **options):
        if guarded:
            tools, options["middleware"] = [*tools, guarded], [HumanInTheLoopMiddleware({guarded.__name__: True})]
        model = ChatModel(brain=(lambda view: [(output.__name__, json.loads(brain(view)))]) if output else brain)
        return create_agent(model, tools, system_prompt=system, response_format=output, **options)

    async def run(self, agent, text="Go"):
        return (await agent.ainvoke({"messages": [("user", text)]}))["messages"][-1].text

    def run_sync(self, agent, text="Go"):
        return agent.invoke({"messages": [("user", text)]})["messages"][-1].text


class OpenAiAgents:
    module = agentreach.integrations.openai_agents
    tool = staticmethod(agents.function_tool)

    def agent(self, brain, tools=(), *, system=None, guarded=None, output=None, **options):
        def respond(call):
            model.enqueue(ModelStep.respond(respond))
            seen = [("system", call.system_instructions)] if call.system_instructions else []
            for item in call.input:
                if item.get("type") == "function_call_output":
                    seen.append(("tool", str(item["output"])))
                elif item.get("role") == "assistant" and isinstance(item["content"], list):
                    seen.append(("assistant", item["content"][0]["text"]))
                elif "role" in item:
                    seen.append((item["role"], str(item["content"])))
            if isinstance(said := brain(View(seen, {tool.name: tool.params_json_schema for tool in call.tools})), str):
                return [assistant_message(said, item_id=f"message_{next(numbers)}")]
            return [function_call(*each, call_id=f"call_{next(numbers)}") for each in said]

        numbers = count()
        model = ScriptedModel([ModelStep.respond(respond) for _ in range(8)])
        tools = [*tools, agents.function_tool(guarded, needs_approval=True)] if guarded else list(tools)
        return agents.Agent("assistant", instructions=system, model=model, tools=tools, output_type=output, **options)

    async def run(self, agent, text="Go"):
        return (await agents.Runner.run(agent, text)).final_output

    def run_sync(self, agent, text="Go"):
        return agents.Runner.run_sync(agent, text).final_output


FRAMEWORKS = {"pydantic_ai": PydanticAi(), "langchain": LangChain(), "openai_agents": OpenAiAgents()}
