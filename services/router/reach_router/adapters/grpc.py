"""Delivers to a unary or server-streaming method of any gRPC server."""

import asyncio
import contextlib
import re
import string
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import grpc
from google.protobuf.descriptor import MethodDescriptor
from grpc import ChannelConnectivity, StatusCode
from pydantic_core import to_json
from yarl import URL

from agentreach.transport import dial, handshakes
from agentreach.transport.framing import EXTENDED_DEADLINE_SECONDS
from agentreach.transport.tls import Pem
from agentreach.v1.frame_pb2 import RAN_NO, RAN_YES
from agentreach.v1.store_pb2 import InstanceRecord
from agentreach.wire import payloads
from reach_common.dial import CONNECT_SECONDS, cause
from reach_common.net import guard
from reach_common.policy.protocols.grpc import Options, find_method
from reach_router.adapters import formats, statuses
from reach_router.adapters.auth.credentials import Proof
from reach_router.adapters.base import Adapter, Attempt, Delivery, Exchange, call_headers
from reach_router.adapters.codecs.protobuf_bodies import Protobuf
from reach_router.adapters.connections import ConnectionPool, SharedConnection
from reach_router.adapters.context import Context
from reach_router.adapters.grpc_reflection import Reflection
from reach_router.failures import Failed, Failure, Fault

_STATUSES = {
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.FAILED_PRECONDITION: 400,
    StatusCode.OUT_OF_RANGE: 400,
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.ALREADY_EXISTS: 409,
    StatusCode.ABORTED: 409,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.UNIMPLEMENTED: 501,
}
# gRPC reports its own troubles with the codes that handlers use. Only the text tells them apart.
_BROKEN = re.compile("Stream removed|RST_STREAM|GOAWAY|Socket closed")
_OVERSIZED = re.compile("larger than max|exceeds maximum size")
_OVERSIZED_REPLY = re.compile("CLIENT|[Ss]en[dt] message")
_ROUTERS_TURN_SECONDS = 0.1


class _Channel(SharedConnection):
    """It keeps what reflection said, since a server's schema cannot change while its connection stands."""

    def __init__(self, url: URL, tls: Pem | None, egress: guard.Egress) -> None:
        super().__init__(tls)
        self._url, self._egress = url, egress
        self._pem = (tls or Pem(None, None, None)) if url.scheme == "grpcs" else None
        self._is_dialled = False

    async def open(self) -> None:
        """A call that itself fails to connect ends just like one whose connection broke, so connecting comes first."""
        address = f"{self._url.host_subcomponent}:{guard.port_of(self._url)}"
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                self.channel = dial.foreign_channel(address, await guard.resolve(self._url, self._egress), self._pem)
                self.reflection, self._is_dialled = Reflection(self.channel), True
                while (state := self.channel.get_state(True)) is not ChannelConnectivity.TRANSIENT_FAILURE:
                    if state is ChannelConnectivity.READY:
                        return
                    await self.channel.wait_for_state_change(state)
                why = await self._tls_cause() if self._pem else ""
        except OSError as error:
            why = cause(error)
        raise Failed(Failure(Fault.UNREACHABLE, f"cannot be reached ({why})" if why else "cannot be reached"))

    async def _tls_cause(self) -> str:
        """gRPC tells why a channel has failed only to a call."""
        check: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = self.channel.unary_unary("/grpc.health.v1.Health/Check")
        try:
            await check(b"")
        except grpc.aio.AioRpcError as error:
            return handshakes.cause(error.details() or "")
        return ""

    def is_open(self) -> bool:
        return self._is_dialled and self.channel.get_state() is ChannelConnectivity.READY

    async def close(self) -> None:
        if self._is_dialled:
            await self.channel.close(None)


class GrpcAdapter(Adapter):
    def __init__(self, record: InstanceRecord, context: Context) -> None:
        super().__init__(record)
        self.credentials = context.credentials
        self.capabilities = {id: (options, options.described()) for id, options in self.options(Options).items()}
        self._url = URL(record.instance.agent.endpoint)
        self._egress = context.egress
        self._pool = ConnectionPool[_Channel]()

    def connected(self) -> contextlib.AbstractAsyncContextManager[_Channel]:
        self.credentials.ssl_context()  # Unlike gRPC, it says what is wrong with the secrets.
        tls = self.credentials.tls()
        return self._pool.use("", tls, lambda: _Channel(self._url, tls, self._egress))

    def deliver(self, attempt: Attempt) -> Delivery:
        return _Call(attempt, self)

    async def probe(self) -> bool:
        with contextlib.suppress(Failed):
            async with self.connected():
                return True
        return False

    def retire(self) -> None:
        self._pool.retire()


class _Call(Exchange):
    def __init__(self, attempt: Attempt, adapter: GrpcAdapter) -> None:
        super().__init__(attempt)
        self._adapter = adapter
        self._options, self._method = adapter.capabilities[self.envelope.header.target_capability]
        self._deadline = asyncio.get_running_loop().time() + self.envelope.meta.timeout_ms / 1000
        self._answered = False

    async def exchange(self) -> tuple[bytes, str] | Failure | None:
        self._started = False
        return await self._adapter.credentials.present(self.envelope.meta.auth_token_ref, self._ask)

    async def _ask(self, proof: Proof) -> tuple[bytes, str] | Failure | None:
        try:
            async with self._adapter.connected() as conn:
                return await self._invoke(conn, _metadata(call_headers(self.envelope) | proof.headers))
        except grpc.aio.AioRpcError as error:
            is_answer = self._started or (proof.headers and error.code() is StatusCode.UNAUTHENTICATED)
            failure = await self._failure(error, proof) if is_answer else _undescribed(error)
        self._started = failure.ran != RAN_NO
        raise Failed(failure)

    async def _invoke(self, conn: _Channel, metadata: dial.Metadata) -> tuple[bytes, str] | Failure | None:
        request, bodies = self.attempt.payload, None
        streams = self._method.server_streaming if self._method else self._options.stream
        if payloads.is_json(self.envelope.content_type):
            bodies = Protobuf(self._method or await self._reflect(conn, metadata))
            request, _ = await formats.convert(bodies.write, request, self.envelope.content_type)
            streams = bodies.streams
        # A deadline cannot be moved once it is sent, so a stream gets the one that its first chunk will bring.
        extends = streams and self.envelope.meta.timeout_extends
        seconds = EXTENDED_DEADLINE_SECONDS if extends else self._deadline - asyncio.get_running_loop().time()
        self._started = True
        # A stream takes gRPC several rounds, so it is only for a method that is one, or may be.
        is_unary = not streams and (bodies or self._method)
        start: Any = (conn.channel.unary_unary if is_unary else conn.channel.unary_stream)(f"/{self._options.method}")
        call, reply = start(request, metadata=metadata, timeout=seconds), None
        try:
            if is_unary:
                return await self._reply(await call, bodies)
            async for body in call:
                if reply is not None and not streams:
                    return Failure(Fault.FAILED, "answered with a stream, so the capability needs the option stream")
                reply = await self._reply(body, bodies)
                if streams:
                    await self.send(*reply)
        finally:
            call.cancel()
        return None if streams else reply or await self._reply(None, bodies)

    async def _reply(self, body: bytes | None, bodies: Protobuf | None) -> tuple[bytes, str]:
        if body is None:
            raise Failed(Failure(Fault.FAILED, "ended the call without a reply"))
        self._answered = True
        return statuses.within_limit(await formats.convert(bodies.read, body) if bodies else (body, payloads.BYTES))

    async def _reflect(self, conn: _Channel, metadata: dial.Metadata) -> MethodDescriptor:
        name = self._options.method
        try:
            return find_method(await conn.reflection.pool(name.partition("/")[0], metadata), name)
        except ValueError as error:
            raise Failed(_undescribed(error)) from None

    async def _failure(self, error: grpc.aio.AioRpcError, proof: Proof) -> Failure:
        code, text = error.code(), proof.without_secrets(error.details() or "")
        if code is StatusCode.DEADLINE_EXCEEDED:
            # If it is the call's own deadline, the router ends the call, and records no failure for the agent.
            await asyncio.sleep(_ROUTERS_TURN_SECONDS)
            return Failure(Fault.SILENT, "answered DEADLINE_EXCEEDED")
        status = _STATUSES.get(code, 500)
        if code in (StatusCode.UNAVAILABLE, StatusCode.CANCELLED) or (status >= 429 and _BROKEN.search(text)):
            return Failure(Fault.LOST, f"lost its connection during the call, or gave it up ({code.name})")
        if code is StatusCode.RESOURCE_EXHAUSTED and _OVERSIZED.search(text):
            ran = RAN_YES if _OVERSIZED_REPLY.search(text) else RAN_NO
            return Failure(Fault.FINAL, f"a message is too large for gRPC: {text:.200}", "TOO_LARGE", ran)
        if self._answered and status in (401, 429):
            status = 500  # It did run.
        detail = to_json({"code": code.name, "message": text})
        return statuses.failure_of(status, code.name, text, detail, authenticated=bool(proof.headers))


def _undescribed(error: Exception) -> Failure:
    if not isinstance(error, grpc.aio.AioRpcError):
        return Failure(Fault.DECLINED, f"was not called: {error}")
    fault = Fault.UNREACHABLE if error.code() is StatusCode.UNAVAILABLE else Fault.DECLINED
    return Failure(fault, f"was not called: its reflection answered {error.code().name}")


def _metadata(headers: Mapping[str, str]) -> dial.Metadata:
    """gRPC carries only ASCII, so anything else is percent-encoded."""
    return tuple((name.lower(), quote(value, string.punctuation + " ")) for name, value in headers.items())
