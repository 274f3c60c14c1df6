"""A framework's agent as a handler. A framework's module runs one turn, and all else is the same for each."""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, TypedDict

from pydantic import WithJsonSchema

from agentreach.agent.agent import Agent
from agentreach.agent.call_context import CallContext
from agentreach.errors import InputRequired, ReachError, Rejected
from agentreach.integrations.conversations import Conversation, Conversations, History, Memory, Question
from agentreach.integrations.requests import Message, Payload, Request, user_message
from agentreach.wire import exact_json, texts

_KEEP_ALIVE_SECONDS = 10


class ServeOptions(TypedDict, total=False):
    agent: Agent
    """The agent that offers the capability. By default a new one, named after the capability."""
    description: str
    examples: list[str]
    labels: list[str]
    idempotent: bool
    stream: bool
    memory: Memory
    run_options: Mapping[str, Any] | Callable[[CallContext], Any]
    """Keyword arguments for the framework's run, or a function of the call's context that gives them."""


@dataclass(frozen=True)
class Turn:
    request: Request
    context: CallContext
    history: Any
    """None if there is none, or the request brings its own."""
    question: Question | None
    """The one that this turn answers."""
    options: dict[str, Any]
    streams: bool
    history_bytes: int

    @property
    def answer(self) -> Any:
        return self.request.text if self.request.answer is None else self.request.answer

    def messages(self) -> list[Message]:
        """What follows the history in a turn that answers no question. The last is from the user."""
        if self.request.text is None:
            raise Rejected("no question waits for this answer: it was answered or forgotten, or has another session")
        return self.request.messages or [user_message(self.request.text)]


class Text(NamedTuple):
    """A piece of one of the model's messages."""

    message: object
    text: str


class Output(NamedTuple):
    value: Any
    history: History


Events = AsyncGenerator[Text | Output | Question, None]


def approval(calls: list[tuple[str, Any]], state: Any, size: int) -> Question:
    """Asks whether tools may run, given the name and arguments of each."""
    prompt = f"May I run {' and '.join(shown(*call) for call in calls)}? Answer yes, or say why not."
    return Question(prompt, {"approve": [{"tool": name, "arguments": given} for name, given in calls]}, state, size)


def shown(tool: str, arguments: Any) -> str:
    return f"{tool}({exact_json.formatted(arguments, default=str)})"


def refusal(answer: Any) -> str:
    return f"It was not approved, and did not run. The answer was: {answer}"


def prompt_in(value: Any) -> str | None:
    """The words of a question that a framework holds as any value."""
    found = [value.get(key) for key in ("question", "prompt", "message")] if isinstance(value, dict) else [value]
    return next((each for each in found if isinstance(each, str)), None)


def runaway(error: Exception) -> ReachError:
    """No hop tries a LOOP again, which would multiply it."""
    return ReachError("LOOP", f"the agent was stopped at its limit, which `run_options` can raise: {error}")


def offer(run: Callable[[Turn], Events], capability: str, output_type: Any, options: ServeOptions) -> Agent:
    """`output_type` is `str` for an agent that answers in text, and `Any` where it is not known."""
    if unknown := options.keys() - ServeOptions.__optional_keys__:
        raise TypeError(f"serve() takes no {min(unknown)!r}; put what is meant for the framework in `run_options`")
    served = _Served(run, options.get("stream", output_type is str), options)

    async def stream(request: Payload, ctx: CallContext) -> AsyncIterator[Annotated[str, WithJsonSchema(texts.PIECE)]]:
        async with contextlib.aclosing(served.events(request, ctx)) as events:
            chunks = _Chunks()
            async for event in events:
                for chunk in chunks.of(event):
                    yield chunk

    async def reply(request: Payload, ctx: CallContext) -> Any:
        (output,) = [event.value async for event in served.events(request, ctx) if isinstance(event, Output)]
        return output

    reply.__annotations__["return"] = output_type
    agent = options.get("agent") or Agent(capability)
    agent.capability(
        capability,
        description=options.get("description"),
        examples=options.get("examples", ()),
        labels=options.get("labels", ()),
        idempotent=options.get("idempotent"),
    )(stream if served.streams else reply)
    return agent


class _Chunks:
    """The model's messages with a blank line between them, and then the output unless it was the last of them."""

    def __init__(self) -> None:
        self._message: object = None
        self._pieces: list[str] = []

    def of(self, event: Text | Output) -> Iterator[Any]:
        if isinstance(event, Output):
            if not isinstance(event.value, str):
                yield event.value
            elif not "".join(self._pieces).rstrip().endswith(event.value.strip()):
                yield from self.of(Text(object(), event.value))
        elif event.text:
            if self._pieces and event.message != self._message:
                self._pieces.clear()
                yield "\n\n"
            self._message = event.message
            self._pieces.append(event.text)
            yield event.text


class _Served:
    def __init__(self, run: Callable[[Turn], Events], streams: bool, options: ServeOptions) -> None:
        self._run = run
        self.streams = streams
        self._run_options = options.get("run_options", {})
        self._limits = options.get("memory", Memory())
        self._conversations = Conversations(self._limits)

    async def events(self, request: Request, ctx: CallContext) -> AsyncGenerator[Text | Output, None]:
        with _keeping_alive(ctx):
            async with self._conversations.turn(ctx.conversation) as kept:
                # A call that is sent twice has one conversation, and must not answer its own question.
                before = kept if ctx.session_id else Conversation()
                # A run that fails leaves its question answered, so that a second yes cannot run a tool again.
                after = Conversation(before.history)
                try:
                    async with contextlib.aclosing(self._run(await self._turn(request, ctx, before))) as events:
                        async for event in events:
                            if isinstance(event, Question):
                                after = Conversation(before.history, event)
                                continue
                            if isinstance(event, Output):
                                after = Conversation(event.history)
                            yield event
                finally:
                    if ctx.session_id or after.question:
                        self._conversations.keep(ctx.conversation, after)
        if after.question:
            raise InputRequired(after.question.prompt, after.question.payload)

    async def _turn(self, request: Request, ctx: CallContext, before: Conversation) -> Turn:
        options = self._run_options(ctx) if callable(self._run_options) else self._run_options
        options = dict(await options if inspect.isawaitable(options) else options)
        history, question = before.history.content, before.question
        if request.messages:
            # Its sender may have edited the chat, and can only have answered what it shows.
            said = next((each.text for each in reversed(request.messages) if each.role == "assistant"), "")
            history, question = None, question if question and question.prompt.strip() in said else None
        return Turn(request, ctx, history, question, options, self.streams, self._limits.history_bytes)


@contextlib.contextmanager
def _keeping_alive(ctx: CallContext) -> Iterator[None]:
    """A model may think for longer than the idle timeout."""
    timer: asyncio.TimerHandle

    def report() -> None:
        nonlocal timer
        ctx.progress()
        timer = loop.call_later(_KEEP_ALIVE_SECONDS, report)

    loop = asyncio.get_running_loop()
    timer = loop.call_later(_KEEP_ALIVE_SECONDS, report)
    try:
        yield
    finally:
        timer.cancel()
