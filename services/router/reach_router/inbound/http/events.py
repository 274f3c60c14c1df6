"""The HTTP routes for events and traces, which the observer answers."""

from typing import Any

from aiohttp import web
from google.protobuf import json_format

from agentreach.errors import ReachError
from agentreach.events import document
from agentreach.v1 import events_pb2 as wire
from reach_common.identity.principals import Principal
from reach_common.store.cluster_state import ClusterState
from reach_router.inbound.http import http_requests
from reach_router.inbound.http.http_replies import json_response
from reach_router.inbound.http.http_requests import Handler
from reach_router.inbound.observer_queries import ask_observer


def event_routes(cluster: ClusterState) -> list[tuple[str, str, Handler]]:
    def endpoint(method: str) -> Handler:
        async def answer(request: web.Request, caller: Principal) -> web.StreamResponse:
            wanted = _parsed(request, getattr(wire, f"{method}Request")())
            return json_response(document(await ask_observer(cluster, method, wanted, http_requests.token(request))))

        return answer

    paths = {"/v1/traffic": "Traffic", "/v1/traces/{id}": "Trace", "/v1/events": "Search", "/v1/calls": "InFlight"}
    return [("GET", path, endpoint(method)) for path, method in paths.items()]


def _parsed(request: web.Request, message: Any) -> Any:
    """The query's parameters are named like the message's fields."""
    fields = message.DESCRIPTOR.fields_by_name
    for name, text in (*request.query.items(), *request.match_info.items()):
        if name not in fields:
            raise ReachError("INVALID", f"{name!r:.100} is no parameter here; it takes {', '.join(fields) or 'none'}")
        is_flag = isinstance(getattr(message, name), bool)
        try:
            json_format.ParseDict({name: {"true": True, "false": False}.get(text, text) if is_flag else text}, message)
        except json_format.ParseError:
            raise ReachError("INVALID", f"{name} cannot be {text!r:.100}") from None
    return message
