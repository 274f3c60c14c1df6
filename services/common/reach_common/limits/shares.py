"""Divides a bounded thing among tenants and their callers, so that no one's excess locks another out. No I/O."""

from dataclasses import dataclass

from agentreach.errors import ReachError
from reach_common.identity.principals import Principal


def fair_share(limit: int, held_by_others: int) -> int:
    """Three quarters of what the others leave, so that there is always some left for a newcomer."""
    return (limit - held_by_others) * 3 // 4


@dataclass(slots=True)
class _Tally:
    used: int = 0


class Shares:
    """A tenant may hold three quarters of what other tenants leave, and a caller as much of what its tenant's leave.

    `what` and `setting` are for the refusal.
    """

    def __init__(self, limit: int, what: str, setting: str) -> None:
        self.limit, self.what, self.setting = limit, what, setting
        self.used = 0
        self._tenants: dict[str, _Tally] = {}
        self._callers: dict[tuple[str, str], FairShare] = {}

    def of(self, caller: Principal) -> "FairShare":
        """All tokens of one name have one share."""
        if (share := self._callers.get(key := (caller.tenant, caller.name))) is None:
            share = self._callers[key] = FairShare(self, self._tenants.setdefault(caller.tenant, _Tally()), caller.name)
        return share


class FairShare:
    __slots__ = ("_name", "_tenant", "_whole", "used")

    def __init__(self, whole: Shares, tenant: _Tally, name: str) -> None:
        self._whole, self._tenant, self._name = whole, tenant, name
        self.used = 0

    def fits(self, amount: int = 0) -> bool:
        whole, tenant = self._whole, self._tenant
        for_tenant = fair_share(whole.limit, whole.used - tenant.used)
        return self.used + amount <= fair_share(for_tenant, tenant.used - self.used)

    def refusal(self) -> ReachError:
        whole = self._whole
        message = f"{self._name} has used up its share of the {whole.what}; {whole.setting} raises the limit"
        return ReachError("OVERLOADED", message, retry_after=1)

    def take(self, amount: int = 1) -> None:
        if not self.fits(amount):
            raise self.refusal()
        self.add(amount)

    def add(self, amount: int) -> None:
        """Counts what cannot be refused or, if negative, what is given back."""
        self.used += amount
        self._tenant.used += amount
        self._whole.used += amount

    def __enter__(self) -> None:
        self.take()

    def __exit__(self, *_: object) -> None:
        self.add(-1)
