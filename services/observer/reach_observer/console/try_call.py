"""Routes that try a request as the user: one only explains where it would go, and one sends it."""

from time import monotonic
from typing import Any

import msgspec

from agentreach.client.async_client import Client
from agentreach.client.options import CallOptions, envelope_for
from agentreach.errors import ReachError
from agentreach.v1.reach_pb2 import RouteRequest
from agentreach.v1.reach_pb2_grpc import ReachStub
from agentreach.wire import exact_json, payloads, replies
from agentreach.wire.listings import error_document, to_dict
from reach_observer.console.visit import Visit, body


class _TestCall(msgspec.Struct):
    capability: str = ""
    agent: str = ""
    labels: list[str] = []
    description: str = ""
    # JSON as it was typed.
    payload: str = ""

    def options(self) -> CallOptions:
        return {"agent": self.agent, "labels": self.labels, "description": self.description}


async def route(visit: Visit) -> object:
    test = await body(visit.request, _TestCall)
    request = RouteRequest(header=envelope_for(test.capability, test.options()).header)
    try:
        return to_dict(await visit.ask(ReachStub, "Route", request))
    except ReachError as error:
        return _failure(error)


async def call(visit: Visit) -> object:
    test = await body(visit.request, _TestCall)
    payload = test.payload.strip().encode() or b"null"
    payloads.decode(payload, payloads.JSON)
    options = test.options()
    options["content_type"] = payloads.JSON
    replies.keep_numbers_as_written()
    async with Client(await visit.routers.addresses(), token=visit.token) as client:
        started = monotonic()
        try:
            reply = await client.call(test.capability, payload, **options)
        except ReachError as error:
            return _failure(error)
        seconds = monotonic() - started
    names = ("agent", "version", "attempts", "trace_id", "degraded", "reason", "message")
    return {name: getattr(reply, name) for name in names} | {"seconds": seconds, "payload": _text(reply.payload)}


def _failure(error: ReachError) -> object:
    """A request that fails is the result of trying it, and no failure of the console's own route."""
    return {"failure": error_document(error) | {"payload": None if error.payload is None else _text(error.payload)}}


def _text(value: Any) -> str:
    """A browser would round large numbers if it parsed them."""
    text = value if isinstance(value, bytes) else exact_json.dumps(value, bytes_mode="base64")
    return text.decode(errors="replace")
