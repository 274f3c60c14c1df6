"""One turn of a LangGraph graph, and the checkpoint that leads to the next."""

from typing import Any

from agentreach.errors import Rejected
from agentreach.integrations import serving
from agentreach.integrations.conversations import History, Question, newest_turns
from agentreach.integrations.installation import needs
from agentreach.integrations.requests import Message, is_yes
from agentreach.integrations.serving import Events, Output, Text, Turn
from agentreach.wire import exact_json

with needs("langgraph"):
    from langchain_core.messages import AIMessage, HumanMessage, convert_to_messages
    from langchain_core.runnables.config import merge_configs
    from langgraph.checkpoint.base import BaseCheckpointSaver
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.errors import GraphRecursionError, is_invalid_resume
    from langgraph.pregel import Pregel
    from langgraph.types import Command, StateSnapshot

_MAX_STEPS = 200
# LangGraph's and LangChain's own defaults are about 10,000, which stops no runaway in time.
_UNLIMITED_STEPS = 9999


class ServedGraph:
    """A graph keeps its checkpointer, unless that is in memory, where it would grow for ever."""

    def __init__(self, graph: Pregel[Any, Any, Any, Any]) -> None:
        if not isinstance(graph, Pregel) or "messages" not in graph.channels:
            raise TypeError(
                "serve() takes what create_agent gives, or a compiled graph whose state has `messages`. "
                "Call anything else from a handler of your own"
            )
        self._graph = graph
        own = graph.checkpointer if isinstance(graph.checkpointer, BaseCheckpointSaver) else InMemorySaver()
        self._serde = own.serde
        self._is_durable = not isinstance(own, InMemorySaver)
        steps = (graph.config or {}).get("recursion_limit", _UNLIMITED_STEPS)
        self._steps = steps if steps < _UNLIMITED_STEPS else _MAX_STEPS

    async def run(self, turn: Turn) -> Events:
        options = dict(turn.options)
        thread = {"thread_id": f"{turn.context.capability}/{turn.context.conversation}", "checkpoint_ns": ""}
        config = merge_configs({"recursion_limit": self._steps}, options.pop("config", None))
        graph, config["configurable"] = self._graph, config.get("configurable", {}) | thread
        saver = None
        if turn.question and turn.question.state:
            saver = turn.question.state
        elif turn.request.messages or not self._is_durable:
            saver = InMemorySaver(serde=self._serde)
            if turn.history:
                saver.put(config, turn.history, {"source": "update", "step": 0}, turn.history["channel_versions"])
        if saver is not None:
            graph, options["durability"] = graph.copy({"checkpointer": saver}), "exit"
        start = _start(await graph.aget_state(config), turn)
        try:
            async for item in graph.astream(start, config, stream_mode="messages" if turn.streams else [], **options):
                message, source = item
                # A tool may have a model of its own.
                if isinstance(message, AIMessage) and source.get("langgraph_node") != "tools":
                    yield Text(message.id, str(message.text))
        except GraphRecursionError as error:
            raise serving.runaway(error) from error
        except ValueError as error:
            if not is_invalid_resume(error):  # Otherwise the question is asked again.
                raise
        state = await graph.aget_state(config)
        if state.interrupts or state.next:
            size = (turn.question.size if turn.question else 0) + self._size(state.values) if saver else 0
            yield _question(state, saver, size)
        else:
            yield Output(_output(state), self._history(saver, state, turn) if saver else History())

    def _history(self, saver: InMemorySaver, state: StateSnapshot, turn: Turn) -> History:
        """The last checkpoint alone. It gets each value whole, since some channels store only their changes."""
        messages, _ = newest_turns(
            convert_to_messages(state.values["messages"]),
            lambda message: isinstance(message, HumanMessage),
            self._size,
            turn.history_bytes,
        )
        checkpoint = saver.get(state.config)
        assert checkpoint is not None
        checkpoint["channel_values"] |= state.values | {"messages": messages}
        return History(checkpoint, self._size(checkpoint["channel_values"]))

    def _size(self, value: Any) -> int:
        return len(self._serde.dumps_typed(value)[1])


def _start(state: StateSnapshot, turn: Turn) -> Any:
    if state.interrupts and turn.context.session_id:
        first = state.interrupts[0]
        return Command(resume={first.id: _resume_value(first.value, turn)})
    if state.next and turn.question:
        if not is_yes(turn.answer):
            raise Rejected(f"it stopped before {', '.join(state.next)}")
        return None
    return {"messages": convert_to_messages(map(_message, turn.messages()))}


def _message(message: Message) -> dict[str, Any]:
    content = [part.model_dump() for part in message.content] if message.images else message.text
    return {"role": message.role, "content": content}


def _question(state: StateSnapshot, saver: InMemorySaver | None, size: int) -> Question:
    if not state.interrupts:
        return Question(f"May I go on with {', '.join(state.next)}? Answer yes or no.", None, saver, size)
    value = state.interrupts[0].value
    if calls := _calls_to_approve(value):
        return serving.approval([(call["name"], call["args"]) for call in calls], saver, size)
    prompt = serving.prompt_in(value) or exact_json.formatted(value, default=str)
    return Question(prompt, None if isinstance(value, str) else value, saver, size)


def _calls_to_approve(value: Any) -> list[dict[str, Any]]:
    """If the interrupt is from LangChain's HumanInTheLoopMiddleware, in either of its modes."""
    match value:
        case {"action_requests": list(calls), "review_configs": _}:
            return calls
        case {"type": "tool_approval", "name": _, "args": _}:
            return [value]
    return []


def _resume_value(value: Any, turn: Turn) -> Any:
    calls = _calls_to_approve(value)
    if not calls or isinstance(turn.answer, dict):
        return turn.answer
    refusal = {"type": "reject", "message": serving.refusal(turn.answer)}
    decision = {"type": "approve"} if is_yes(turn.answer) else refusal
    return {"decisions": [decision] * len(calls)} if "action_requests" in value else decision


def _output(state: StateSnapshot) -> Any:
    if (structured := state.values.get("structured_response")) is not None:
        return structured
    last = convert_to_messages(state.values["messages"][-1:])
    return str(last[0].text) if last and not isinstance(last[0], HumanMessage) else ""
