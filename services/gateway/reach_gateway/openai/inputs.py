"""Makes a chat into the payload that a capability takes, or says what in it cannot be passed on."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from agentreach.v1.reach_pb2 import CatalogEntry
from reach_common.wire import capability_json
from reach_gateway.openai.chats import Chat
from reach_gateway.openai.errors import BadField

_WORDS = frozenset({"text", "messages"})
_FOR_THE_GATEWAY = ("model", "stream", "stream_options")
# Fields with the values that ask for nothing. Only an `openai` system can give what these ask for.
_NEED_A_COMPLETION: dict[str, tuple[object, ...]] = {
    "n": (None, 1),
    "logprobs": (None, False),
    "modalities": (None, [], ["text"]),
    "audio": (None,),
    "functions": (None, []),
}
# An answer is wrong if these are ignored. Other fields, such as `temperature`, are only hints.
_BINDING: dict[str, tuple[object, ...]] = {
    "tools": (None, []),
    "tool_choice": (None, "auto", "none"),
    "response_format": (None, {"type": "text"}),
    "stop": (None, []),
    "web_search_options": (None,),
}
_MAX_SCHEMA_DEPTH = 4


@dataclass(frozen=True, slots=True)
class _Input:
    form: Literal["conversation", "string", "json"]
    fields: frozenset[str] | None = frozenset()
    """Those that its schema names. None if it takes any."""
    is_closed: bool = False

    def reads(self, field: str) -> bool:
        return self.form == "conversation" and (self.fields is None or field in self.fields)


def takes_words(entry: CatalogEntry) -> bool:
    return _input_of(entry.capability.input_schema_json).form != "json"


def payload_for(entry: CatalogEntry, chat: Chat) -> bytes:
    name, taken = entry.capability.id, _input_of(entry.capability.input_schema_json)
    if entry.agents and all(agent.protocol == "openai" for agent in entry.agents):
        fields = {field: value for field, value in chat.fields.items() if field != "model"}
        return msgspec.json.encode({"text": chat.raw_text, **fields})
    _check_fields(name, taken, chat)
    if not taken.reads("messages"):
        _check_is_only_text(name, chat)
    if taken.form == "string":
        return bytes(chat.raw_text)
    if taken.form == "json":
        return _json_in(chat.text, name, taken)
    given = {"text": chat.raw_text, **chat.fields}
    return msgspec.json.encode(
        {
            field: value
            for field, value in given.items()
            if field not in _FOR_THE_GATEWAY and (taken.reads(field) or (field in _WORDS and not taken.is_closed))
        }
    )


def _check_fields(name: str, taken: _Input, chat: Chat) -> None:
    for field in chat.fields:
        harmless = _NEED_A_COMPLETION.get(field) or (None if taken.reads(field) else _BINDING.get(field))
        if field == "tools" and chat.value("tool_choice") == "none":
            continue
        if harmless and chat.value(field) not in harmless:
            raise BadField(field, f"{name} does not take `{field}`: leave it out, or turn it off in the front end")


def _check_is_only_text(name: str, chat: Chat) -> None:
    # Otherwise it would get a message that it has acted on before.
    if chat.last is None or any(each.role not in ("system", "developer") for each in chat.messages[chat.last + 1 :]):
        raise BadField("messages", f"{name} takes only the user's text, so `messages` must end with a user message")
    if attachments := chat.messages[chat.last].attachments:
        raise BadField(
            "messages", f"{name} takes only text, and the message has a part of the type {attachments[0]:.40}"
        )


def _json_in(text: str, name: str, taken: _Input) -> bytes:
    payload = text.strip().removeprefix("```json").strip("`").encode()
    try:
        return bytes(msgspec.json.decode(payload, type=msgspec.Raw))
    except (ValueError, RecursionError):
        fields = f", with the fields {', '.join(sorted(taken.fields)):.300}" if taken.fields else ""
        cure = "Write the message as that JSON, or give the capability a `map_request` in policy"
        raise BadField("messages", f"{name} takes JSON{fields}. {cure}") from None


@functools.lru_cache(maxsize=1024)
def _input_of(schema_json: str) -> _Input:
    schema = capability_json.as_value(schema_json or "{}")
    inputs = list(_alternatives(schema, schema.get("$defs", {}), _MAX_SCHEMA_DEPTH))
    return min(inputs, key=lambda each: ("conversation", "string", "json").index(each.form), default=_Input("json"))


def _alternatives(schema: Any, definitions: dict[str, Any], depth: int) -> Iterator[_Input]:
    if not (isinstance(schema, dict) and depth):
        return
    if "$ref" in schema:
        yield from _alternatives(definitions.get(schema["$ref"].removeprefix("#/$defs/")), definitions, depth - 1)
    elif "properties" not in schema and (branches := schema.get("anyOf") or schema.get("oneOf")):
        for branch in branches:
            yield from _alternatives(branch, definitions, depth - 1)
    elif "allOf" not in schema:
        kinds = schema.get("type", "object")
        if "string" in kinds:
            yield _Input("string")
        if "object" in kinds:
            yield _object(schema)


def _object(schema: dict[str, Any]) -> _Input:
    required, is_closed = (
        frozenset(schema.get("required", ())),
        schema.get("additionalProperties", {}) not in (True, {}),
    )
    if not ("properties" in schema or required or is_closed):
        return _Input("conversation", None)
    fields = required.union(schema.get("properties", ()))
    # One that names neither would run with its defaults, whatever the person wrote.
    return _Input("conversation" if fields & _WORDS and required <= _WORDS else "json", fields, is_closed)
