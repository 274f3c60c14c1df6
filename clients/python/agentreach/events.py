"""Blocking calls to the observer's Events service, through any router. The token needs the viewer role."""

import os
from typing import Any, cast

from google.protobuf.message import Message

from agentreach.transport.context import Addresses
from agentreach.transport.replicas import BlockingClient
from agentreach.transport.tls import Tls
from agentreach.transport.tokens import Given
from agentreach.v1 import events_pb2 as wire
from agentreach.v1.events_pb2_grpc import EventsStub
from agentreach.wire.listings import to_dict

_TIMEOUT_SECONDS = 30.0


class Events(BlockingClient):
    """Every method raises ReachError. It may be used from several threads."""

    def __init__(
        self,
        routers: Addresses | None = None,
        *,
        token: Given | None = None,
        context: str | os.PathLike[str] | None = None,
        tls: Tls | None = None,
    ) -> None:
        super().__init__("router", routers, token, context, tls)

    def traffic(self, seconds: float = 0, ago_seconds: float = 0) -> wire.TrafficResponse:
        """Who called whom, by default in the last five minutes."""
        request = wire.TrafficRequest(seconds=seconds, ago_seconds=ago_seconds)
        return cast(wire.TrafficResponse, self._call("Traffic", request))

    def trace(self, id: str) -> wire.TraceResponse:
        """Takes a trace id, a message id or a task id."""
        return cast(wire.TraceResponse, self._call("Trace", wire.TraceRequest(id=id)))

    def search(self, **filters: Any) -> list[wire.CallEvent]:
        """Takes `source`, `capability`, `agent`, `code`, `failed`, `min_seconds`, `seconds` and `limit`."""
        return list(self._call("Search", wire.SearchRequest(**filters)).calls)

    def in_flight(self) -> wire.InFlightResponse:
        return cast(wire.InFlightResponse, self._call("InFlight", wire.InFlightRequest()))

    def _call(self, method: str, request: object) -> Any:
        return self.replicas.call(EventsStub, method, request, self._token(), _TIMEOUT_SECONDS)


def document(message: Message) -> dict[str, Any]:
    """A message of this service as JSON. Protobuf's own would give the counts as strings."""
    if isinstance(message, wire.TrafficResponse):
        return to_dict(message) | {"flows": [document(flow) for flow in message.flows]}
    if isinstance(message, wire.Flow):
        counts = {name: getattr(message, name) for name in ("calls", "failures", "keyed", "timestamp_keys")}
        return to_dict(message) | counts | {"codes": dict(message.codes)}
    return to_dict(message)
