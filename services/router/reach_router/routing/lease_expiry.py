"""Decides when an instance whose lease ran out is really gone. It does no I/O.

A lease also runs out when etcd or the registries fail, and that must not empty the table.
"""

from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

from agentreach.v1.store_pb2 import InstanceRecord
from reach_common.store.leases import lease_seconds

# Leases lost together reach the watch a little apart.
_GRACE_SECONDS = 0.25
_MASS_MINIMUM = 3
# If nothing has come back by then, the loss was real.
_MASS_SECONDS = 15 * 60


@dataclass(slots=True)
class _Expiry:
    record: InstanceRecord
    at: float
    lease: int
    dropped: bool = False
    # When it was last seen to be part of a mass loss.
    in_mass_at: float = -float("inf")


class LeaseExpiry:
    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self._clock = clock
        self._expiries: dict[str, _Expiry] = {}

    @property
    def held(self) -> int:
        return sum(not expiry.dropped for expiry in self._expiries.values())

    def __bool__(self) -> bool:
        return bool(self._expiries)

    def add(self, key: str, record: InstanceRecord) -> None:
        self._expiries[key] = _Expiry(record, self._clock(), lease_seconds(record.instance.agent))

    def discard(self, key: str) -> None:
        self._expiries.pop(key, None)

    def judge(self, table_size: int, steady_seconds: float) -> tuple[list[str], dict[str, InstanceRecord]]:
        """The keys to drop from the table, and the records to put back into it.

        `steady_seconds` is how long heartbeats have been able to get through: an instance that has had
        a whole lease of that is itself at fault. Agents that are all cut off expire one by one, so
        the dropped are remembered for a lease, and return if the loss turns out to be most of the table.
        """
        now = self._clock()
        recent = [expiry for expiry in self._expiries.values() if now - expiry.at < _MASS_SECONDS]
        is_mass = len(recent) >= _MASS_MINIMUM and len(recent) > table_size - self.held
        drop, restore = [], {}
        for key, expiry in list(self._expiries.items()):
            if is_mass and now - expiry.at < _MASS_SECONDS:
                expiry.in_mass_at = now
                if expiry.dropped:
                    expiry.dropped, restore[key] = False, expiry.record
            elif expiry.dropped:
                if now - expiry.at > expiry.lease:
                    del self._expiries[key]
            elif now - expiry.at > _GRACE_SECONDS and min(steady_seconds, now - expiry.in_mass_at) >= expiry.lease:
                expiry.dropped = True
                drop.append(key)
        return drop, restore
