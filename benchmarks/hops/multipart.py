"""A multipart form with one field, to a server that answers with it as JSON."""

from typing import Any

from aiohttp import web

from benchmarks.hops import http


def system(address: str) -> dict[str, Any]:
    return http.system(address, format="multipart")


async def serve(address: str) -> None:
    async def echo(request: web.Request) -> web.Response:
        # aiohttp's parser is slow, and behind a slower server the router sends smaller batches, which cost more.
        text = (await request.read()).partition(b"\r\n\r\n")[2].partition(b"\r\n--")[0]
        return web.Response(body=b'{"text":"%b"}' % text, content_type="application/json")

    await http.listen(address, web.post(http.PATH, echo))
