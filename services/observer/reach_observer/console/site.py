"""The console's HTTP application: its files, signing in and out, and what each request must pass first."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from google.protobuf import json_format
from google.protobuf.message import Message

from agentreach.errors import ReachError
from agentreach.v1 import events_pb2 as wire
from agentreach.v1.events_pb2_grpc import EventsStub
from agentreach.wire import exact_json
from agentreach.wire.listings import error_document, to_dict
from reach_common.store.cluster_state import ClusterState
from reach_observer.console import fleet, inbox, try_call
from reach_observer.console.routers import RouterClient
from reach_observer.console.sessions import KEY_HEADER, BrowserSessions
from reach_observer.console.visit import Answer, Visit, body
from reach_observer.queries import Queries

_STATIC = Path(__file__).with_name("static")
_HEADERS = {
    # With no trusted types, the browser refuses every way of turning a string into markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; "
        "trusted-types 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _Login(msgspec.Struct):
    token: str


async def _describe_user(visit: Visit) -> object:
    return {"name": visit.user.name, "tenant": visit.user.tenant, "roles": sorted(visit.user.roles)}


def _asking(query: Callable[[Queries, str, Any], Awaitable[Message]], request: type[Message], rpc: str = "") -> Answer:
    """For one of the observer's own queries. The query string holds the request's fields.

    `rpc` is given where the answer takes in open calls.
    """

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


# All that needs a session.
ROUTES: list[tuple[str, str, Answer]] = [
    ("GET", "/api/session", _describe_user),
    ("GET", "/api/traffic", _asking(Queries.traffic, wire.TrafficRequest)),
    ("GET", "/api/trace", _asking(Queries.trace, wire.TraceRequest, "Trace")),
    ("GET", "/api/search", _asking(Queries.search, wire.SearchRequest)),
    ("GET", "/api/in-flight", _asking(Queries.in_flight, wire.InFlightRequest, "InFlight")),
    ("GET", "/api/agents", fleet.agents),
    ("POST", "/api/agents/{id}/drain", fleet.drain),
    ("GET", "/api/health", fleet.health),
    ("GET", "/api/policy", fleet.policy),
    ("GET", "/api/approvals", inbox.approvals),
    ("GET", "/api/decisions", lambda visit: inbox.approvals(visit, closed=True)),
    ("GET", "/api/approvals/{token}", inbox.approval_in_full),
    ("POST", "/api/approvals/{token}", inbox.decide),
    ("GET", "/api/unmatched", inbox.unmatched),
    ("POST", "/api/unmatched/{id}", inbox.assign),
    ("POST", "/api/route", try_call.route),
    ("POST", "/api/call", try_call.call),
]


def application(cluster: ClusterState, queries: Queries) -> web.Application:
    routers, sessions = RouterClient(cluster), BrowserSessions(cluster)

    async def sign_in(request: web.Request) -> web.Response:
        return await sessions.begin(request, (await body(request, _Login)).token.strip())

    def as_user(answer: Answer) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            token = sessions.token_of(request)
            user = await cluster.authenticate(token)
            document = await answer(Visit(request, token, user, cluster, routers, queries))
            return web.json_response(body=exact_json.dumps(document))

        return handle

    site = web.Application(middlewares=[_protect])
    site.on_response_prepare.append(_add_headers)
    site.on_cleanup.append(lambda _: routers.close())
    site.add_routes([web.get("/", _index), web.static("/static", _STATIC)])
    site.add_routes([web.post("/api/session", sign_in), web.delete("/api/session", sessions.end)])
    site.add_routes(web.route(method, path, as_user(answer)) for method, path, answer in ROUTES)
    return site


@web.middleware
async def _protect(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        # Another site can send a header of its choice only after asking, and is never told that it may.
        if request.method not in ("GET", "HEAD") and KEY_HEADER not in request.headers:
            raise ReachError("FORBIDDEN", f"only the console's own page may do this: {KEY_HEADER} is missing")
        return await handler(request)
    except ReachError as error:
        return web.json_response({"error": error_document(error)}, status=error.http_status)


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers["Cache-Control"] = "no-store" if request.path.startswith("/api/") else "no-cache"


async def _index(_: web.Request) -> web.FileResponse:
    return web.FileResponse(_STATIC / "index.html")
