"""Opens the gRPC streams that links run on."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

import grpc

from agentreach.errors import ReachError
from agentreach.transport import dial
from agentreach.transport.framing import FRAMING
from agentreach.transport.timers import timeout
from agentreach.transport.tls import Tls

# What reading or writing raises once a stream is over, at either end.
BROKEN = (grpc.RpcError, grpc.aio.InternalError, grpc.aio.UsageError, asyncio.InvalidStateError)


async def _nothing() -> None:
    pass


@dataclass(frozen=True, slots=True)
class Stream:
    """`read` gives bytes until the peer has finished writing."""

    read: Callable[[], Awaitable[Any]]
    write: Callable[[bytes], Awaitable[None]]
    # What the peer sent when the stream began.
    metadata: dict[str, str]
    done_writing: Callable[[], Awaitable[None]] = _nothing
    close: Callable[[], Awaitable[None]] = _nothing

    @property
    def is_framed(self) -> bool:
        return self.metadata.get(FRAMING[0]) == FRAMING[1]


async def accept(context: dial.ServerContext, metadata: dial.Metadata = ()) -> Stream:
    await context.send_initial_metadata((FRAMING, *metadata))
    return Stream(context.read, context.write, dial.metadata_of(context))


async def connect(
    address: str,
    method: str,
    metadata: dial.Metadata,
    peer: str,
    seconds: float = dial.CONNECT_SECONDS,
    *,
    tls: Tls | None = None,
    name: str = "",
    via: Sequence[str] = (),
) -> Stream:
    """Returns once the peer has accepted, or raises ReachError. Nothing is written before, so nothing has run."""
    channel = dial.channel(address, tls=tls, name=name, via=via)
    try:
        call: Any = channel.stream_stream(method)(metadata=(*metadata, FRAMING))
        async with timeout(seconds):
            greeting = {key: value for key, value in await call.initial_metadata() if isinstance(value, str)}
            stream = Stream(call.read, call.write, greeting, call.done_writing, channel.close)
            if stream.is_framed:
                return stream
            await call.read()
        raise ReachError("UNAVAILABLE", f"{peer} at {address} does not speak this protocol")
    except BaseException as error:
        await channel.close()
        if isinstance(error, grpc.RpcError):
            raise dial.failure(error, f"{peer} at {address}", tls) from None
        if isinstance(error, asyncio.TimeoutError):
            raise ReachError("UNAVAILABLE", f"cannot reach {peer} at {address}: it does not answer") from None
        raise


async def connect_any(addresses: Sequence[str], method: str, metadata: dial.Metadata, peer: str) -> Stream:
    """Tries all at once, and keeps the first that accepts."""
    tries = [asyncio.create_task(connect(address, method, metadata, peer)) for address in addresses]
    error, winner = ReachError("UNAVAILABLE", f"there is no address of {peer}"), None
    try:
        for finished in asyncio.as_completed(tries):
            try:
                winner = await finished
            except ReachError as refusal:
                error = refusal
            else:
                return winner
        raise error
    finally:
        for each in tries:
            each.cancel()
        for loser in await asyncio.gather(*tries, return_exceptions=True):
            if isinstance(loser, Stream) and loser is not winner:
                await loser.close()
