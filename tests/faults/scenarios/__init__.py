"""The scenarios, in the order in which they run."""

from tests.faults.scenarios import behind_firewall, breaker, chaos, ledger, limits, long_task, outages, overload

SCENARIOS = {
    "chaos": chaos.CHAOS,
    "rolling-restart": outages.ROLLING_RESTART,
    "kill-one": outages.KILL_ONE,
    "control-plane-down": outages.CONTROL_PLANE_DOWN,
    "keyed-repeats": ledger.REPEATS,
    "tasks-on-postgresql": ledger.ON_POSTGRESQL,
    "tasks-on-sqlite": ledger.ON_SQLITE,
    "limits": limits.LIMITS,
    "overshoot": limits.OVERSHOOT,
    "breaker": breaker.BREAKER,
    "overload": overload.OVERLOAD,
    "behind-firewall": behind_firewall.BEHIND_FIREWALL,
    "long-task": long_task.LONG_TASK,
}
