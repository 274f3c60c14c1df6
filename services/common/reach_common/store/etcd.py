"""The one module that speaks to etcd: aetcd's generated stubs on our own channels.

aetcd's client takes one endpoint, never renews its auth token and does not resume watches.
"""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any, TypeVar

import grpc
from aetcd import rpc

from agentreach.errors import ReachError
from agentreach.transport import dial, handshakes
from agentreach.transport.tls import Tls

T = TypeVar("T")
Operation = Any

MAX_TXN_OPERATIONS = 128
_TIMEOUT_SECONDS = 2.0
_SLOW_SECONDS = 1.0
_PAGE = 1000
# An idle watch is asked for a sign of life this often, and counts as stalled after _STALL_SECONDS.
_PROGRESS_SECONDS = 0.5
_STALL_SECONDS = 3.0


class EtcdError(ReachError):
    def __init__(self, message: str) -> None:
        super().__init__("UNAVAILABLE", message)


class LeaseLost(EtcdError):
    pass


@dataclass(frozen=True, slots=True)
class Entry:
    value: bytes
    revision: int
    lease: int


def put(key: str, value: bytes, lease: int = 0) -> Operation:
    return rpc.RequestOp(request_put=rpc.PutRequest(key=key.encode(), value=value, lease=lease))


def delete(key: str) -> Operation:
    return rpc.RequestOp(request_delete_range=rpc.DeleteRangeRequest(key=key.encode()))


def delete_prefix(prefix: str) -> Operation:
    request = rpc.DeleteRangeRequest(key=prefix.encode(), range_end=_after(prefix))
    return rpc.RequestOp(request_delete_range=request)


def _after(prefix: str) -> bytes:
    return prefix.encode() + b"\xff"


def _entry(pair: Any) -> Entry:
    return Entry(pair.value, pair.mod_revision, pair.lease)


def _change(event: Any) -> tuple[str, Entry | None]:
    return event.kv.key.decode(errors="replace"), None if event.type == rpc.Event.DELETE else _entry(event.kv)


class _Member:
    def __init__(self, address: str, tls: Tls) -> None:
        self.address = address
        self.pem = tls.pem()
        # etcd closes connections that ping too often; the watch's progress requests replace pings.
        self.channel = dial.channel(address, keepalive=False, tls=tls)
        self.kv = rpc.KVStub(self.channel)
        self.leases = rpc.LeaseStub(self.channel)
        self.token = ""

    @property
    def metadata(self) -> dial.Metadata:
        # With hasleader, a member that has lost quorum refuses, instead of serving stale data or not answering.
        return (("hasleader", "true"), *((("token", self.token),) if self.token else ()))


class Etcd:
    """Each request tries the endpoints in turn, and raises EtcdError if none serves it.

    A request that timed out may have been applied all the same.
    """

    def __init__(self, addresses: Sequence[str], user: str = "", password: str = "", tls: Tls | None = None) -> None:
        self._tls = tls or Tls()
        self._members = [_Member(address, self._tls) for address in addresses]
        self._user, self._password = user, password
        self.slow_at = 0.0
        """When a request last ended that took too long for a heartbeat to count on."""

    async def close(self) -> None:
        for member in self._members:
            await member.channel.close()

    async def get(self, key: str) -> tuple[Entry | None, int]:
        """The entry and etcd's revision."""
        response = await self._unary(lambda member: member.kv.Range, rpc.RangeRequest(key=key.encode()))
        return (_entry(response.kvs[0]) if response.kvs else None), response.header.revision

    async def load(self, prefix: str) -> tuple[dict[str, Entry], int]:
        """Everything under the prefix as of one revision, and that revision."""
        request = rpc.RangeRequest(key=prefix.encode(), range_end=_after(prefix), limit=_PAGE)
        entries: dict[str, Entry] = {}
        while True:
            try:
                page = await self._unary(lambda member: member.kv.Range, request)
            except ReachError as error:
                if error.code != "TOO_LARGE" or request.limit == 1:
                    raise
                request.limit = max(1, request.limit // 10)
                continue
            request.revision = request.revision or page.header.revision
            entries.update((pair.key.decode(errors="replace"), _entry(pair)) for pair in page.kvs)
            if not page.more:
                return entries, request.revision
            request.key = page.kvs[-1].key + b"\0"

    async def commit(self, *operations: Operation, unchanged: dict[str, int] | None = None) -> int:
        """Applies all or none, and returns the new revision, or 0 if a key in `unchanged` has changed.

        `unchanged` gives each key's revision, 0 meaning absent.
        """
        compare = [
            rpc.Compare(key=key.encode(), target=rpc.Compare.MOD, mod_revision=revision)
            for key, revision in (unchanged or {}).items()
        ]
        request = rpc.TxnRequest(compare=compare, success=operations)
        response = await self._unary(lambda member: member.kv.Txn, request)
        return int(response.header.revision) if response.succeeded else 0

    async def member_urls(self) -> list[str]:
        """Where the members say that clients and peers reach them."""
        found = await self._unary(lambda member: rpc.ClusterStub(member.channel).MemberList, rpc.MemberListRequest())
        return [url for member in found.members for url in (*member.clientURLs, *member.peerURLs)]

    async def grant(self, seconds: int) -> int:
        response = await self._unary(lambda member: member.leases.LeaseGrant, rpc.LeaseGrantRequest(TTL=seconds))
        return int(response.ID)

    async def renew(self, lease: int) -> None:
        """Raises LeaseLost if the lease is gone."""

        async def keep_alive(member: _Member) -> int:
            stream = member.leases.LeaseKeepAlive(metadata=member.metadata, timeout=_TIMEOUT_SECONDS)
            try:
                # gRPC's own timeout never fires if the channel is closed while the call still connects.
                async with asyncio.timeout(_TIMEOUT_SECONDS + 0.5):
                    await _write(stream, rpc.LeaseKeepAliveRequest(ID=lease))
                    return int((await _read(stream)).TTL)
            finally:
                stream.cancel()

        if await self._on_any_member(keep_alive) <= 0:
            raise LeaseLost("the lease has run out")

    async def revoke(self, lease: int) -> None:
        with contextlib.suppress(LeaseLost):
            await self._unary(lambda member: member.leases.LeaseRevoke, rpc.LeaseRevokeRequest(ID=lease))

    async def watch(self, prefix: str, after: int) -> AsyncIterator[tuple[dict[str, Entry | None], int]]:
        """Yields each revision's changes, and none as a sign of life. It ends only with EtcdError."""
        member = self._members[0]
        stream = rpc.WatchStub(member.channel).Watch(metadata=member.metadata)
        create = rpc.WatchCreateRequest(key=prefix.encode(), range_end=_after(prefix), start_revision=after + 1)

        async def ask() -> None:
            await _write(stream, rpc.WatchRequest(create_request=create))
            while True:
                await asyncio.sleep(_PROGRESS_SECONDS)
                await _write(stream, rpc.WatchRequest(progress_request=rpc.WatchProgressRequest()))

        asking = asyncio.create_task(ask())
        try:
            while True:
                async with asyncio.timeout(_STALL_SECONDS):
                    response = await _read(stream)
                if response.canceled:
                    raise EtcdError(f"etcd ended the watch: {response.cancel_reason or 'compacted'}")
                # Some versions report progress ahead of the events, so only events move the revision.
                yield {}, after
                for after, events in itertools.groupby(response.events, lambda event: event.kv.mod_revision):
                    yield dict(map(_change, events)), after
        except TimeoutError:
            await self._abandon(member)
            raise EtcdError(f"the watch on {member.address} was silent for {_STALL_SECONDS:g} s") from None
        except grpc.RpcError as failure:
            raise EtcdError(f"the watch on {member.address} broke: {failure.details()}") from None
        finally:
            asking.cancel()
            stream.cancel()

    async def _unary(self, method: Callable[[_Member], Any], request: object) -> Any:
        return await self._on_any_member(
            lambda member: method(member)(request, metadata=member.metadata, timeout=_TIMEOUT_SECONDS)
        )

    async def _on_any_member(self, send: Callable[[_Member], Awaitable[T]]) -> T:
        tries = len(self._members)
        while tries:
            member, began = self._members[0], monotonic()
            try:
                return await self._authenticated(member, send)
            except (grpc.RpcError, grpc.aio.UsageError, TimeoutError, asyncio.CancelledError) as failure:
                if isinstance(failure, grpc.RpcError):
                    details = failure.details() or ""
                    problem = f"etcd at {member.address}: {handshakes.cause(details, self._tls) or details}"
                    if failure.code() == grpc.StatusCode.NOT_FOUND:
                        raise LeaseLost(problem) from None
                    if "larger than max" in problem or "too large" in problem:
                        raise ReachError("TOO_LARGE", problem) from None
                elif (task := asyncio.current_task()) and task.cancelling():
                    raise
                else:
                    problem = f"etcd at {member.address}: the connection was given up"
                await self._abandon(member)
                # A try with certificates that have since been renewed does not count.
                tries -= member.pem == self._tls.pem()
            finally:
                if monotonic() - began > _SLOW_SECONDS:
                    self.slow_at = monotonic()
        raise EtcdError(f"cannot use {problem}")

    async def _authenticated(self, member: _Member, send: Callable[[_Member], Awaitable[T]]) -> T:
        if member.token or not self._user:
            try:
                return await send(member)
            except grpc.RpcError as failure:
                if not self._user or "auth" not in (failure.details() or ""):
                    raise
        request = rpc.AuthenticateRequest(name=self._user, password=self._password)
        member.token = (await rpc.AuthStub(member.channel).Authenticate(request, timeout=_TIMEOUT_SECONDS)).token
        return await send(member)

    async def _abandon(self, member: _Member) -> None:
        """Moves on to the next endpoint. This one gets a new connection, since the old may be a black hole."""
        if self._members[0] is member:
            self._members = [*self._members[1:], _Member(member.address, self._tls)]
            await member.channel.close()


async def _write(stream: Any, request: object) -> None:
    # The read that follows reports why a stream has ended.
    with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
        await stream.write(request)


async def _read(stream: Any) -> Any:
    try:
        response = await stream.read()
    except asyncio.CancelledError:
        # gRPC also raises this when another task closes the channel.
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        response = grpc.aio.EOF
    if response is grpc.aio.EOF:
        empty = grpc.aio.Metadata()
        raise grpc.aio.AioRpcError(grpc.StatusCode.UNAVAILABLE, empty, empty, "the stream was closed", None)
    return response
