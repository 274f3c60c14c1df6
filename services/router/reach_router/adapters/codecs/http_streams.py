"""Reads a streamed HTTP response as lines or as server-sent events."""

import asyncio
import codecs
from collections.abc import AsyncIterator

import aiohttp

from agentreach.wire import payloads

COMMENT = ":"
DONE = b"[DONE]"
_LINES_PER_TURN = 1024


async def lines(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """A line ends with LF, CR or both."""
    unfinished, after_return, count = bytearray(), False, 0
    while piece := await response.content.readany():
        for part in (piece.removeprefix(b"\n") if after_return else piece).splitlines(keepends=True):
            unfinished += (text := part.rstrip(b"\r\n"))
            if len(unfinished) > payloads.MAX_PAYLOAD:
                raise payloads.too_large("a chunk of the reply")
            if len(text) < len(part):
                yield bytes(unfinished)
                unfinished.clear()
            if not (count := count + 1) % _LINES_PER_TURN:
                # A compressed body can hold millions of lines, none of which has to be waited for.
                await asyncio.sleep(0)
        after_return = piece.endswith(b"\r")
    if unfinished:
        yield bytes(unfinished)


async def events(response: aiohttp.ClientResponse, has_end: bool = False) -> AsyncIterator[tuple[str, bytes]]:
    """The name and the data of each event. A comment counts as one, named COMMENT.

    `has_end` says that HTTP marks the end of the body. Otherwise only an unfinished event shows that it was cut.
    """
    name, data = "", bytearray()
    async for line in lines(response):
        if not (line := line.removeprefix(codecs.BOM_UTF8)):
            yield name, bytes(data[:-1])
            name, data = "", bytearray()
        elif line.startswith(b":"):
            yield COMMENT, b""
        elif line.startswith(b"event:"):
            name = line[6:].strip().decode(errors="replace")
        elif line.startswith(b"data:") or line == b"data":
            data += line[5:].removeprefix(b" ") + b"\n"
            if len(data) > payloads.MAX_PAYLOAD:
                raise payloads.too_large("a chunk of the reply")
    if data or name:
        if not (has_end or data[:-1] == DONE):
            raise aiohttp.ClientPayloadError("the stream ended inside an event")
        yield name, bytes(data[:-1])
