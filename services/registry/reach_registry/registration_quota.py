"""Bounds each tenant's registrations, since etcd and every service hold them all."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterator

from agentreach.errors import ReachError
from agentreach.v1.agent_pb2 import AgentDesc
from reach_common.limits.shares import fair_share
from reach_common.store import keys, records
from reach_common.store.watch_cache import Changes, WatchCache

_KIB_PER_INSTANCE = 8


class RegistrationQuota:
    """An instance counts while it has a lease, while its health is checked, and while it is being registered."""

    def __init__(self, etcd_cache: WatchCache, limit: int, total: int) -> None:
        self._limit, self._total = limit, total
        self._used = 0
        self._names: dict[str, str] = {}
        # For each instance, its weight by each reason to count it.
        self._reasons: dict[str, dict[object, int]] = {}
        # By tenant and agent name, and with "" for the name, by tenant.
        self._counts: Counter[tuple[str, str]] = Counter()
        etcd_cache.listeners.append(self._follow)

    @contextlib.contextmanager
    def admitting(self, key: str, agent: AgentDesc) -> Iterator[None]:
        """An instance that is known may always register again, unless it has grown."""
        tenant, name, growth = keys.tenant_of(key), agent.name, _weight(agent) - self._counted(key)
        for whose, who, limit in (("", "a tenant", self._limit), (name, f"the agent {name}", self._limit // 2)):
            if growth > 0 and self._counts[tenant, whose] + growth > limit:
                message = f"{who} may have {limit} instances; the registry's --max-instances raises the limit"
                counting = f"each {_KIB_PER_INSTANCE} KiB of a description counts as one"
                raise ReachError("OVERLOADED", f"{message}, and {counting}", retry_after=1)
        held = self._counts[tenant, ""]
        if growth > 0 and held + growth > fair_share(self._total, self._used - held):
            message = f"this tenant has its share of the {self._total} instances of all tenants"
            raise ReachError("OVERLOADED", f"{message}; --max-total-instances raises the limit", retry_after=1)
        self._add(key, agent, reason := object())
        try:
            yield
        finally:
            self._remove(key, reason)

    def _follow(self, changes: Changes) -> None:
        for stored, value in changes.items():
            for prefix in (keys.INSTANCES, keys.CHECKED):
                if stored.startswith(prefix):
                    key = keys.INSTANCES + stored.removeprefix(prefix)
                    if value is None:
                        self._remove(key, prefix)
                    elif record := records.read_instance(stored, value):
                        self._add(key, record.instance.agent, prefix)

    def _counted(self, key: str) -> int:
        return max(self._reasons.get(key, {}).values(), default=0)

    def _add(self, key: str, agent: AgentDesc, reason: object) -> None:
        earlier = self._counted(key)
        self._names.setdefault(key, agent.name)
        self._reasons.setdefault(key, {})[reason] = _weight(agent)
        self._recount(key, earlier)

    def _remove(self, key: str, reason: object) -> None:
        if (reasons := self._reasons.get(key)) is not None:
            earlier = self._counted(key)
            reasons.pop(reason, None)
            self._recount(key, earlier)
            if not reasons:
                del self._names[key], self._reasons[key]

    def _recount(self, key: str, earlier: int) -> None:
        self._used += self._counted(key) - earlier
        for name in ("", self._names[key]):
            self._counts[whose := (keys.tenant_of(key), name)] += self._counted(key) - earlier
            if not self._counts[whose]:
                del self._counts[whose]


def _weight(agent: AgentDesc) -> int:
    """By number alone, one token's descriptions could fill etcd."""
    return math.ceil(agent.ByteSize() / (_KIB_PER_INSTANCE << 10))
