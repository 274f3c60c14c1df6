"""The gRPC API: Reach.Send, Reach.Route, and the Tasks, Events and Registry services, which it passes on."""

import contextlib
import functools
import random
from collections.abc import AsyncIterator, Collection
from typing import Any

import grpc
from google.protobuf.message_factory import GetMessageClass

from agentreach.errors import ReachError
from agentreach.transport import dial
from agentreach.transport.framing import SEND
from agentreach.transport.framing.serving import ServingLink, drain, serve
from agentreach.transport.framing.streams import Stream
from agentreach.transport.replicas import Replicas
from agentreach.v1 import events_pb2, reach_pb2, registry_pb2, tasks_pb2
from agentreach.v1.envelope_pb2 import Envelope
from agentreach.v1.registry_pb2_grpc import RegistryStub
from reach_common.identity.principals import Principal
from reach_common.net import peers
from reach_router.inbound.allowances import Allowances
from reach_router.inbound.observer_queries import ask_observer
from reach_router.inbound.route_query import decide, list_catalog
from reach_router.pipeline.call import Call
from reach_router.pipeline.driver import Pipeline

_REGISTRY_SECONDS = 3600.0
# A caller that is still writing when its stream ends may lose the last ends.
_LEAVING_SECONDS = 0.25


class GrpcApi:
    def __init__(
        self, pipeline: Pipeline, registry: Replicas, secret: str, server: grpc.aio.Server, allowances: Allowances
    ) -> None:
        self._pipeline, self._router = pipeline, pipeline.router
        self._allowances = allowances
        self._links: set[ServingLink] = set()
        self._draining = False
        dial.serve(server, SEND, grpc.stream_stream_rpc_method_handler(self.Send))
        self._registry, self._secret = registry, secret
        self._serve_unary(server, reach_pb2, "Reach", but=("Send", "Attach", "Ping"))
        self._serve_unary(server, tasks_pb2, "Tasks")
        self._serve_unary(server, events_pb2, "Events")
        self._serve_unary(server, registry_pb2, "Registry", but=("Status",))

    async def Send(self, _requests: Any, context: dial.ServerContext) -> None:
        async with self._admitted(context) as caller:
            watch, memory = self._allowances.slow_streams.watch, self._allowances.memory.of(caller)
            await serve(context, lambda stream: watch(_CallerLink(stream, self._pipeline, caller), memory), self._links)

    def _serve_unary(self, server: grpc.aio.Server, module: Any, service: str, but: Collection[str] = ()) -> None:
        for method in module.DESCRIPTOR.services_by_name[service].methods:
            if method.name not in but:
                request, response = GetMessageClass(method.input_type), GetMessageClass(method.output_type)
                rpc = functools.partial(self._answer, service, method.name)
                handler = grpc.unary_unary_rpc_method_handler(rpc, request.FromString, response.SerializeToString)
                dial.serve(server, f"/{method.containing_service.full_name}/{method.name}", handler)

    async def _answer(self, service: str, method: str, request: Any, context: dial.ServerContext) -> Any:
        async with self._admitted(context) as caller:
            match service, method:
                case "Reach", "Route":
                    return await decide(self._router, caller, Envelope(header=request.header))
                case "Reach", "Catalog":
                    return list_catalog(self._router.table.catalog(caller.tenant), caller, request)
                case "Tasks", _:
                    return await self._router.ledger.forward(method, request, dial.token_of(context))
                case "Events", _:
                    return await ask_observer(self._router.cluster, method, request, dial.token_of(context))
                case "Registry", "Register":
                    request.source, request.router_secret = peers.of_rpc(context), self._secret
            seconds = context.time_remaining() or _REGISTRY_SECONDS
            return await self._registry.call(RegistryStub, method, request, dial.token_of(context), seconds)

    async def drain(self, seconds: float) -> None:
        self._draining = True
        await drain(self._links, seconds)

    @contextlib.asynccontextmanager
    async def _admitted(self, context: dial.ServerContext) -> AsyncIterator[Principal]:
        """Also sends the errors of what it encloses."""
        try:
            caller = await self._router.cluster.authenticate(dial.token_of(context))
            if self._draining:
                raise ReachError("UNAVAILABLE", "this router is shutting down")
            with self._allowances.open.of(caller):
                yield caller
        except ReachError as error:
            await error.abort(context)


class _CallerLink(ServingLink):
    def __init__(self, stream: Stream, pipeline: Pipeline, caller: Principal) -> None:
        super().__init__(stream)
        self._pipeline = pipeline
        self._caller = caller

    async def serve(self) -> None:
        with self._caller.watched(self._on_revoked), contextlib.ExitStack() as exits:
            # A plain client would not understand. The spread keeps callers from all moving at once.
            if self._framed and (seconds := self._pipeline.router.max_stream_seconds):
                exits.callback(self._loop.call_later(seconds * random.uniform(0.5, 1), self.go_away).cancel)
            await super().serve()
        if self._caller.revoked:
            raise self._caller.refusal()

    def _on_revoked(self) -> None:
        """The router ends the calls."""
        self.go_away()
        self._loop.call_later(_LEAVING_SECONDS, self.stop_reading)

    def _opened(self, call_id: int, envelope: Envelope, payload: bytes) -> None:
        envelope.payload = b""
        call = self.calls[call_id] = Call(self._pipeline, self._caller, self, call_id, payload)
        self._pipeline.start(call, envelope.SerializeToString())
