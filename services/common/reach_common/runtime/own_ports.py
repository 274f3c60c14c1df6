"""Tells the egress policy of the ports on which the deployment itself listens."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Iterable
from time import monotonic

from yarl import URL

from agentreach.transport.context import split_addresses
from reach_common.net import guard
from reach_common.net.address_rules import Ip, canonical
from reach_common.store import keys
from reach_common.store.etcd import Etcd, EtcdError
from reach_common.store.watch_cache import Changes, WatchCache

_REFRESH_SECONDS = 10.0
_LOOKUP_SECONDS = 2.0


class OwnPorts:
    """Those in `given`, those that services announce in etcd, and those that etcd's members advertise."""

    def __init__(self, given: Iterable[str], store: Etcd, etcd_cache: WatchCache) -> None:
        self._given = set(given)
        self._store = store
        self._announced: dict[str, list[str]] = {}
        self._members: list[str] = []
        self._resolved: dict[str, set[Ip]] = {}
        self._changed = asyncio.Event()
        self._publish()
        etcd_cache.listeners.append(self._follow)

    async def run(self) -> None:
        ask_at = 0.0
        while True:
            self._changed.clear()
            if monotonic() >= ask_at:
                with contextlib.suppress(EtcdError):
                    self._members, ask_at = await self._store.member_urls(), monotonic() + _REFRESH_SECONDS
            names = list({host for host, _ in self._listeners() if not _ip(host)})
            self._resolved = dict(zip(names, await asyncio.gather(*map(self._lookup, names)), strict=True))
            self._publish()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_REFRESH_SECONDS):
                    await self._changed.wait()

    def _follow(self, changes: Changes) -> None:
        for key, value in changes.items():
            if key.startswith(keys.PORTS):
                self._announced.pop(key, None)
                if value is not None:
                    self._announced[key] = split_addresses(value.decode(errors="replace"))
                self._publish()
                self._changed.set()

    async def _lookup(self, name: str) -> set[Ip]:
        try:
            async with asyncio.timeout(_LOOKUP_SECONDS):
                return set(map(canonical, await guard.lookup(name)))
        except OSError:
            return self._resolved.get(name, set())

    def _listeners(self) -> Iterable[tuple[str, int]]:
        for address in self._given.union(self._members, *self._announced.values()):
            with contextlib.suppress(ValueError):
                url = URL(address if "://" in address else f"//{address}")
                if url.raw_host and url.port:
                    yield url.raw_host, url.port

    def _publish(self) -> None:
        own: defaultdict[int, set[Ip]] = defaultdict(set)
        for host, port in self._listeners():
            own[port] |= _ip(host) or self._resolved.get(host, set())
        guard.rules.own = dict(own)


def _ip(host: str) -> set[Ip]:
    try:
        return {canonical(host)}
    except ValueError:
        return set()
