"""An agent: handlers, the port they are served on, and the registration that makes them callable."""

import asyncio
import contextlib
import copy
import gc
import inspect
import logging
import math
import os
import secrets
import socket
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import grpc
from pydantic_core import to_jsonable_python
from typing_extensions import Self

from agentreach import tracing
from agentreach.agent import log_records, signals
from agentreach.agent.attachment import Attachment
from agentreach.agent.deliveries import Deliveries
from agentreach.agent.handlers import Handler
from agentreach.agent.registration import Registration
from agentreach.client import stand_ins
from agentreach.client.async_client import Client
from agentreach.errors import ReachError
from agentreach.transport import dial, preconditions
from agentreach.transport.context import Addresses, ClientConfig
from agentreach.transport.framing import ATTACHED, DELIVER
from agentreach.transport.tls import Tls
from agentreach.transport.tokens import Given
from agentreach.v1.agent_pb2 import AgentDesc, Capability
from agentreach.wire import exact_json, schemas

log = logging.getLogger("agentreach")

F = TypeVar("F", bound=Callable[..., Any])
M = TypeVar("M", AgentDesc, Capability)

_START_TIMEOUT_SECONDS = 10.0


class Agent:
    """Declare capabilities, then `run()` it. In a running loop, use `async with`, or `start` and `stop`.

    It listens on `listen` (REACH_AGENT_LISTEN), by default a free port on the interface that leads to
    the registry, and tells routers to dial `advertise` (REACH_AGENT_ADVERTISE), by default the same.
    With TLS, they look for `tls_name` (REACH_AGENT_TLS_NAME) in its certificate, by default the advertised host.
    With `attach` it opens no port: it dials one of `routers`, and is called over that connection.
    """

    def __init__(
        self,
        name: str,
        *,
        version: str = "",
        description: str = "",
        examples: Sequence[str] = (),
        labels: Sequence[str] = (),
        idempotent: bool = False,
        weight: int = 1,
        timeout_seconds: float | None = None,
        max_concurrency: int | None = None,
        heartbeat_seconds: float | None = None,
        allowed_callers: Sequence[str] = (),
        drain_seconds: float = 30,
        attach: bool = False,
        listen: str | None = None,
        advertise: str | None = None,
        registry: Addresses | None = None,
        routers: Addresses | None = None,
        token: Given | None = None,
        context: str | os.PathLike[str] | None = None,
        tls: Tls | None = None,
        tls_name: str | None = None,
    ) -> None:
        if attach and (listen or advertise):
            raise ValueError("an attached agent opens no port, so it takes neither `listen` nor `advertise`")
        self._description = _describe(
            AgentDesc,
            name=name,
            version=version,
            description=description,
            examples=_as_list(examples),
            labels=_as_list(labels),
            idempotent=idempotent,
            protocol="reach",
            weight=weight,
            timeout_seconds=timeout_seconds or 0,
            max_concurrency=max_concurrency,
            heartbeat_seconds=heartbeat_seconds or 0,
            allowed_callers=_as_list(allowed_callers),
        )
        log_records.add_trace_id()
        self._drain_seconds = drain_seconds
        self._attach = attach
        self._known_routers: list[str] = []
        self._listen, self._advertise = listen, advertise
        self._registry, self._routers, self._token, self._context = registry, routers, token, context
        self._given_tls, self._tls_name = tls, tls_name
        self._tls, self._found_in = Tls(), context
        self._handlers: dict[str, Handler] = {}
        self._client: Client | None = None
        self._registration: Registration | None = None
        self._running: contextlib.AsyncExitStack | None = None
        self.instance_id = ""
        self.endpoint = ""

    def capability(
        self,
        id: str,
        *,
        description: str | None = None,
        examples: Sequence[str] = (),
        labels: Sequence[str] = (),
        idempotent: bool | None = None,
    ) -> Callable[[F], F]:
        """Offers a function: async or blocking, returning a reply or yielding chunks. It replaces any with this id.

        A lone parameter is the payload, and several are its fields. `ctx` gets the context.
        Unless it is `idempotent` it counts as a write, and is never run twice for one call.
        """
        if not isinstance(id, str):
            raise TypeError('a capability needs an id, as in @agent.capability("check-inventory")')

        def offer(function: F) -> F:
            handler = Handler(function)
            offered = _describe(
                Capability,
                id=id,
                description=description or (inspect.isroutine(function) and inspect.getdoc(function)) or "",
                examples=_as_list(examples),
                labels=_as_list(labels),
                idempotent=idempotent,
                input_schema_json=_schema_text(id, "input_schema", handler.input_schema),
                output_schema_json=_schema_text(id, "output_schema", handler.output_schema()),
            )
            self._offer(offered, handler)
            return function

        return offer

    def _offer(self, offered: Capability, handler: Handler) -> None:
        changed = copy.copy(self._description)
        if (earlier := self._handlers.get(offered.id)) is None:
            changed.capabilities.append(offered)
        else:
            changed.capabilities[list(self._handlers).index(offered.id)].CopyFrom(offered)
            # A notebook's cell that is run again has the same function name. Another name may be a slip.
            if len({getattr(each.function, "__qualname__", "") for each in (earlier, handler)}) > 1:
                log.warning("%s already offered %r; the new handler replaces the old", changed.name, offered.id)
        if self._registration is not None:
            self._registration.update(changed)
        self._description, self._handlers[offered.id] = changed, handler

    def run(self) -> None:
        """Serves until SIGTERM or SIGINT, then drains. A second signal ends the process at once."""
        if asyncio._get_running_loop() is not None:
            raise RuntimeError(
                "an event loop is already running, as in a notebook: use `await agent.start()` in place of "
                "`agent.run()`, and `await agent.stop()` to end it"
            )
        # All that is imported by now stays, and walking it at each full collection would stall calls.
        gc.freeze()
        try:
            signals.run_until_signal(self._run())
        except ReachError as error:
            raise SystemExit(f"{self._description.name}: {error}") from None

    async def _run(self) -> None:
        await self._start(max_wait=math.inf)
        try:
            # Its log would say nothing to someone who has not set up logging.
            print(f"{self._description.name} serves {', '.join(self._handlers)}. Ctrl-C stops it.", file=sys.stderr)
            await asyncio.Event().wait()
        finally:
            await self.stop()

    async def start(self) -> None:
        """Returns once it is registered, and serves in the running loop. It does nothing if it is running."""
        if self._running is None:
            await self._start(_START_TIMEOUT_SECONDS)

    async def stop(self) -> None:
        """Drains, and then deregisters. It can be started again."""
        running, self._running, self._registration = self._running, None, None
        if running is not None:
            await running.aclose()

    async def __aenter__(self) -> Self:
        await self._start(_START_TIMEOUT_SECONDS)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def _start(self, max_wait: float) -> None:
        if self._running is not None:
            raise RuntimeError(f"{self._description.name} is already running")
        if not self._handlers:
            raise RuntimeError(f"{self._description.name} offers nothing: declare a handler with @agent.capability")
        test = stand_ins.in_force(any(each is not None for each in (self._registry, self._routers, self._context)))
        if test and test.serve:
            self._running = contextlib.AsyncExitStack()
            self._running.enter_context(test.serve(self))
            return
        preconditions.check()
        self._found_in = test.context if test else self._context
        found = ClientConfig(self._found_in)
        token = found.token_source(self._token)
        tracing.start_exporting(self._description.name)
        registry = found.addresses(*(("routers", self._routers) if self._attach else ("registry", self._registry)))
        self._known_routers = []
        self._tls = found.tls(test.tls if test else self._given_tls)
        deliveries = Deliveries(self._handlers, self._nested_client, self._description.max_concurrency)
        # Unwound in reverse: announce the drain, finish the calls, deregister, and only then close the way in.
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(self._close_client)
            if self._attach:
                # Routers pass registrations on, so one address does for everything.
                self._known_routers = registry
                attachment = Attachment(registry, token, deliveries, self._use_router, self._tls)
                stack.push_async_callback(attachment.stop)
                await attachment.start(max_wait)
                self.endpoint = ATTACHED + secrets.token_hex(8)
            else:
                server, self.endpoint = self._open_port(registry[0])
                self._description.tls_name = self._certified_name(test.tls_name if test else self._tls_name)
                dial.serve(server, DELIVER, grpc.stream_stream_rpc_method_handler(deliveries.deliver))
                await server.start()
                stack.push_async_callback(server.stop, 0.5)
            self._description.endpoint = self.endpoint
            registration = Registration(registry, token.given, self._description, deliveries.secret, self._tls)
            stack.push_async_callback(asyncio.to_thread, registration.stop)
            stack.push_async_callback(deliveries.drain, self._drain_seconds)
            stack.push_async_callback(asyncio.to_thread, registration.announce_drain)
            await asyncio.to_thread(registration.start, max_wait)
            self.instance_id = deliveries.instance_id = registration.instance_id
            self._running, self._registration = stack.pop_all(), registration

    def _open_port(self, registry: str) -> tuple[grpc.aio.Server, str]:
        server, bound = dial.listen(
            self._listen or os.environ.get("REACH_AGENT_LISTEN") or f"{_host_towards(registry)}:0", tls=self._tls
        )
        host, _, port = bound.rpartition(":")
        if host in ("0.0.0.0", "[::]"):
            bound = f"{_host_towards(registry)}:{port}"
        return server, self._advertise or os.environ.get("REACH_AGENT_ADVERTISE") or bound

    def _certified_name(self, given: str | None) -> str:
        host = self.endpoint.rpartition(":")[0]
        return (given or os.environ.get("REACH_AGENT_TLS_NAME") or host) if self._tls.cert else ""

    def _use_router(self, address: str) -> None:
        # In place, since the registration reads this list.
        self._known_routers[:] = dict.fromkeys([address, *self._known_routers])
        if self._client is not None:
            self._client._routers().add([address])

    def _nested_client(self) -> Client:
        if self._client is None:
            self._client = Client(
                self._known_routers or self._routers, token=self._token, context=self._found_in, tls=self._tls
            )
            self._client._joins_tests = False
        return self._client

    async def _close_client(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            await client.close()


def _describe(kind: type[M], **fields: Any) -> M:
    """Protobuf's own errors do not say which field is wrong."""
    for name, value in fields.items():
        try:
            kind(**{name: value})
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} cannot be {value!r:.60}: {error}") from None
    return kind(**fields)


def _schema_text(capability: str, field: str, schema: dict[str, Any] | None) -> str:
    """What JSON Schema cannot say, such as a default of infinity, still holds in the handler's own validation."""
    if schema is None:
        return ""
    schema = to_jsonable_python(schema)
    for problem in schemas.mend(schema):
        log.warning(problem.as_warning(capability, field))
    return exact_json.dumps(schema).decode()


def _as_list(texts: Sequence[str]) -> list[str]:
    """A lone string would otherwise be taken apart into its characters."""
    return [texts] if isinstance(texts, str) else list(texts)


def _host_towards(address: str) -> str:
    """This host's address on the route to another. Connecting a UDP socket sends nothing."""
    host, _, port = address.rpartition(":")
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_DGRAM)
        family, kind, _, _, target = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        with socket.socket(family, kind) as probe:
            probe.connect(target)
            own: str = probe.getsockname()[0]
    except OSError as error:
        raise ReachError("UNAVAILABLE", f"no route to the registry at {address}: {error}") from None
    return own if family == socket.AF_INET else f"[{own}]"
