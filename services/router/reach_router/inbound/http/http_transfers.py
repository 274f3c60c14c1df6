"""Bodies that are arriving and replies that are leaving belong to no call, so they count against a share of memory."""

import asyncio
import contextlib
from collections.abc import Callable

from aiohttp import web
from aiohttp.http import HttpProcessingError

from agentreach.errors import ReachError
from reach_common.limits.shares import FairShare

MEMORY = web.RequestKey("memory", FairShare)
PIECE = 256 * 1024
# For each piece, once the caller has used up its share.
_HURRIED_SECONDS = 2.0


async def read(request: web.Request, limit: int, too_large: Callable[[], ReachError]) -> bytes:
    content = request.content
    if content.is_eof() and content.total_bytes <= PIECE and content.exception() is None:
        return content.read_nowait()  # It came with the headers.
    share, pieces, size, held = request[MEMORY], [], 0, 0
    if (announced := request.content_length or 0) > limit:
        raise too_large()
    if announced > PIECE and not share.fits(announced):
        raise share.refusal()
    try:
        while not content.at_eof():
            pieces.append(piece := await content.readany())
            if (size := size + len(piece)) > limit:
                raise too_large()
            if not content.at_eof():
                share.take(len(piece))
                held = size
    except (HttpProcessingError, web.RequestPayloadError) as error:
        raise ReachError("INVALID", f"the body cannot be read: {error}") from None
    except web.HTTPRequestTimeout as slow:
        raise ReachError("INVALID", slow.text or "") from None
    finally:
        if held:
            share.add(-held)
    return b"".join(pieces)


async def write(request: web.Request, response: web.StreamResponse, data: bytes) -> None:
    """Raises ConnectionError if the client has left, or is too slow for the memory that it holds."""
    if len(data) <= PIECE:
        return await response.write(data)
    share, view = request[MEMORY], memoryview(data)
    share.add(len(data))
    try:
        for start in range(0, len(data), PIECE):
            async with asyncio.timeout(None if share.fits() else _HURRIED_SECONDS):
                await response.write(view[start : start + PIECE])
    except TimeoutError:
        if request.transport is not None:
            request.transport.abort()
        raise ConnectionAbortedError from None
    finally:
        share.add(-len(data))


async def in_pieces(request: web.Request, whole: web.StreamResponse, body: bytes) -> web.StreamResponse:
    response = web.StreamResponse(status=whole.status, headers=whole.headers)
    response.content_length = len(body)
    with contextlib.suppress(ConnectionError):
        await response.prepare(request)
        await write(request, response, body)
    return response
