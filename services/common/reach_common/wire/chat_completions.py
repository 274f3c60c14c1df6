"""OpenAI's chat completions, as far as the gateway and the `openai` adapter must read them alike."""

import zlib
from typing import Annotated, Any

import msgspec
from msgspec import Raw

from agentreach.wire import payloads

# The gateway accepts this type, and then gets a server's completion or chunks as they came. They are JSON, but the
# label does not say so, and so nobody parses them on the way.
VERBATIM = "application/x-chat-completion"
# For such a caller, an error's payload has the server's own `status` and `body` under this key.
OWN_ERROR = "chat_completion_error"
EVENT_STREAM = "text/event-stream"
DONE = b"[DONE]"

_NULL, _EMPTY = Raw(b"null"), Raw(b'""')
_MAX_CHOICES = 1024
_TOOL_CALL_BYTES = 256
_WHOLE = (None, "stop", "tool_calls")


class _Part(msgspec.Struct):
    type: str
    text: str | None = None


class Message(msgspec.Struct):
    """Its content stays unparsed, since most of a conversation is only passed on."""

    role: str
    content: Raw = _NULL

    @property
    def text(self) -> Raw:
        """As a JSON string. Raises ValueError."""
        return _text_in(self.content)

    @property
    def attachments(self) -> list[str]:
        """The types of the parts that are not text."""
        return [part.type for part in _parts_in(self.content) if part.type != "text"]


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: str | None = None


class _ToolCallDelta(msgspec.Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _StreamedCall(msgspec.Struct):
    id: str = ""
    name: str = ""
    arguments: list[str] = msgspec.field(default_factory=list)

    def whole(self) -> dict[str, Any]:
        if not self.name:
            raise ValueError("it streams a call to a tool that is no function")
        function = {"name": self.name, "arguments": "".join(self.arguments)}
        return {"id": self.id, "type": "function", "function": function}


class _Said(msgspec.Struct):
    content: Raw = _NULL
    refusal: str | None = None
    tool_calls: list[Any] | None = None


class _Choice(msgspec.Struct):
    index: Annotated[int, msgspec.Meta(ge=0, lt=_MAX_CHOICES)] | None = None
    message: _Said | None = None
    delta: _Said | None = None
    finish_reason: str | None = None


class Completion(msgspec.Struct):
    """Or a chunk of one, or an error in the place of either."""

    choices: list[_Choice] | None = None
    usage: Raw = _NULL
    error: Any = None


read_messages = msgspec.json.Decoder(list[Message]).decode
read_fields = msgspec.json.Decoder(dict[str, Raw]).decode
read_completion = msgspec.json.Decoder(Completion).decode
read_text = msgspec.json.Decoder(str).decode
_read_parts = msgspec.json.Decoder(list[_Part] | None).decode


class Reading:
    """Turns one completion, or its chunks in order, into the reply that any caller gets. It raises ValueError."""

    def __init__(self) -> None:
        self.usage: Raw | None = None
        self._finish_reason: str | None = None
        self._refusal: list[str] = []
        self._tool_calls: list[Any] = []
        self._streamed_calls: dict[object, _StreamedCall] = {}
        self._kept = 0

    def text(self, completion: Completion) -> Raw | None:
        """The text that it adds, as a JSON string. All else is kept for `rest`."""
        if completion.usage != _NULL:
            self.usage = completion.usage
        if not completion.choices:
            return None
        choice, *others = completion.choices
        if others or choice.index:
            raise ValueError("it has several choices")
        self._finish_reason = choice.finish_reason or self._finish_reason
        if (said := choice.delta or choice.message) is None:
            return None
        if any(part.type != "text" for part in _parts_in(said.content)):
            raise ValueError("its content has parts that are not text")
        if said.refusal:
            self._refusal.append(said.refusal)
            self._count(len(said.refusal))
        if choice.delta is None:
            self._tool_calls = said.tool_calls or []
        elif said.tool_calls:
            for delta in msgspec.convert(said.tool_calls, list[_ToolCallDelta]):
                self._extend_tool_call(delta)
        return None if (text := _text_in(said.content)) == _EMPTY else text

    def rest(self) -> dict[str, Any]:
        """What a reply has beside its text. For one that is plain and whole, that is nothing."""
        rest = {
            "tool_calls": self._tool_calls or [each.whole() for each in self._streamed_calls.values()],
            "refusal": "".join(self._refusal),
            "finish_reason": None if self._finish_reason in _WHOLE else self._finish_reason,
        }
        return {name: value for name, value in rest.items() if value}

    def _extend_tool_call(self, delta: _ToolCallDelta) -> None:
        calls, function = self._streamed_calls, delta.function or _Function()
        key = delta.index if delta.index is not None else delta.id or next(reversed(calls), 0)
        if key not in calls:
            calls[key] = _StreamedCall()
            self._count(_TOOL_CALL_BYTES)
        call = calls[key]
        call.id, call.name = delta.id or call.id, function.name or call.name
        if function.arguments:
            call.arguments.append(function.arguments)
        self._count(sum(len(each or "") for each in (delta.id, function.name, function.arguments)))

    def _count(self, size: int) -> None:
        self._kept += size
        if self._kept > payloads.MAX_PAYLOAD:
            raise payloads.too_large("the last chunk of the reply")


def last_user_message(messages: list[Message]) -> int | None:
    return next((index for index in reversed(range(len(messages))) if messages[index].role == "user"), None)


def accepting_verbatim(text: str) -> str:
    """The gateway sends the last user message twice, as `text` and in `messages`, and policy may change just one.

    The checksum of what it sent tells the adapter which.
    """
    return f"{VERBATIM}; text={zlib.crc32(text.encode()):08x}"


def _parts_in(content: Raw) -> list[_Part]:
    return [] if memoryview(content)[0] == ord('"') else _read_parts(content) or []


def _text_in(content: Raw) -> Raw:
    if memoryview(content)[0] == ord('"'):
        return content
    return Raw(msgspec.json.encode("\n".join(part.text or "" for part in _parts_in(content) if part.type == "text")))
