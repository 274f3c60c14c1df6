"""The HTTP routes for events and traces, which the observer answers."""

from aiohttp import web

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
            wanted = http_requests.query(request, getattr(wire, f"{method}Request")())
            return json_response(document(await ask_observer(cluster, method, wanted, http_requests.token(request))))

        return answer

    paths = {"/v1/traffic": "Traffic", "/v1/traces/{id}": "Trace", "/v1/events": "Search", "/v1/calls": "InFlight"}
    return [("GET", path, endpoint(method)) for path, method in paths.items()]
