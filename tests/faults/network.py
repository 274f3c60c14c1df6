"""TCP relays in front of every port, so that a process can be cut off without being touched."""

import asyncio
import contextlib
import multiprocessing
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field

import psutil

from agentreach.testing.ports import free_port


@dataclass(eq=False)
class _Connection:
    owner: str
    # The dialler's port and the relay's. Two processes may dial different places from one port.
    ports: tuple[int, int]
    writers: list[asyncio.StreamWriter] = field(default_factory=list)
    swallowing: bool = False
    lost_bytes: bool = False

    def reset(self) -> None:
        for writer in self.writers:
            writer.transport.abort()


@dataclass
class _Relay:
    owner: str
    target_port: int
    port: int = field(default_factory=free_port)
    server: asyncio.Server | None = None


class Network:
    """If it is not `relayed`, processes dial each other directly and nothing can be cut."""

    def __init__(self, relayed: bool) -> None:
        self._relayed = relayed
        self._relays: dict[str, _Relay] = {}
        self._connections: dict[_Connection, asyncio.Task[object] | None] = {}
        self._sever: Callable[[list[_Connection]], Awaitable[None]] | None = None
        # Listing a process's sockets takes long enough to stall the relays, and so all traffic, if it is done here.
        self._lister = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def front(self, owner: str, address: str) -> str:
        """The address that others dial to reach this port of `owner`."""
        if not self._relayed:
            return address
        if address not in self._relays:
            self._relays[address] = _Relay(owner, int(address.rpartition(":")[2]))
        return f"127.0.0.1:{self._relays[address].port}"

    async def accept(self, owner: str | None = None) -> None:
        if self._relayed and owner is None:
            # During a cut, every new connection waits for the lister, which must have started by then.
            await asyncio.wrap_future(self._lister.submit(_ports_of, os.getpid()))
        for relay in self._relays.values():
            if owner in (None, relay.owner) and relay.server is None:
                await self._listen(relay)

    def refuse(self, owner: str | None = None) -> None:
        """A relay must refuse while its process is away. If it accepted, diallers would think themselves heard."""
        for relay in self._relays.values():
            if owner in (None, relay.owner) and relay.server is not None:
                relay.server.close()
                relay.server = None

    @contextlib.asynccontextmanager
    async def cut(self, name: str, pid: int, *, silently: bool, towards: str = "") -> AsyncIterator[None]:
        """Severs a process's connections both ways, or only those it makes to processes named `towards`…"""
        assert self._relayed

        waiting: list[_Connection] = []
        listing = asyncio.Lock()

        async def sever(connections: list[_Connection]) -> None:
            waiting.extend(connections)
            async with listing:
                if batch := waiting.copy():
                    waiting.clear()
                    own_ports = await asyncio.wrap_future(self._lister.submit(_ports_of, pid))
                    if self._sever is sever:
                        sever_own(batch, own_ports)

        def sever_own(connections: list[_Connection], own_ports: set[tuple[int, int]]) -> None:
            for connection in connections:
                outgoing = connection.ports in own_ports and connection.owner.startswith(towards)
                if outgoing or (connection.owner == name and not towards):
                    connection.swallowing = True
                    if not silently:
                        connection.reset()

        if not (silently or towards):
            self.refuse(name)
        self._sever = sever
        try:
            await sever(list(self._connections))
            yield
        finally:
            self._sever = None
            for connection in self._connections:
                connection.swallowing = False
                if connection.lost_bytes:
                    connection.reset()
            await self.accept(name)

    async def close(self) -> None:
        self.refuse()
        for connection in self._connections:
            connection.reset()
        await asyncio.gather(*filter(None, self._connections.values()))
        self._lister.shutdown()

    async def _listen(self, relay: _Relay) -> None:
        async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            _, port = writer.get_extra_info("peername") or ("", 0)
            connection = _Connection(relay.owner, (port, relay.port), [writer])
            self._connections[connection] = asyncio.current_task()
            with contextlib.suppress(OSError):
                if self._sever is not None:
                    await self._sever([connection])
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", relay.target_port)
                connection.writers.append(far_writer)
                await asyncio.gather(_pump(connection, reader, far_writer), _pump(connection, far_reader, writer))
            for end in connection.writers:
                end.close()
            del self._connections[connection]

        relay.server = await asyncio.start_server(serve, "127.0.0.1", relay.port, backlog=1024)


def _ports_of(pid: int) -> set[tuple[int, int]]:
    return {(each.laddr.port, each.raddr.port) for each in psutil.Process(pid).net_connections("tcp") if each.raddr}


async def _pump(connection: _Connection, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while (data := await reader.read(1 << 16)) and not writer.is_closing():
            if connection.swallowing:
                connection.lost_bytes = True
            else:
                writer.write(data)
                await writer.drain()
    # A silent cut hides a close as it hides bytes.
    if connection.swallowing:
        connection.lost_bytes = True
    else:
        writer.close()
