"""Draws a trace as a tree of hops on one time line, and says where its failure began."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from agentreach.v1.events_pb2 import CallEvent, Hop, TraceResponse
from reach_cli.render import layout, output
from reach_cli.render.phrases import count, duration, times, words

_BAR_CELLS = 16
_MAX_EXPLAINED = 5
_HOPS = layout.Columns(("CALL", "AGENT", "RESULT", "TIME", "WHEN"), figures=("TIME",), spare=("WHEN", "AGENT"))
_CALLS = layout.Columns(
    ("STARTED", "SOURCE", "CAPABILITY", "AGENT", "RESULT", "TIME", "TRACE"),
    figures=("TIME",),
    spare=("TRACE", "SOURCE", "AGENT"),
)


def draw(trace: TraceResponse) -> None:
    hops = trace.hops
    start = min(hop.call.started_at for hop in hops)
    span = max(hop.call.started_at + hop.call.seconds for hop in hops) - start
    began = output.moment(start, seconds=True)
    output.line(f"Trace {trace.trace_id}  {began}  {count(len(hops), 'hop')} in {duration(span)}", "bold")
    output.line()
    rows = [
        (
            branch + _name(hop.call),
            words(hop.call.agent, hop.call.version),
            words(hop.state or _result(hop.call), "◀ failed here" if hop.at_fault else ""),
            duration(hop.call.seconds),
            _bar((hop.call.started_at - start) / (span or 1), hop.call.seconds / (span or 1)),
        )
        for hop, branch in zip(hops, _branches(hops), strict=True)
    ]
    styles = ["bold red" if hop.at_fault else "yellow" if hop.state or hop.call.failed else "" for hop in hops]
    layout.show(_HOPS.lines(zip(rows, styles, strict=True), keep_spare=False))
    if trace.truncated:
        output.line("The trace has more hops than are shown. Failures and the latest were kept.")
    at_fault, stuck = [hop for hop in hops if hop.at_fault], list(_deepest_open(hops))
    for hop in (at_fault + stuck)[:_MAX_EXPLAINED]:
        output.line()
        _explain(hop)


def list_calls(calls: Sequence[CallEvent]) -> None:
    rows = (
        (
            output.moment(call.started_at, seconds=True)[5:],
            call.source,
            _name(call),
            call.agent,
            _result(call),
            duration(call.seconds),
            call.trace_id,
        )
        for call in calls
    )
    layout.show(_CALLS.lines((row, "") for row in rows))


def _explain(hop: Hop) -> None:
    call = hop.call
    where = f"{call.source} → {_name(call)}" + (f" on {words(call.agent, call.version)}" if call.agent else "")
    if hop.state:
        output.line(f"Still open: {where}, {hop.state} at the age of {duration(call.seconds)}", "bold yellow")
    else:
        attempts = f"after {count(call.attempts, 'attempt')}" if call.attempts else "before any attempt"
        output.line(f"Failed at: {where}, with {call.code} {attempts}", "bold red")
    spent = sorted(call.state_seconds.items(), key=lambda each: -each[1])
    output.facts(
        ("  instance", call.instance_id),
        ("  faults", ", ".join(words(fault, times(n)) for fault, n in Counter(call.faults).items())),
        ("  time", ", ".join(f"{duration(seconds)} {state.lower()}" for state, seconds in spent if seconds >= 5e-5)),
        ("  caller got", "the fallback" if call.degraded else ""),
        ("  task", call.task_id),
        ("  message id", call.msg_id if call.msg_id != call.trace_id else ""),
    )


def _deepest_open(hops: Sequence[Hop]) -> Iterator[Hop]:
    """The others only wait for these."""
    for index, hop in enumerate(hops):
        if hop.state:
            below = itertools.takewhile(lambda other: other.level > hop.level, hops[index + 1 :])  # noqa: B023
            if not any(other.state for other in below):
                yield hop


def _branches(hops: Sequence[Hop]) -> list[str]:
    """Read from the bottom, where it is known which levels have a further sibling."""
    branches, continued = [], set[int]()
    for hop in reversed(hops):
        trunk = "".join("│ " if level in continued else "  " for level in range(1, hop.level))
        branches.append(trunk + ("├ " if hop.level in continued else "└ ") if hop.level else f"{hop.call.source} → ")
        continued = {level for level in continued if level < hop.level} | {hop.level}
    return branches[::-1]


def _bar(start: float, share: float) -> str:
    first = min(int(start * _BAR_CELLS), _BAR_CELLS - 1)
    return ("·" * first + "█" * max(1, round(share * _BAR_CELLS))).ljust(_BAR_CELLS, "·")[:_BAR_CELLS]


def _name(call: CallEvent) -> str:
    if call.asked and call.capability:
        return f"{call.capability} (as {call.asked})"
    return call.capability or call.asked or "(no match)"


def _result(call: CallEvent) -> str:
    return words(call.code, times(call.attempts), "(fallback)" if call.degraded else "")
