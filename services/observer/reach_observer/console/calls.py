"""Routes for the observer's own four queries."""

from collections.abc import Awaitable, Callable
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import Message

from agentreach.errors import ReachError
from agentreach.v1 import events_pb2 as wire
from agentreach.v1.events_pb2_grpc import EventsStub
from agentreach.wire.listings import to_dict
from reach_observer.console.visit import Answer, Route, Visit
from reach_observer.queries import Queries


def _asking(query: Callable[[Queries, str, Any], Awaitable[Message]], request: type[Message], rpc: str = "") -> Answer:
    """The query string holds the request's fields. `rpc` is given where the answer takes in open calls."""

    async def answer(visit: Visit) -> object:
        visit.user.require("viewer")
        fields: dict[str, object] = dict(visit.request.query)
        if "failed" in fields:
            fields["failed"] = fields["failed"] == "true"
        try:
            asked = json_format.ParseDict(fields, request())
        except json_format.ParseError as error:
            raise ReachError("INVALID", f"the query is not valid: {error!s:.300}") from None
        # Of several replicas, only the one that the routers use hears of open calls.
        if rpc and len(visit.cluster.observers) > 1 and visit.cluster.routers:
            return to_dict(await visit.ask(EventsStub, rpc, asked))
        return to_dict(await query(visit.queries, visit.user.tenant, asked))

    return answer


ROUTES: list[Route] = [
    ("GET", "/api/traffic", _asking(Queries.traffic, wire.TrafficRequest)),
    ("GET", "/api/trace", _asking(Queries.trace, wire.TraceRequest, "Trace")),
    ("GET", "/api/search", _asking(Queries.search, wire.SearchRequest)),
    ("GET", "/api/in-flight", _asking(Queries.in_flight, wire.InFlightRequest, "InFlight")),
]
