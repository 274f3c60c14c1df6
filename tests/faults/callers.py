"""Makes one call through one of three doors, and records how it ended.

`http` and `wire` callers have no SDK, so they follow its rule themselves: try the next router if this one
took nothing, and send an idempotent or keyed call again if it was lost before its first chunk.
"""

import asyncio
import contextlib
import json
from collections.abc import Mapping, Sequence
from time import monotonic
from typing import Any

import aiohttp
import grpc

from agentreach import Client, ReachError
from agentreach.client.options import envelope_for
from agentreach.transport import dial
from agentreach.transport.framing import FRAMING
from agentreach.v1.frame_pb2 import End, Frame
from agentreach.v1.reach_pb2 import SendRequest
from agentreach.v1.reach_pb2_grpc import ReachStub
from tests.faults.history import Call, Order

# A stream stays open this long after its end frame, which is longer than an attempt's timeout.
_LINGER_SECONDS = 2.5


class _NotTaken(Exception):
    pass


class _Lost(Exception):
    pass


class Callers:
    """`tokens` are by tenant and caller."""

    def __init__(self, routers: Sequence[str], urls: Sequence[str], tokens: Mapping[tuple[str, str], str]) -> None:
        self._tokens = tokens
        self._urls = urls
        self._clients = {
            (*who, number): Client(addresses, token=token)
            for who, token in tokens.items()
            for number, addresses in ((None, routers), *enumerate(routers))
        }
        self._channels = [dial.channel(router) for router in routers]
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=1))

    async def close(self) -> None:
        await asyncio.gather(*(client.close() for client in self._clients.values()))
        await asyncio.gather(*(channel.close() for channel in self._channels), self._session.close())

    async def make(self, call: Call) -> None:
        try:
            await (self._by_sdk if call.order.door == "sdk" else self._by_any_router)(call, payload_of(call))
        except ReachError as error:
            end(call, error)

    def _client(self, order: Order) -> Client:
        return self._clients[order.tenant, order.caller, order.router]

    def _credentials(self, order: Order) -> Sequence[tuple[str, str]]:
        return dial.bearer(self._tokens[order.tenant, order.caller])

    async def _by_sdk(self, call: Call, payload: object) -> None:
        order = call.order
        async for part in self._client(order).stream(
            order.capability,
            payload,
            timeout=order.timeout,
            priority=order.priority,
            idempotency_key=key_of(call),
            session_id=call.session,
        ):
            receive(call, part)
        end(call)

    async def _by_any_router(self, call: Call, payload: object) -> None:
        send = self._by_http if call.order.door == "http" else self._by_wire
        for turn in range(2 * len(self._urls)):
            try:
                return await send(call, payload, (call.id + call.repeat + turn) % len(self._urls))
            except _NotTaken:
                pass
            except _Lost as cause:
                if (call.order.write and not call.order.repeats) or call.parts:
                    code = "OUTCOME_UNKNOWN" if call.order.write else "UNAVAILABLE"
                    raise ReachError(code, f"the caller lost its router: {cause}") from None
        raise ReachError("UNAVAILABLE", "no router took the call")

    async def _by_http(self, call: Call, payload: object, router: int) -> None:
        url = f"{self._urls[router]}/v1/call/{call.order.capability}"
        headers = {"Reach-Timeout": str(_seconds_left(call)), "Reach-Priority": call.order.priority}
        headers.update(self._credentials(call.order))
        if key := key_of(call):
            headers["Idempotency-Key"] = key
        try:
            async with self._session.post(url, json=payload, headers=headers) as response:
                answer = await response.json()
        except aiohttp.ClientConnectorError:
            raise _NotTaken from None
        except aiohttp.ClientError as error:
            raise _Lost(type(error).__name__) from None
        if not response.ok:
            raise ReachError(**answer["error"])
        for part in answer if call.order.chunks else [answer]:
            receive(call, part)
        end(call)

    async def _by_wire(self, call: Call, payload: object, router: int) -> None:
        """Reads the frames itself, since the SDK would drop a second end unseen."""
        envelope = envelope_for(
            call.order.capability, {"timeout": _seconds_left(call), "idempotency_key": key_of(call)}
        )
        envelope.payload = json.dumps(payload).encode()
        stream: Any = ReachStub(self._channels[router]).Send(metadata=(*self._credentials(call.order), FRAMING))
        taken, ends = False, 0
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None) as linger:
                    if FRAMING[0] in await stream.initial_metadata():
                        taken = True
                        with contextlib.suppress(asyncio.InvalidStateError):
                            await stream.write(SendRequest(frames=[Frame(id=1, open=envelope)]))
                    async for batch in stream:
                        for frame in batch.frames:
                            if frame.HasField("go_away") and not frame.go_away.last_id:
                                taken = False
                            elif frame.HasField("data"):
                                receive(call, json.loads(frame.data.payload))
                            elif frame.HasField("end"):
                                call.end_frames = max(call.end_frames, ends := ends + 1)
                                if taken and not call.code:
                                    _end_by_frame(call, frame.end)
                                    linger.reschedule(asyncio.get_running_loop().time() + _LINGER_SECONDS)
        except grpc.RpcError as failure:
            if taken and not call.code:
                raise _Lost(failure.code().name) from None
        finally:
            stream.cancel()
        if not taken:
            raise _NotTaken


def payload_of(call: Call) -> dict[str, object]:
    order = call.order
    payload = {"id": call.id, "work": order.work, "chunks": order.chunks, "act": order.act}
    if order.is_keyed_write:
        first = call.id - (order.borrows == "key and payload")
        payload |= {"id": first, "next_id": first + 1, "mark": True, "altered": call.altered}
    if order.nested:
        payload["nested"] = order.nested
    if order.hold:
        payload |= {"hold": order.hold, "padding": "x" * order.padding}
    return payload


def key_of(call: Call) -> str | None:
    return f"key-{call.id - bool(call.order.borrows)}" if call.order.repeats else None


def _seconds_left(call: Call) -> float:
    return max(0.001, call.sent + call.order.timeout - monotonic())


def receive(call: Call, part: Any) -> None:
    if call.order.is_keyed_write:
        call.answer_for, _, call.answer = part
    else:
        call.garbled |= part != [call.id, call.parts]
    call.parts += 1


def _end_by_frame(call: Call, last: End) -> None:
    if last.HasField("error"):
        return end(call, ReachError.from_proto(last.error))
    if not last.streamed:
        receive(call, json.loads(last.payload))
    return end(call)


def end(call: Call, error: ReachError | None = None) -> None:
    call.ended, call.code = monotonic(), "OK"
    if error is not None:
        call.code, call.message, call.retryable = error.code, error.message, error.retryable
