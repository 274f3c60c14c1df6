"""Unary RPCs to whichever replica of a service answers. Only for requests that are safe to send twice."""

import asyncio
import threading
from collections.abc import Sequence
from typing import Any

import grpc
from typing_extensions import Self

from agentreach.errors import ReachError
from agentreach.transport import dial
from agentreach.transport.context import Addresses, ClientConfig
from agentreach.transport.tls import File, Pem, Tls, default
from agentreach.transport.tokens import Given


class _Connection:
    """A channel reconnects with the certificates that it began with, so after a renewal it has to be replaced."""

    def __init__(self, pem: Pem, channel: Any) -> None:
        self.pem = pem
        self.channel = channel
        self.stubs: dict[Any, Any] = {}
        self.calls = 0


class _Replicas:
    def __init__(self, addresses: Sequence[str], service: str, tls: Tls | None = None) -> None:
        self.addresses = list(addresses)
        self._service = service
        self._tls = tls or default()
        self._preferred = ""
        self._closed = False
        self._current: dict[str, _Connection] = {}
        # Includes those that were replaced and still have calls.
        self._open: set[_Connection] = set()

    def _in_turn(self) -> list[str]:
        if not self.addresses:
            raise ReachError("UNAVAILABLE", f"no {self._service} is known")
        return sorted(self.addresses, key=lambda address: address != self._preferred)

    def _enter(self, address: str, stub: Any, connect: Any) -> _Connection:
        if self._closed:
            raise self._closed_error()
        if (connection := self._current.get(address)) is None:
            connection = self._current[address] = _Connection(self._tls.pem(), connect(address, tls=self._tls))
            self._open.add(connection)
        if stub not in connection.stubs:
            connection.stubs[stub] = stub(connection.channel)
        connection.calls += 1
        return connection

    def _leave(self, address: str, connection: _Connection) -> bool:
        """Whether to close it now."""
        connection.calls -= 1
        if connection.calls or self._current.get(address) is connection:
            return False
        self._open.discard(connection)
        return True

    def _replace_if_outdated(self, address: str, connection: _Connection) -> bool:
        outdated = connection.pem != self._tls.pem()
        if outdated and self._current.get(address) is connection:
            del self._current[address]
        return outdated

    def _unreachable(self, failure: grpc.RpcError, address: str) -> ReachError:
        """Raises an error that another replica would give too."""
        error = dial.failure(failure, f"the {self._service} at {address}", self._tls)
        if error.code != "UNAVAILABLE":
            raise error from None
        return error

    def _closed_error(self) -> ReachError:
        return ReachError("CANCELLED", f"the connection to the {self._service} is closed")


class Replicas(_Replicas):
    """`timeout` applies to each replica in turn. Failures raise ReachError."""

    async def call(
        self, stub: Any, method: str, request: object, token: str, timeout: float, first_try: float = 0
    ) -> Any:
        """With `first_try`, each replica first gets only that long, so that a silent one is soon passed over."""
        if first_try:
            try:
                return await self.call(stub, method, request, token, first_try)
            except ReachError as failed:
                if failed.code != "UNAVAILABLE":
                    raise
        for address in (turns := self._in_turn()):
            connection = self._enter(address, stub, dial.channel)
            try:
                rpc = getattr(connection.stubs[stub], method)
                response = await rpc(request, metadata=dial.bearer(token), timeout=timeout)
            except grpc.RpcError as failure:
                error = self._unreachable(failure, address)
                if self._replace_if_outdated(address, connection):
                    turns.append(address)
            except asyncio.CancelledError:
                # Callers less patient than `timeout` would otherwise all wait at the same silent replica.
                self._preferred = turns[(turns.index(address) + 1) % len(turns)]
                raise
            else:
                self._preferred = address
                return response
            finally:
                if self._leave(address, connection):
                    await connection.channel.close()
        raise error

    async def close(self) -> None:
        self._closed = True
        for connection in list(self._open):
            await connection.channel.close()


class BlockingReplicas(_Replicas):
    """The same for threads, of which several may use one."""

    def __init__(self, addresses: Sequence[str], service: str, tls: Tls | None = None) -> None:
        super().__init__(addresses, service, tls)
        # Making a stub on a channel that another thread closes crashes the interpreter.
        self._lock = threading.Lock()

    def call(self, stub: Any, method: str, request: object, token: str, timeout: float) -> Any:
        for address in (turns := self._in_turn()):
            with self._lock:
                connection = self._enter(address, stub, dial.blocking_channel)
            try:
                rpc = getattr(connection.stubs[stub], method)
                response = rpc(request, metadata=dial.bearer(token), timeout=timeout)
            except grpc.RpcError as failure:
                error = self._unreachable(failure, address)
                with self._lock:
                    if self._replace_if_outdated(address, connection):
                        turns.append(address)
            except ValueError:
                if not self._closed:
                    raise
                raise self._closed_error() from None
            else:
                self._preferred = address
                return response
            finally:
                with self._lock:
                    if self._leave(address, connection):
                        connection.channel.close()
        raise error

    def close(self) -> None:
        """Also ends the calls that other threads are waiting on."""
        with self._lock:
            self._closed = True
            for connection in self._open:
                connection.channel.close()


class BlockingClient:
    """A token and the replicas of the registry or of the router, found as `ClientConfig` describes."""

    def __init__(
        self, service: str, addresses: Addresses | None, token: Given | None, context: File | None, tls: Tls | None
    ) -> None:
        found = ClientConfig(context)
        self._token = found.token_source(token)
        listed = found.addresses("routers" if service == "router" else service, addresses)
        self.replicas = BlockingReplicas(listed, service, found.tls(tls))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Also ends the calls that other threads are waiting on."""
        self.replicas.close()
