"""What a served agent takes: a text, `{"text"}`, chat messages as OpenAI writes them, or an answer to its question."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator

_YES = ("approve", "approved", "ok", "true", "y", "yes")


class _Text(BaseModel):
    type: Literal["text"]
    text: str


class _Link(BaseModel):
    url: str = Field(pattern="^(https?://|data:image/)")


class _Image(BaseModel):
    type: Literal["image_url"]
    image_url: _Link


def _as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class Message(BaseModel):
    """Tool calls are refused: the agent's tools are its own, and a framework would run those that it is handed."""

    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[list[Annotated[_Text | _Image, Field(discriminator="type")]], BeforeValidator(_as_parts)]
    tool_calls: list[Any] | None = Field(None, max_length=0)

    @model_validator(mode="after")
    def _check_images(self) -> "Message":
        if self.images and self.role != "user":
            raise ValueError("only a user's message may have images")
        return self

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content if isinstance(part, _Text))

    @property
    def images(self) -> list[str]:
        return [part.image_url.url for part in self.content if isinstance(part, _Image)]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: str | None = None
    messages: list[Message] = []
    answer: Any = None

    @model_validator(mode="after")
    def _complete(self) -> "Request":
        last = self.messages[-1] if self.messages and self.messages[-1].role == "user" else None
        if self.text is None and last is None and self.answer is None:
            raise ValueError('send a text, {"text": …}, or {"messages": […]} that end with one from the user')
        if self.text is None and last is not None:
            self.text = last.text
        elif self.messages and self.text is not None and last is None:
            self.messages.append(user_message(self.text))
        elif last is not None and self.text is not None and last.text.split() != self.text.split():
            # A check has changed the text, and the model must not get the original beside it.
            last.content = [*user_message(self.text).content, *(p for p in last.content if isinstance(p, _Image))]
        return self


def user_message(text: str) -> Message:
    return Message(role="user", content=[_Text(type="text", text=text)])


def is_yes(answer: Any) -> bool:
    """Whatever is not plainly a yes approves nothing."""
    return str(answer).strip().rstrip(".!").casefold() in _YES


# Models and MCP's forms read the schema, and need an object.
_SCHEMA = {
    "type": "object",
    "properties": {
        "text": {"type": "string", "description": "The request, or the answer to the agent's question."},
        "messages": {"type": "array", "items": {"type": "object"}, "description": "For chat clients. Others omit it."},
    },
    "required": ["text"],
}
Payload = Annotated[
    Request,
    BeforeValidator(lambda value: {"text": value} if isinstance(value, str) else value),
    WithJsonSchema(_SCHEMA),
]
