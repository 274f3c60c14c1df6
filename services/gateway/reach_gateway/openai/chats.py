"""A request for a chat completion, parsed no further than the gateway needs."""

import codecs
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw

from agentreach import ReachError
from reach_common.wire import chat_completions
from reach_gateway.openai import bookmarks
from reach_gateway.openai.errors import BadField

_LABEL = bookmarks.LABEL.encode()


class _StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class Chat:
    def __init__(self, body: bytes) -> None:
        try:
            self.fields = chat_completions.read_fields(body.removeprefix(codecs.BOM_UTF8))
        except (ValueError, RecursionError) as error:
            raise ReachError("INVALID", f"the body must be a JSON object: {error}") from None
        self.model: str = self.value("model", str | None)
        if not self.model:
            raise BadField("model", "`model` must name a capability, or be auto; /v1/models lists them")
        if "text" in self.fields:
            raise BadField("text", "`text` is no field of a chat completion: put it in `messages`")
        self.stream = bool(self.value("stream", bool | None))
        self.wants_usage = bool((self.value("stream_options", _StreamOptions | None) or _StreamOptions()).include_usage)
        self.bookmark = ""
        try:
            self.messages = chat_completions.read_messages(self.fields.get("messages", b"[]"))
            if not self.messages:
                raise ValueError("there is none")
            if _LABEL in body:
                messages, self.bookmark = bookmarks.take_out(bytes(self.fields["messages"]))
                self.fields["messages"], self.messages = Raw(messages), chat_completions.read_messages(messages)
            self.last = chat_completions.last_user_message(self.messages)
            self.raw_text = Raw(b'""') if self.last is None else self.messages[self.last].text
            self.text = chat_completions.read_text(self.raw_text)
        except (ValueError, RecursionError) as error:
            raise BadField("messages", f"`messages` must be a list of messages: {error}") from None

    def value(self, name: str, kind: Any = Any) -> Any:
        """None for a field that is absent."""
        try:
            return msgspec.json.decode(self.fields[name], type=kind) if name in self.fields else None
        except (ValueError, RecursionError) as error:
            raise BadField(name, f"`{name}` is malformed: {error}") from None

    def user_texts(self) -> Iterator[str]:
        """The newest first."""
        try:
            for message in reversed(self.messages):
                if message.role == "user" and (text := chat_completions.read_text(message.text).strip()):
                    yield text
        except ValueError as error:
            raise BadField("messages", f"`messages` must be a list of messages: {error}") from None

    @property
    def is_side_request(self) -> bool:
        """Whether a front end quotes the conversation to get a title, tags or suggestions for it.

        Nothing in the protocol marks that. These are the default prompts of Open WebUI and of LibreChat.
        """
        if self.text.startswith("### Task:"):
            return "<chat_history>" in self.text
        return "5-word-or-less title for the conversation" in self.text[:100]
