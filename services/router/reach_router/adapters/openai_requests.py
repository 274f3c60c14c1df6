"""Writes a payload as the body of a request for a chat completion. No I/O."""

from typing import Any

import msgspec
from msgspec import Raw

from agentreach.wire import exact_json, payloads
from reach_common.wire import chat_completions as chat
from reach_router.failures import Failed

_FORMS = 'a chat endpoint takes a text, {"text": …} or {"messages": […]}'
# What these ask for has no place in a reply of text and tool calls.
_NEED_VERBATIM: dict[str, tuple[object, ...]] = {
    "n": (None, 1),
    "logprobs": (None, False),
    "audio": (None,),
    "functions": (None, []),
}


def write(payload: bytes, content_type: str, *, model: str, stream: bool, accept: str, verbatim: bool) -> bytes:
    """Raises Failed. `stream` holds unless the payload says otherwise."""
    try:
        fields = _fields(payload, content_type)
        fields["messages"] = _messages(fields.pop("text", None), fields.get("messages"), accept)
        if "model" in fields and chat.read_text(fields.pop("model")) != model:
            raise ValueError("policy chooses the model, so leave `model` out")
        if not verbatim:
            _check_reply_can_be_carried(fields)
    except (ValueError, RecursionError) as error:
        raise Failed.invalid(f"the payload does not fit: {error}") from None
    if stream:
        fields.setdefault("stream", True)
    # It goes last, since some servers read a caller's "Model" as the same field.
    fields["model"] = model
    return msgspec.json.encode(fields)


def _fields(payload: bytes, content_type: str) -> dict[str, Any]:
    text = payload.decode()  # msgspec skips over strings without looking at their encoding.
    if not payloads.is_json(content_type):
        if content_type.startswith("text/"):
            return {"text": Raw(msgspec.json.encode(text))}
    elif (start := text.lstrip()[:1]) == '"':
        return {"text": msgspec.json.decode(payload, type=Raw)}
    elif start == "{":
        return chat.read_fields(payload)
    raise ValueError(_FORMS)


def _messages(text: Raw | None, messages: Raw | None, accept: str) -> Any:
    if text is not None and memoryview(text)[0] != ord('"'):
        raise ValueError("`text` must be a string")
    if messages is None:
        if text is None:
            raise ValueError(_FORMS)
        return [{"role": "user", "content": text}]
    if not (conversation := chat.read_messages(messages)):
        raise ValueError("`messages` is empty")
    if text is None:
        return messages
    last = chat.last_user_message(conversation)
    said = Raw(b'""') if last is None else conversation[last].text
    if text == said or (new := chat.read_text(text)) == (old := chat.read_text(said)):
        return messages
    if chat.accepting_verbatim(new) in accept:
        return messages
    if last is None or chat.accepting_verbatim(old) not in accept:
        raise ValueError("`text` differs from the last user message of `messages`: give only one of the two")
    return _with_text(messages, last, new)


def _with_text(messages: Raw, index: int, text: str) -> Raw:
    conversation = exact_json.loads(bytes(messages), as_written=True)
    message = conversation[index]
    parts = message["content"] if isinstance(message.get("content"), list) else ()
    others = [part for part in parts if part["type"] != "text"]
    message["content"] = [{"type": "text", "text": text}, *others] if others else text
    return Raw(exact_json.dumps(conversation))


def _check_reply_can_be_carried(fields: dict[str, Any]) -> None:
    for name, harmless in _NEED_VERBATIM.items():
        if name in fields and msgspec.json.decode(fields[name]) not in harmless:
            raise ValueError(f"`{name}` works only through the gateway, and only if policy checks and maps no reply")
