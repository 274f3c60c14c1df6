"""Whose messages are sent next, so that a receiver that hangs holds up no other. It does no I/O."""

from collections import Counter
from collections.abc import Iterable

# A tenant, and a callback's host or a channel.
Receiver = tuple[str, str]

_AT_ONCE = 128
_PER_RECEIVER = 8


class Receivers:
    def __init__(self) -> None:
        # By tenant, those that may have due messages, the longest unserved first.
        self._ready: dict[str, dict[Receiver, None]] = {}
        self._busy: Counter[Receiver] = Counter()

    def add(self, receivers: Iterable[Receiver]) -> None:
        for receiver in receivers:
            self._ready.setdefault(receiver[0], {})[receiver] = None

    def plan(self) -> Counter[Receiver]:
        """How many attempts each may begin. They count as under way until `release`, and it is no longer ready."""
        plan = Counter[Receiver]()
        tenants = Counter(tenant for tenant, _ in self._busy.elements())
        for tenant, ready in list(self._ready.items()):
            # A tenant gets three quarters of what the others leave.
            room = -(-3 * (_AT_ONCE - tenants.total() + tenants[tenant]) // 4) - tenants[tenant]
            served = Counter[Receiver]()
            for receiver in ready:
                if served.total() >= room:
                    break
                if count := min(room - served.total(), _PER_RECEIVER - self._busy[receiver]):
                    served[receiver] = count
            for receiver in served:
                del ready[receiver]
            if served:
                del self._ready[tenant]
                self._ready |= {tenant: ready} if ready else {}
            tenants[tenant] += served.total()
            plan += served
        self._busy += plan
        return plan

    def release(self, attempts: Counter[Receiver]) -> None:
        self._busy -= attempts
