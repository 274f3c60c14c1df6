"""Rows fit a terminal with their names whole, and text stays text."""

import sys

from agentreach.v1.events_pb2 import InFlightResponse, TrafficResponse
from agentreach.v1.observer_pb2 import OpenCall
from reach_cli.render import layout, top
from tests.cli.surveys import flow

COLUMNS = layout.Columns(("NAME", "N", "NOTE"), figures=("N",), spare=("NOTE",))
ROWS = [(("库存", "5", "[red]\x1b[2J"), ""), (("stock", "120", ""), "")]


def test_chinese_lines_up_and_escapes_are_shown():
    assert [line.plain for line in COLUMNS.lines(ROWS)] == [
        "NAME     N  NOTE",
        "库存     5  [red]\\u001b[2J",
        "stock  120  -",
    ]


def test_in_a_narrow_terminal_spare_cells_move_below_their_row(monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("TERM", "xterm")
    lines = [line.plain for line in COLUMNS.lines(ROWS)]
    assert lines == ["NAME     N", "库存     5", "  note: [red]\\u001b[2J", "stock  120"]


def test_a_full_screen_keeps_the_failing_flow_and_the_oldest_call():
    flows = [*(flow(f"busy-{n}", calls=900) for n in range(50)), flow("broken", calls=2, failures=2)]
    calls = [OpenCall(capability=f"open-{n}", age_seconds=100 - n) for n in range(50)]
    reading = TrafficResponse(flows=flows, seconds=60), InFlightResponse(calls=calls, total=500)
    shown = "\n".join(line.plain for line in top.screen(reading, height=24))
    assert shown.count("\n") < 22 and "broken" in shown and "open-0" in shown and "and 493 more" in shown
