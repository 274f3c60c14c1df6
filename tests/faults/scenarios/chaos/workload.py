"""What chaos adds to plain traffic: tasks, keys, approvals, nested calls, sessions and a second tenant."""

import functools
from dataclasses import replace

from tests.faults.desk import CHANNEL
from tests.faults.history import Order
from tests.faults.scenarios import ledger
from tests.faults.world import AgentPlan, Plan

_BILLING = AgentPlan(
    "sdk",
    "billing",
    reads=["quote", "relay-read", "rated", "slotted", "slow"],
    writes=["charge", "refund", "waive", "relay-write", "payments", "payments-next"],
)
WRITER = AgentPlan("sdk", "writer", reads=["chat", "draft", "report-stream"], drain_seconds=1, has_canary=True)
_AGENTS = (
    _BILLING,
    replace(_BILLING, name="acme", tenant="acme"),
    WRITER,
    AgentPlan("sdk", "teller", writes=["payout"], max_concurrency=1),
    AgentPlan("http", "depot", writes=["ship", "recall", "book"]),
)
FORWARDS = {
    "debit": {"forward_to": "payments", "map_request": "merge(@, {id: id})"},
    "credit": {"forward_to": "payments", "map_request": "merge(@, {id: next_id})"},
}
_POLICY = {
    **ledger.POLICY,
    **FORWARDS,
    "waive": {"approval": {"channel": CHANNEL, "expires": 2}},
    "slow": {"max_concurrency": 2},
}
CROWD = [f"crowd-{number}" for number in range(12)]
MAX_TASKS = 256
# Both settings are below their defaults, so that a drain can be outlasted and a router filled in seconds.
PLAN = Plan(
    _AGENTS,
    _POLICY,
    database="postgresql",
    callers=("load", *CROWD),
    router_settings={"drain_seconds": 5, "max_tasks": MAX_TASKS},
)

task = functools.partial(Order, task="callback", timeout=120)
_keyed = functools.partial(Order, write=True, repeats=2, gap=2)
_nested = functools.partial(Order, "relay-write", write=True, timeout=60)
LATE = _nested(nested="refund", decision="approve late", timeout=3, may_end=("TIMEOUT", "OUTCOME_UNKNOWN"))
TWINS = _keyed("debit", twin=_keyed("credit", borrows="key and payload"))
_OF_EACH_TENANT = {
    Order("quote"): 5,
    Order("relay-read", nested="quote"): 3,
    _nested(nested="charge"): 2,
    _nested(nested="refund", decision="approve"): 0.3,
    _nested(nested="refund", decision="reject", may_end=("REJECTED",)): 0.1,
    LATE: 0.2,
    Order("refund", write=True, decision="approve", timeout=60): 0.1,
    Order("refund", write=True, decision="reject", may_end=("DENIED",)): 0.1,
    Order("waive", write=True, decision="ignore", may_end=("EXPIRED",)): 0.1,
    task("charge", write=True): 0.3,
}
# The weights are calls a second. A call that needs the ledger takes far more CPU than another.
MIX = {
    **{order: weight / 50 for order, weight in ledger.MIX.items()},
    **_OF_EACH_TENANT,
    **{replace(order, tenant="acme"): weight for order, weight in _OF_EACH_TENANT.items()},
    TWINS: 0.7,
    _keyed("charge", twin=_keyed("charge", tenant="acme", borrows="key")): 0.2,
    Order("chat", in_session=True): 20,
    Order("draft"): 5,
    task("report-stream", task="stream", chunks=8): 0.3,
    task("report-stream", task="await", chunks=8): 0.3,
}
RATE = sum(MIX.values())
