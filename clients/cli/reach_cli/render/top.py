"""The screen of `reach top`: recent traffic, and the calls in flight."""

import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.live import Live
from rich.text import Text

from agentreach import ReachError
from agentreach.v1.events_pb2 import Flow, InFlightResponse, TrafficResponse
from agentreach.v1.observer_pb2 import OpenCall
from reach_cli.render import output
from reach_cli.render.layout import Columns, Row
from reach_cli.render.phrases import count, duration, times, words

Reading = tuple[TrafficResponse, InFlightResponse]

_TRAFFIC = Columns(
    ("SOURCE", "CAPABILITY", "AGENT", "CALLS", "PER S", "FAILED", "P50", "P95", "CODES"),
    figures=("CALLS", "PER S", "FAILED", "P50", "P95"),
    spare=("CODES", "P50", "PER S", "P95", "SOURCE"),
)
_OPEN = Columns(("AGE", "STATE", "SOURCE", "CAPABILITY", "AGENT", "TRACE"), figures=("AGE",), spare=("SOURCE", "AGENT"))
# Titles, headings, gaps and the notes of what is cut.
_FRAME_LINES = 9
_OLD_SECONDS = 10
_REDRAW_SECONDS = 1.0


def screen(reading: Reading, height: int | None = None) -> Iterator[Text]:
    """Given a height, it keeps the rows that matter most: failing flows, then busy ones, and the oldest calls."""
    traffic, in_flight = reading
    flows, calls = sorted(traffic.flows, key=lambda flow: (not flow.failures, -flow.calls)), list(in_flight.calls)
    if height is not None:
        room = max(2, height - _FRAME_LINES)
        calls = calls[: max(room // 2, room - len(flows))]
        flows = flows[: room - len(calls)]
    total, failures = sum(flow.calls for flow in traffic.flows), sum(flow.failures for flow in traffic.flows)
    yield Text(f"Last {duration(round(traffic.seconds))}: {count(total, 'call')}, {failures:,} failed", "bold")
    if flows:
        yield from _TRAFFIC.lines((_flow_row(flow, traffic.seconds) for flow in flows), keep_spare=height is None)
    yield from _rest(len(traffic.flows) - len(flows))
    yield Text()
    yield Text(f"In flight: {count(in_flight.total, 'call')}", "bold")
    if calls:
        yield from _OPEN.lines(map(_open_row, calls), keep_spare=height is None)
    yield from _rest(in_flight.total - len(calls))


def follow(read: Callable[[], Reading]) -> None:
    """Redraws until Ctrl-C. It outlasts an outage, since that is when it is wanted."""
    console, reading = Console(), read()
    status = Text()
    with Live(console=console, screen=True, auto_refresh=False) as live:
        while True:
            heading = status or Text(f"{time.strftime('%X')}  `reach trace TRACE` draws a call. Ctrl-C quits.", "dim")
            lines = heading, Text(), *screen(reading, console.height)
            live.update(Text("\n", no_wrap=True, overflow="ellipsis").join(lines), refresh=True)
            time.sleep(_REDRAW_SECONDS)
            try:
                reading, status = read(), Text()
            except ReachError as error:
                if not error.retryable:
                    raise
                status = Text(output.printable(f"Out of date: {error}"), "bold red")


def _flow_row(flow: Flow, seconds: float) -> Row:
    errors = sorted((-number, code) for code, number in flow.codes.items() if code != "OK")
    cells = (
        flow.source,
        flow.capability or "(no match)",
        words(flow.agent, flow.version),
        f"{flow.calls:,}",
        f"{flow.calls / seconds:,.1f}" if flow.calls >= seconds / 10 else "<0.1",
        f"{flow.failures / flow.calls:.1%}" if flow.failures else "",
        duration(flow.p50_seconds),
        duration(flow.p95_seconds),
        ", ".join(f"{-number:,} {code}" for number, code in errors),
    )
    return cells, "red" if flow.failures else ""


def _open_row(call: OpenCall) -> Row:
    state = f"waits for {call.waiting_for}" if call.waiting_for else call.state
    cells = duration(call.age_seconds), words(state, times(call.attempts)), call.source, call.capability, call.agent
    return (*cells, call.trace_id), "yellow" if call.age_seconds >= _OLD_SECONDS else ""


def _rest(number: int) -> list[Text]:
    return [Text(f"and {number:,} more", "dim")] if number > 0 else []
