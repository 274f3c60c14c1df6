"""The sessions' instances, with their expiry and a fair bound on memory. It does no I/O."""

from collections import Counter, OrderedDict
from typing import NamedTuple

MAX_SESSIONS = 400_000
# Finding whom to evict from takes a look at every caller, so it is done once for this part of the table.
_EVICTED_SHARE = 0.001

# The tenant and the caller that opened a session.
Owner = tuple[str, str]


class Binding(NamedTuple):
    instance: int
    moves: int
    # Unix time. It only settles conflicts, so clocks that disagree do no harm.
    bound_at: float
    # By this process's monotonic clock.
    expires: float
    owner: Owner

    @property
    def rank(self) -> tuple[int, float, int]:
        """The higher wins a conflict: a move beats what it replaced, and otherwise the longer conversation stays."""
        return self.moves, -self.bound_at, self.instance


class Table:
    def __init__(self, limit: int = MAX_SESSIONS) -> None:
        self.limit = limit
        self._bindings: dict[int, Binding] = {}
        # Each owner's keys, the least recently renewed first.
        self._owned: dict[Owner, OrderedDict[int, None]] = {}

    def __len__(self) -> int:
        return len(self._bindings)

    def keys(self) -> list[int]:
        return list(self._bindings)

    def get(self, key: int, now: float) -> Binding | None:
        binding = self._bindings.get(key)
        return binding if binding is not None and binding.expires > now else None

    def put(self, key: int, binding: Binding) -> None:
        if key in self._bindings:
            self._remove(key)
        elif len(self._bindings) >= self.limit:
            self._evict()
        self._bindings[key] = binding
        if (keys := self._owned.get(binding.owner)) is None:
            keys = self._owned[binding.owner] = OrderedDict()
        keys[key] = None

    def expire(self, now: float, most: int) -> None:
        """Frees the memory of up to `most` sessions."""
        for keys in list(self._owned.values()):
            while most and keys and self._bindings[oldest := next(iter(keys))].expires <= now:
                self._remove(oldest)
                most -= 1

    def _evict(self) -> None:
        """Takes from the largest caller of the largest tenant, so that a flood of sessions displaces only itself."""
        tenants: Counter[str] = Counter()
        for (tenant, _), keys in self._owned.items():
            tenants[tenant] += len(keys)
        wanted = self.limit * _EVICTED_SHARE
        [(largest, _)] = tenants.most_common(1)
        callers = (keys for (tenant, _), keys in self._owned.items() if tenant == largest)
        for keys in sorted(callers, key=len, reverse=True):
            while keys:
                self._remove(next(iter(keys)))
                if (wanted := wanted - 1) <= 0:
                    return

    def _remove(self, key: int) -> None:
        owner = self._bindings.pop(key).owner
        keys = self._owned[owner]
        del keys[key]
        if not keys:
            del self._owned[owner]
