"""A chat-completions server whose replies are made with the `openai` package's own types."""

import json

from aiohttp import web
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from tests.agents import HttpAgent

_HEAD = {"id": "chatcmpl-1", "created": 1, "model": "tiny"}
DONE = "[DONE]"


def completion(content, finish_reason="stop", **message):
    choice = {"index": 0, "message": {"role": "assistant", "content": content, **message}}
    document = _HEAD | {"object": "chat.completion", "choices": [choice | {"finish_reason": finish_reason}]}
    usage = {"prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 7}
    return ChatCompletion(**document, usage=usage).to_json()


def chunk(content=None, finish_reason=None, **delta):
    choice = {"index": 0, "delta": {"content": content, **delta}, "finish_reason": finish_reason}
    return ChatCompletionChunk(**_HEAD, object="chat.completion.chunk", choices=[choice]).to_json(indent=None)


def answers(text, status=200, **headers):
    """A step of the server's script."""

    async def step(request):
        return web.Response(text=text, status=status, content_type="application/json", headers=headers)

    return step


def streams(*events):
    async def step(request):
        response = await start_events(request)
        for each in events:
            await response.write(f"data: {each}\n\n".encode())
        return response

    return step


async def start_events(request):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    return response


async def repeats(request):
    """Says the last message again, word by word if it is asked to stream."""
    body = await request.json()
    text = body["messages"][-1]["content"]
    if not body.get("stream"):
        return await answers(completion(text))(request)
    first, *others = text.split(" ")
    words = [chunk("", role="assistant"), chunk(first), *(chunk(f" {each}") for each in others)]
    return await streams(*words, chunk(finish_reason="stop"), DONE)(request)


class ChatServer(HttpAgent):
    def __init__(self, *script):
        super().__init__(*script or [repeats])

    @property
    def requests(self):
        return [json.loads(hit.body) for hit in self.hits]
