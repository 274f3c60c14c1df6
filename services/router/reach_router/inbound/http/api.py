"""The HTTP API: its routes, and what each request must pass first."""

import asyncio
import contextlib
import functools
import re
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import hdrs, web

from agentreach.errors import ReachError
from agentreach.transport.replicas import Replicas
from agentreach.v1 import registry_pb2
from agentreach.v1.reach_pb2 import CatalogEntry, CatalogRequest
from agentreach.v1.registry_pb2_grpc import RegistryStub
from agentreach.wire.listings import capability_document, listing_entry, to_dict
from agentreach.wire.payloads import MAX_PAYLOAD, too_large
from reach_common.identity.principals import Principal
from reach_common.net import peers
from reach_router.inbound.allowances import Allowances
from reach_router.inbound.http import http_requests, http_transfers
from reach_router.inbound.http.events import event_routes
from reach_router.inbound.http.http_replies import HttpCall, error_response, json_response
from reach_router.inbound.http.http_requests import Handler
from reach_router.inbound.http.tasks import TaskRoutes
from reach_router.inbound.route_query import decide, list_catalog
from reach_router.pipeline.driver import Pipeline

_REGISTRY_SECONDS = 5.0
_HEARTBEAT_SECONDS = 0.5
_PLAIN_CALL = re.compile(r"/v1/call/\w[\w.-]*", re.ASCII).fullmatch
_too_large = functools.partial(too_large, "the payload")


class HttpApi:
    def __init__(self, pipeline: Pipeline, registry: Replicas, secret: str, allowances: Allowances) -> None:
        self._allowances = allowances
        self._pipeline, self._router = pipeline, pipeline.router
        self._registry, self._secret = registry, secret
        self._open_requests = 0
        self._draining = False
        self._checked_call = self._with_checks(self._call)

    def routes(self) -> list[web.RouteDef]:
        table: list[tuple[str, str, Handler]] = [
            ("POST", "/v1/call/{capability}", self._call),
            ("POST", "/v1/send", self._send),
            ("POST", "/v1/route", self._route),
            ("GET", "/v1/capabilities", self._capabilities),
            ("GET", "/v1/agents", self._list),
            ("POST", "/v1/agents", self._register),
            ("POST", "/v1/agents/{id}/heartbeat", self._forward("Heartbeat", registry_pb2.HeartbeatRequest)),
            ("POST", "/v1/agents/{id}/drain", self._forward("Drain", registry_pb2.DrainRequest)),
            ("DELETE", "/v1/agents/{id}/drain", self._forward("Undrain", registry_pb2.UndrainRequest)),
            ("DELETE", "/v1/agents/{id}", self._forward("Deregister", registry_pb2.DeregisterRequest)),
            ("POST", "/v1/tasks", functools.partial(self._send, as_task=True)),
            *TaskRoutes(self._router.ledger).table(),
            *event_routes(self._router.cluster),
            ("*", "/{rest:.*}", self._unknown),
        ]
        return [web.route(method, path, self._with_checks(endpoint)) for method, path, endpoint in table]

    def shortcut(self, request: web.Request) -> Awaitable[web.StreamResponse] | None:
        is_call = _PLAIN_CALL(request.raw_path) and request.method == "POST" and hdrs.EXPECT not in request.headers
        return self._checked_call(request) if is_call else None

    async def drain(self, runner: web.AppRunner, seconds: float) -> None:
        """Stops listening, and closes each connection after its next response."""
        self._draining = True
        for site in runner.sites:
            await site.stop()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                # A request may be on its way over a connection that looks idle.
                await asyncio.sleep(0.1)
                while self._open_requests:
                    await asyncio.sleep(0.01)

    def _with_checks(self, endpoint: Handler) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
        async def handle(request: web.Request) -> web.StreamResponse:
            # A request that only waits for a task can be made again anywhere, so no drain waits for it.
            counts = request.method != "GET"
            self._open_requests += counts
            try:
                caller = await self._router.cluster.authenticate(http_requests.token(request))
                request[http_transfers.MEMORY] = self._allowances.memory.of(caller)
                with self._allowances.open.of(caller):
                    response = await endpoint(request, caller)
                    if isinstance(body := getattr(response, "body", None), bytes) and len(body) > http_transfers.PIECE:
                        response = await http_transfers.in_pieces(request, response, body)
            except ReachError as error:
                response = error_response(error)
            finally:
                self._open_requests -= counts
            if self._draining:
                response.force_close()
            return response

        return handle

    async def _call(self, request: web.Request, caller: Principal) -> web.StreamResponse:
        head, payload = http_requests.from_path(request, await http_transfers.read(request, MAX_PAYLOAD, _too_large))
        return await HttpCall(self._pipeline, caller, request, head, payload).respond()

    async def _send(self, request: web.Request, caller: Principal, *, as_task: bool = False) -> web.StreamResponse:
        envelope, payload = await http_requests.from_document(request, as_task=as_task)
        return await HttpCall(self._pipeline, caller, request, envelope.SerializeToString(), payload).respond()

    async def _route(self, request: web.Request, caller: Principal) -> web.StreamResponse:
        envelope, _ = await http_requests.from_document(request)
        return json_response(to_dict(await decide(self._router, caller, envelope)))

    async def _capabilities(self, request: web.Request, caller: Principal) -> web.StreamResponse:
        wanted = http_requests.query(request, CatalogRequest())
        entries = list_catalog(self._router.table.catalog(caller.tenant), caller, wanted).entries
        return json_response({"capabilities": list(map(_catalog_entry, entries))})

    async def _list(self, request: web.Request, caller: Principal) -> web.StreamResponse:
        listing = await self._ask_registry(request, "List", registry_pb2.ListRequest())
        return json_response({"agents": [listing_entry(instance) for instance in listing.instances]})

    async def _register(self, request: web.Request, caller: Principal) -> web.StreamResponse:
        agent = await http_requests.agent_description(request)
        asked = registry_pb2.RegisterRequest(agent=agent, source=peers.of_request(request), router_secret=self._secret)
        response = await self._ask_registry(request, "Register", asked)
        await self._router.cluster.etcd_cache.catch_up()
        return json_response(to_dict(response))

    def _forward(self, method: str, message: Callable[..., object]) -> Handler:
        async def forward(request: web.Request, caller: Principal) -> web.StreamResponse:
            instance_id = http_requests.path_part(request, "id")
            await self._ask_registry(request, method, message(instance_id=instance_id))
            if method != "Heartbeat":
                await self._router.cluster.etcd_cache.catch_up()
            return json_response({})

        return forward

    async def _ask_registry(self, request: web.Request, method: str, message: object) -> Any:
        # A lease may not outlast the full wait for a silent replica.
        token, first_try = http_requests.token(request), _HEARTBEAT_SECONDS if method == "Heartbeat" else 0
        return await self._registry.call(RegistryStub, method, message, token, _REGISTRY_SECONDS, first_try)

    async def _unknown(self, request: web.Request, caller: Principal) -> web.StreamResponse:
        raise ReachError("NOT_FOUND", f"there is no route {request.method} {request.path:.200}")


def _catalog_entry(entry: CatalogEntry) -> dict[str, Any]:
    fields = ("name", "version", "description", "protocol")
    agents = [{field: getattr(agent, field) for field in fields} for agent in entry.agents]
    entry.capability.ClearField("input_schema")  # Its text says the same, or that there is no schema.
    return capability_document(entry.capability) | {"agents": agents}
