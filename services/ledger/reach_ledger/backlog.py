"""Bounds what may be left waiting in the ledger. Counting takes long, so it is done only now and then."""

from time import monotonic
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, func, select

from agentreach.errors import ReachError
from agentreach.v1.frame_pb2 import STATE_AWAITING_APPROVAL, STATE_COMPLETED, STATE_FAILED, State
from reach_ledger.schema import messages, tasks

_OPEN = tuple(state for state in State.values() if state not in (STATE_COMPLETED, STATE_FAILED))
# A caller who keeps asking gets at most a twentieth of the writer's time.
_PAUSE_FACTOR = 20
# A replica sees what others have added only when it counts, which it does at least this often on the way to a limit.
_COUNTS_PER_LIMIT = 20


class Bound:
    """On the rows of each tenant and name that meet the conditions."""

    def __init__(self, limit: int, what: str, name: Column[Any], *conditions: ColumnElement[bool]) -> None:
        self._limit, self._what, self._name = max(1, limit), what, name
        self._count = select(func.count()).where(*conditions)
        # For each name, how many more may pass uncounted, and when to count again if none may.
        self._known: dict[tuple[str, str], tuple[int, float]] = {}

    def take(self, sql: Connection, tenant: str, name: str) -> None:
        """Raises ReachError."""
        room, count_at = self._known.get((tenant, name), (0, 0))
        if room <= 0 and (started := monotonic()) >= count_at:
            own = self._count.where(self._name.table.c.tenant == tenant, self._name == name)
            room = min(self._limit - sql.execute(own).scalar_one(), self._limit // _COUNTS_PER_LIMIT or 1)
            count_at = 0 if room > 0 else started + _PAUSE_FACTOR * (monotonic() - started)
        self._known[tenant, name] = max(room - 1, 0), count_at
        if room <= 0:
            message = f"{name} may have {self._limit} {self._what}; the ledger's --max-open-tasks raises the limit"
            raise ReachError("OVERLOADED", message, retry_after=1)


class Backlog:
    """For the writer's thread. Tasks and approval requests count by caller, and notices by channel."""

    def __init__(self, limit: int) -> None:
        caller, state = tasks.c.source, tasks.c.state
        self.tasks = Bound(limit, "tasks that have not ended", caller, state.in_(_OPEN))
        self.approvals = Bound(limit // 100, "calls that wait for a person", caller, state == STATE_AWAITING_APPROVAL)
        self.notices = Bound(limit // 10, "notices to be sent", messages.c.receiver, messages.c.state == "pending")

    def admit(self, sql: Connection, tenant: str, source: str, *, asks: bool) -> None:
        """Raises ReachError."""
        if asks:
            self.approvals.take(sql, tenant, source)
        self.tasks.take(sql, tenant, source)
