"""Chat completions over aiohttp, whose answer is the last message."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web
from pydantic_core import from_json, to_json

from benchmarks.hops import Echo, http

_PATH = "/v1/chat/completions"


def system(address: str) -> dict[str, Any]:
    return {"endpoint": f"http://{address}/v1", "protocol": "openai", "capabilities": [{"id": "echo"}]}


async def serve(address: str) -> None:
    async def complete(request: web.Request) -> web.Response:
        message = {"role": "assistant", "content": from_json(await request.read())["messages"][-1]["content"]}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return web.Response(body=to_json({"choices": [choice]}), content_type="application/json")

    await http.listen(address, web.post(_PATH, complete))


@asynccontextmanager
async def client(address: str, token: str) -> AsyncIterator[Echo]:
    async with http.json_session(address, token) as session:

        async def echo(text: str) -> Any:
            body = to_json({"model": "echo", "messages": [{"role": "user", "content": text}]})
            async with session.post(_PATH, data=body) as response:
                return from_json(await response.read())["choices"][0]["message"]["content"]

        yield echo
