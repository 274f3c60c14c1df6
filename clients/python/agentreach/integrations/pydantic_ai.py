"""Pydantic AI: `Agent(model, tools=tools("crm.*"))`, and `serve(agent, "ask").run()`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from typing_extensions import Unpack

from agentreach.agent.agent import Agent
from agentreach.client.sync_client import SyncClient
from agentreach.client.tools import BaseTool, ToolOptions
from agentreach.integrations import serving
from agentreach.integrations.conversations import History, Question, newest_turns
from agentreach.integrations.installation import needs
from agentreach.integrations.listing import list_tools
from agentreach.integrations.requests import Message, is_yes
from agentreach.integrations.serving import Events, Output, ServeOptions, Text, Turn

with needs("pydantic-ai-slim"):
    import pydantic_ai as ai
    from pydantic_ai.agent import AbstractAgent

__all__ = ["adapt", "serve", "tools"]


def tools(*patterns: str, client: SyncClient | None = None, **options: Unpack[ToolOptions]) -> list[ai.Tool[Any]]:
    """The capabilities that match and that the token may call, for `Agent(tools=…)`."""
    return adapt(list_tools(patterns, client, options))


def adapt(tools: Iterable[BaseTool]) -> list[ai.Tool[Any]]:
    """The tools of a client or a context, for `Agent(tools=…)`."""
    return [_adapted(tool) for tool in tools]


def _adapted(tool: BaseTool) -> ai.Tool[Any]:
    async def call(run: ai.RunContext[Any], /, **arguments: Any) -> str:
        # Some models number their calls afresh in each reply.
        return await tool.run(arguments, call_id=run.run_id and f"{run.run_id}/{run.run_step}/{run.tool_call_id}")

    async def prepare(run: ai.RunContext[Any], definition: ai.ToolDefinition) -> ai.ToolDefinition | None:
        return definition if tool.is_offered() else None

    adapted = ai.Tool.from_schema(call, tool.name, tool.description, tool.input_schema, takes_ctx=True)
    adapted.prepare, adapted.strict = prepare, False
    return adapted


def serve(assistant: AbstractAgent[Any, Any], capability: str, **options: Unpack[ServeOptions]) -> Agent:
    """Offers it as a capability. Returns the agent to `run()`."""
    given = assistant.output_type
    types = [
        each for each in (given if isinstance(given, Sequence) else [given]) if each is not ai.DeferredToolRequests
    ]
    # A validator may change or refuse a text, which must not have been sent by then. No public name shows them.
    if getattr(assistant, "_output_validators", None):
        options.setdefault("stream", False)
    options.setdefault("description", assistant.description or "")
    output_type = types[0] if len(types) == 1 and isinstance(types[0], type) else Any
    return serving.offer(partial(_run, assistant), capability, output_type, options)


class _Deferred(NamedTuple):
    """A run resumes only with a result for each of its deferred calls. The caller is asked for one at a time."""

    messages: list[ai.ModelMessage]
    requests: ai.DeferredToolRequests
    results: ai.DeferredToolResults

    def question(self) -> Question | None:
        size = sum(map(_size, self.messages))
        if (left := self.requests.remaining(self.results)) is None:
            return None
        if left.approvals:
            return serving.approval([(left.approvals[0].tool_name, left.approvals[0].args_as_dict())], self, size)
        call, arguments = left.calls[0], left.calls[0].args_as_dict()
        prompt = serving.prompt_in(arguments) or f"What is the result of {serving.shown(call.tool_name, arguments)}?"
        return Question(prompt, {"tool": call.tool_name, "arguments": arguments}, self, size)

    def record(self, answer: Any) -> None:
        left = self.requests.remaining(self.results)
        assert left is not None
        if left.approvals:
            decision = is_yes(answer) or ai.ToolDenied(serving.refusal(answer))
            self.results.approvals[left.approvals[0].tool_call_id] = decision
        else:
            self.results.calls[left.calls[0].tool_call_id] = ai.ToolReturn(answer)


async def _run(assistant: AbstractAgent[Any, Any], turn: Turn) -> Events:
    if turn.question is None:
        arguments = await _new_run(assistant, turn)
    else:
        deferred: _Deferred = turn.question.state
        deferred.record(turn.answer)
        if question := deferred.question():
            yield question
            return
        arguments = {"message_history": deferred.messages, "deferred_tool_results": deferred.results}
    try:
        if turn.streams:
            async with assistant.run_stream_events(**arguments, **turn.options) as events:
                replies = 0
                async for event in events:
                    if isinstance(event, ai.PartStartEvent):
                        replies += event.index == 0
                        if isinstance(event.part, ai.TextPart):
                            yield Text(replies, event.part.content)
                    elif isinstance(event, ai.PartDeltaEvent) and isinstance(event.delta, ai.TextPartDelta):
                        yield Text(replies, event.delta.content_delta)
                    elif isinstance(event, ai.AgentRunResultEvent):
                        result = event.result
        else:
            result = await assistant.run(**arguments, **turn.options)
    except ai.UsageLimitExceeded as error:
        raise serving.runaway(error) from error
    if isinstance(result.output, ai.DeferredToolRequests):
        question = _Deferred(result.all_messages(), result.output, ai.DeferredToolResults()).question()
        assert question is not None
        yield question
    else:
        yield Output(result.output, _history(result.all_messages(), turn.history_bytes))


async def _new_run(assistant: AbstractAgent[Any, Any], turn: Turn) -> dict[str, Any]:
    *earlier, last = turn.messages()
    history = turn.history
    if earlier:
        # Pydantic AI adds the agent's system prompts only to a conversation that has no history.
        own = await assistant.system_prompt_parts(deps=turn.options.get("deps"), model=turn.options.get("model"))
        history = [*([ai.ModelRequest(own)] if own else []), *map(_message, earlier)]
    return {"user_prompt": _content(last), "message_history": history}


def _message(message: Message) -> ai.ModelMessage:
    if message.role == "assistant":
        return ai.ModelResponse([ai.TextPart(message.text)])
    is_user = message.role == "user"
    return ai.ModelRequest([ai.UserPromptPart(_content(message)) if is_user else ai.SystemPromptPart(message.text)])


def _content(message: Message) -> str | list[ai.UserContent]:
    images = [
        ai.BinaryContent.from_data_uri(url) if url.startswith("data:") else ai.ImageUrl(url) for url in message.images
    ]
    return [message.text, *images] if images else message.text


def _history(messages: list[ai.ModelMessage], limit: int) -> History:
    kept, size = newest_turns(messages, _starts_turn, _size, limit)
    system = [part for part in messages[0].parts if isinstance(part, ai.SystemPromptPart)]
    if system and kept[0] is not messages[0]:
        assert isinstance(messages[0], ai.ModelRequest)
        kept.insert(0, replace(messages[0], parts=system))
    return History(kept, size)


def _starts_turn(message: ai.ModelMessage) -> bool:
    kinds = {part.part_kind for part in message.parts}
    return "user-prompt" in kinds and not kinds & {"tool-return", "retry-prompt"}


def _size(message: ai.ModelMessage) -> int:
    return len(ai.ModelMessagesTypeAdapter.dump_json([message]))
