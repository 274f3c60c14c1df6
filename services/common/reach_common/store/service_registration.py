"""Keeps a service's own records in etcd for as long as it runs."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping

from reach_common.store import etcd
from reach_common.store.etcd import Etcd, EtcdError, LeaseLost
from reach_common.store.watch_cache import WatchCache

_POLL_SECONDS = 0.1


async def hold(
    store: Etcd,
    etcd_cache: WatchCache,
    records: Mapping[str, bytes],
    seconds: int,
    *,
    election: str | None = None,
    on_change: Callable[[bool], None] = lambda _: None,
) -> None:
    """Writes `records` on a lease, again whenever it is lost, and withdraws them when cancelled.

    With `election`, only the process that created that key writes them. `on_change` hears whether this one
    holds them. While etcd is out of reach nothing changes: a sitting leader goes on.
    """
    lease = 0
    try:
        while True:
            try:
                if not lease:
                    rival = election and (await store.get(election))[0]
                    lease = await _claim(store, records, seconds, election) if not rival else 0
                    on_change(bool(lease))
                else:
                    await store.renew(lease)
            except LeaseLost:
                lease = 0
                continue
            except EtcdError:
                await asyncio.sleep(_POLL_SECONDS)
                continue
            # The watch cache shows sooner than the next renewal that the records are gone.
            for _ in range(round(seconds / 3 / _POLL_SECONDS)):
                await asyncio.sleep(_POLL_SECONDS)
                if etcd_cache.connected and not records.keys() <= etcd_cache.stored.keys():
                    break
    finally:
        if lease:
            with contextlib.suppress(EtcdError, TimeoutError):
                await asyncio.wait_for(store.revoke(lease), 1)


async def _claim(store: Etcd, records: Mapping[str, bytes], seconds: int, election: str | None) -> int:
    lease = await store.grant(seconds)
    puts = [etcd.put(key, value, lease) for key, value in records.items()]
    if election:
        puts.append(etcd.put(election, b"", lease))
    return lease if await store.commit(*puts, unchanged={election: 0} if election else None) else 0
