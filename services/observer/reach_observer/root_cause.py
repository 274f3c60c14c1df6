"""Finds the hop at which a failure began, from the codes and times of a chain."""

from collections import defaultdict
from collections.abc import Sequence

from agentreach.v1.events_pb2 import CallEvent, Hop
from reach_common.wire.events import SPAN_STEM

# Answers, and calls that are open, wait for somebody, or were given up by their caller.
_NO_FAILURE = {"OK", "", "INPUT_REQUIRED", "AWAITING_APPROVAL", "SUBMITTED", "CANCELLED"}
_LOST = "connection lost"
# Routers' clocks differ.
_SKEW_SECONDS = 0.05
# The first caller, if it leaves after this long, is taken to have timed out.
_GAVE_UP_SECONDS = 1.0


def mark(hops: Sequence[Hop]) -> None:
    """Follows each topmost failure down to its cause. `hops` is a tree, parents first, with levels."""
    children: defaultdict[int, list[Hop]] = defaultdict(list)
    path: list[Hop] = []
    topmost = []
    for hop in hops:
        del path[hop.level :]
        if path:
            children[id(path[-1])].append(hop)
        if _went_wrong(hop) and not any(map(_went_wrong, path)):
            topmost.append(hop)
        path.append(hop)

    for hop in topmost:
        ran_out = not _failed(hop.call)
        while True:
            ran_out = _timed_out(hop.call) or (ran_out and not _failed(hop.call))
            cause = (_awaited if ran_out else _passed_on)(hop.call, children[id(hop)])
            if cause is None:
                break
            hop = cause
        hop.at_fault = True


def _went_wrong(hop: Hop) -> bool:
    call = hop.call
    return _failed(call) or (call.code == "CANCELLED" and not hop.level and call.seconds >= _GAVE_UP_SECONDS)


def _failed(call: CallEvent) -> bool:
    return call.degraded or call.code not in _NO_FAILURE


def _timed_out(call: CallEvent) -> bool:
    """A write that times out has the same code as one whose agent died."""
    return call.code == "TIMEOUT" or (call.code == "OUTCOME_UNKNOWN" and _LOST not in call.faults)


def _end(call: CallEvent) -> float:
    return call.started_at + call.seconds


def _awaited(parent: CallEvent, children: Sequence[Hop]) -> Hop | None:
    """The longest call to the capability for which the parent waited most of its time, if there is one."""

    def overlap(hop: Hop) -> float:
        return max(0, min(_end(hop.call), _end(parent)) - hop.call.started_at)

    waited: defaultdict[str, float] = defaultdict(float)
    counted_to: defaultdict[str, float] = defaultdict(float)
    for hop in children:
        # Calls side by side count once.
        name, start, end = hop.call.capability, hop.call.started_at, hop.call.started_at + overlap(hop)
        waited[name] += max(0, end - max(start, counted_to[name]))
        counted_to[name] = max(end, counted_to[name])
    working = parent.state_seconds.get("PROCESSING") or parent.seconds
    slow = [hop for hop in children if waited[hop.call.capability] > working / 2]
    return max(slow, key=overlap, default=None)


def _passed_on(parent: CallEvent, children: Sequence[Hop]) -> Hop | None:
    """The last failure that the parent saw in its last attempt, unless it went on to make other calls."""
    if parent.code not in ("AGENT_ERROR", "REJECTED") or _LOST in parent.faults[-1:]:
        return None
    earlier = {f"{parent.span_id[:SPAN_STEM]}{attempt:02x}" for attempt in range(1, parent.attempts)}
    made = [hop for hop in children if hop.call.parent_id not in earlier]
    last_start = max((hop.call.started_at for hop in made if not _failed(hop.call)), default=0)
    seen = [hop for hop in made if _failed(hop.call) and last_start < _end(hop.call) < _end(parent) + _SKEW_SECONDS]
    return max(seen, key=lambda hop: _end(hop.call), default=None)
