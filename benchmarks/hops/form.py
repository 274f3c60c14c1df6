"""A form, to a server that answers with its fields as JSON."""

from typing import Any

from aiohttp import web
from pydantic_core import to_json

from benchmarks.hops import http


def system(address: str) -> dict[str, Any]:
    return http.system(address, format="form")


async def serve(address: str) -> None:
    async def echo(request: web.Request) -> web.Response:
        return web.Response(body=to_json(dict(await request.post())), content_type="application/json")

    await http.listen(address, web.post(http.PATH, echo))
