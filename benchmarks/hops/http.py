"""JSON over aiohttp."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from aiohttp import web
from pydantic_core import from_json, to_json

from benchmarks.hops import Echo

# The router's own path, so that one client serves for the door and for the bare server.
PATH = "/v1/call/echo"


def system(address: str, **options: object) -> dict[str, Any]:
    return {"endpoint": f"http://{address}{PATH}", "capabilities": [{"id": "echo", "options": options}]}


async def listen(address: str, route: web.RouteDef) -> None:
    application = web.Application(client_max_size=32 << 20)
    application.add_routes([route])
    await (runner := web.AppRunner(application, access_log=None)).setup()
    host, _, port = address.rpartition(":")
    await web.TCPSite(runner, host, int(port), backlog=1024).start()


async def echo_body(request: web.Request) -> web.Response:
    return web.Response(body=await request.read(), content_type=request.content_type)


async def serve(address: str) -> None:
    await listen(address, web.post(PATH, echo_body))


def session(address: str, headers: dict[str, str] | None = None) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0)
    return aiohttp.ClientSession(f"http://{address}", connector=connector, headers=headers, raise_for_status=True)


def json_session(address: str, token: str) -> aiohttp.ClientSession:
    return session(address, {"Authorization": f"Bearer {token}", "Content-Type": "application/json"})


@asynccontextmanager
async def client(address: str, token: str) -> AsyncIterator[Echo]:
    async with json_session(address, token) as http:

        async def echo(text: str) -> Any:
            async with http.post(PATH, data=to_json({"text": text})) as response:
                return from_json(await response.read())["text"]

        yield echo
