"""A service's copy of the live prefix, kept current by one watch and kept whole through etcd's failures."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Mapping
from time import monotonic

from agentreach.errors import ReachError
from agentreach.v1.store_pb2 import Lineage
from reach_common.store import keys, restore_detection
from reach_common.store.etcd import Entry, Etcd

log = logging.getLogger(__name__)

Changes = Mapping[str, bytes | None]

_RETRY_SECONDS = 0.25
# A longer gap between signs of life means that this process or etcd stood still.
_GAP_SECONDS = 1.5
_CATCH_UP_SECONDS = 0.25
_EVENT_SECONDS = 0.1


class WatchCache:
    """Listeners get each batch of changes, None meaning deleted.

    If etcd comes back empty or older, the watch cache is `diverged`: `durable` and the listeners keep the
    newer tokens and policy, while records on leases go on following etcd.
    """

    def __init__(self, etcd: Etcd) -> None:
        self.etcd = etcd
        self.stored: dict[str, Entry] = {}
        self.durable: dict[str, bytes] = {}
        self.listeners: list[Callable[[Changes], None]] = []
        # Does slow work for a batch before the listeners get it. What it gives is held until they have.
        self.prepare: Callable[[Mapping[str, Entry | None]], Awaitable[object]] | None = None
        self.loaded = asyncio.Event()
        self.revision = 0
        self.connected = False
        self.diverged = False
        self.stalls = 0
        self.heard_at = monotonic()
        self._steady_since = 0.0
        self._advanced = asyncio.Event()
        self._check: asyncio.Task[None] | None = None
        self._next_check: asyncio.Task[None] | None = None
        self._checked_revision = 0

    async def steady_seconds(self) -> float:
        """How long etcd has served this process without a break."""
        try:
            # A member that has lost its quorum goes on answering a watch for seconds, but not a read.
            await self.etcd.get(keys.LINEAGE)
        except ReachError:
            return 0.0
        now, since = monotonic(), max(self._steady_since, self.etcd.slow_at)
        return now - since if self.connected and now - self.heard_at < _GAP_SECONDS else 0.0

    @property
    def lineage(self) -> Lineage | None:
        value = self.durable.get(keys.LINEAGE)
        return None if value is None else restore_detection.read(value)

    async def run(self) -> None:
        warned = False
        while True:
            try:
                # Resuming would be cheaper, but only a reload is right after a compaction or a restore.
                await self._reload()
                warned = False
                async for changes, revision in self.etcd.watch(keys.LIVE, self.revision):
                    self._heard()
                    if changes:
                        prepared = await self.prepare(changes) if self.prepare else None
                        self._apply(changes, revision)
                        del prepared
            except ReachError as error:
                self.stalls += self.connected and monotonic() - self.heard_at > _GAP_SECONDS
                self.connected = False
                if not warned:
                    log.warning("out of touch with etcd; keeping what is known", extra={"cause": error.message})
                warned = True
                await asyncio.sleep(_RETRY_SECONDS)

    async def reach(self, revision: int, seconds: float = 2.0) -> None:
        """Waits, for at most `seconds`, until a change made at `revision` has arrived."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.revision < revision:
                    await self._advanced.wait()

    async def catch_up(self) -> None:
        """Waits briefly for what etcd has accepted by now, so that a miss is no race with the watch.

        However many wait, one read is under way at a time.
        """
        if self.connected:
            # A read already under way may have begun before the change that the caller has in mind.
            if self._next_check is None:
                self._next_check = asyncio.create_task(self._check_revision(self._check))
            await asyncio.wait([self._next_check])

    async def _check_revision(self, previous: asyncio.Task[None] | None) -> None:
        if previous is not None:
            await asyncio.wait([previous])
        self._check, self._next_check, previous = self._next_check, None, None
        read = asyncio.ensure_future(self.etcd.get(keys.LINEAGE))
        read.add_done_callback(lambda _: read.cancelled() or read.exception())
        await asyncio.wait([read], timeout=_CATCH_UP_SECONDS)
        if read.done() and not read.exception() and (revision := read.result()[1]) != self._checked_revision:
            # The change may lie outside the prefix, and then no event comes.
            await self.reach(revision, _EVENT_SECONDS)
            self._checked_revision = revision

    async def _reload(self) -> None:
        entries, revision = await self.etcd.load(keys.LIVE)
        changes: dict[str, Entry | None] = dict.fromkeys(self.stored.keys() - entries.keys())
        changes.update((key, entry) for key, entry in entries.items() if self.stored.get(key) != entry)
        self._apply(changes, revision)
        self.connected = True
        self.heard_at = self._steady_since = monotonic()
        self.loaded.set()
        log.info("in step with etcd", extra={"revision": revision, "records": len(entries)})

    def _heard(self) -> None:
        now = monotonic()
        if now - self.heard_at > _GAP_SECONDS:
            self._steady_since = now
        self.heard_at = now

    def _apply(self, changes: Mapping[str, Entry | None], revision: int) -> None:
        for key, entry in changes.items():
            if entry is None:
                self.stored.pop(key, None)
            else:
                self.stored[key] = entry
        touched = dict.fromkeys(changes)
        if keys.LINEAGE in changes and self._detect_restore():
            touched.update(dict.fromkeys([*self.durable, *self.stored]))
        accepted: dict[str, bytes | None] = {}
        for key in touched:
            value = self.stored[key].value if key in self.stored else None
            if not key.startswith(keys.DURABLE):
                if key in changes:
                    accepted[key] = value
            elif not self.diverged and value != self.durable.get(key):
                accepted[key] = value
                if value is None:
                    del self.durable[key]
                else:
                    self.durable[key] = value
        self.revision = revision
        for listener in self.listeners:
            listener(accepted)
        self._advanced.set()
        self._advanced.clear()

    def _detect_restore(self) -> bool:
        """Whether a divergence from etcd has just ended."""
        entry, was_diverged = self.stored.get(keys.LINEAGE), self.diverged
        self.diverged = not restore_detection.may_replace(
            self.lineage, restore_detection.read(entry.value) if entry else None
        )
        if self.diverged:
            log.error("etcd is empty or older than before; keeping the newer tokens and policy. Run `reach settle`.")
        elif was_diverged:
            log.info("etcd's contents are settled")
        return was_diverged and not self.diverged
