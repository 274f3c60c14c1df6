"""The OpenAI Agents SDK: `Agent(name, tools=tools("crm.*"))`, and `serve(agent, "ask").run()`."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from typing_extensions import Unpack

from agentreach.agent.agent import Agent
from agentreach.client.sync_client import SyncClient
from agentreach.client.tools import BaseTool, ToolOptions
from agentreach.errors import ReachError, Rejected
from agentreach.integrations import serving
from agentreach.integrations.conversations import History, newest_turns
from agentreach.integrations.installation import needs
from agentreach.integrations.listing import list_tools
from agentreach.integrations.requests import Message, is_yes
from agentreach.integrations.serving import Events, Output, ServeOptions, Text, Turn
from agentreach.wire import exact_json

with needs("openai-agents"):
    import agents

__all__ = ["adapt", "serve", "tools"]


def tools(*patterns: str, client: SyncClient | None = None, **options: Unpack[ToolOptions]) -> list[agents.Tool]:
    """The capabilities that match and that the token may call, for `Agent(tools=…)`."""
    return adapt(list_tools(patterns, client, options))


def adapt(tools: Iterable[BaseTool]) -> list[agents.Tool]:
    """The tools of a client or a context, for `Agent(tools=…)`."""
    return [_adapted(tool) for tool in tools]


def _adapted(tool: BaseTool) -> agents.FunctionTool:
    # The SDK does not retry a tool, and has no id for a run, without which a call's id may not be unique.
    return agents.FunctionTool(
        tool.name,
        tool.description,
        tool.input_schema,
        lambda _, arguments: tool.run(arguments),
        strict_json_schema=False,  # It would make each optional field required.
        is_enabled=lambda *_: tool.is_offered(),
    )


def serve(assistant: agents.Agent[Any], capability: str, **options: Unpack[ServeOptions]) -> Agent:
    """Offers it as a capability. Returns the agent to `run()`."""
    output_type = assistant.output_type or str
    options.setdefault("stream", output_type is str)
    options.setdefault("description", assistant.handoff_description or "")
    # After a handoff, another agent's type holds.
    is_known = output_type is str or (isinstance(output_type, type) and not assistant.handoffs)
    return serving.offer(partial(_run, assistant), capability, output_type if is_known else Any, options)


async def _run(assistant: agents.Agent[Any], turn: Turn) -> Events:
    start = _resumed(turn) if turn.question else [*(turn.history or ()), *map(_item, turn.messages())]
    result: agents.RunResult | agents.RunResultStreaming
    try:
        if turn.streams:
            result = running = agents.Runner.run_streamed(assistant, start, **turn.options)
            is_guarded = bool(assistant.input_guardrails) or _has_guardrails(turn.options.get("run_config"))
            speaker, replies = assistant, 0
            try:
                async for event in running.stream_events():
                    if event.type == "agent_updated_stream_event":
                        speaker = event.new_agent
                    elif event.type == "raw_response_event":
                        replies += event.data.type == "response.created"
                        # What a guardrail may yet refuse is sent at the end, and so is JSON.
                        is_held = is_guarded or speaker.output_guardrails or speaker.output_type not in (None, str)
                        if event.data.type == "response.output_text.delta" and not is_held:
                            yield Text(replies, event.data.delta)
            finally:
                if not running.is_complete:
                    running.cancel()
        else:
            result = await agents.Runner.run(assistant, start, **turn.options)
    except agents.MaxTurnsExceeded as error:
        raise serving.runaway(error) from error
    except (agents.InputGuardrailTripwireTriggered, agents.OutputGuardrailTripwireTriggered) as error:
        raise Rejected(f"the guardrail {error.guardrail_result.guardrail.get_name()} stopped it") from error
    except agents.UserError as error:
        # This is how the SDK passes on what a tool has raised.
        if isinstance(error.__cause__, ReachError):
            raise error.__cause__ from None
        raise
    items = result.to_input_list()
    if result.interruptions:
        call = result.interruptions[0]
        state = result.to_state(), call
        yield serving.approval([(call.name or "", _value(call.arguments))], state, sum(map(_size, items)))
    else:
        yield Output(result.final_output, History(*newest_turns(items, _starts_turn, _size, turn.history_bytes)))


def _resumed(turn: Turn) -> Any:
    """The run stops again at its next call that needs approval."""
    assert turn.question is not None
    state, call = turn.question.state
    if is_yes(turn.answer):
        state.approve(call)
    else:
        state.reject(call, rejection_message=serving.refusal(turn.answer))
    return state


def _has_guardrails(config: agents.RunConfig | dict[str, Any] | None) -> bool:
    settings = vars(config) if isinstance(config, agents.RunConfig) else config or {}
    return bool(settings.get("input_guardrails") or settings.get("output_guardrails"))


def _item(message: Message) -> Any:
    images = [{"type": "input_image", "image_url": url, "detail": "auto"} for url in message.images]
    content = [{"type": "input_text", "text": message.text}, *images] if images else message.text
    return {"role": message.role, "content": content}


def _value(arguments: str | None) -> Any:
    try:
        return exact_json.loads(arguments or "{}", as_written=True)
    except ValueError:
        return arguments  # Such as a shell's command.


def _starts_turn(item: Any) -> bool:
    return bool(item.get("role") == "user")


def _size(item: Any) -> int:
    return len(exact_json.dumps(item, serialize_unknown=True))
