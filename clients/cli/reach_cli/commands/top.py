"""`reach top`."""

import contextlib
import signal
import sys
from typing import Annotated

from typer import Option

from reach_cli.app import AsJson, app
from reach_cli.options.connection import Connection, connected
from reach_cli.options.durations import Since, window_seconds
from reach_cli.render import output


@app.command()
@connected
def top(
    connection: Connection,
    since: Since = "1m",
    once: Annotated[bool, Option("--once", help="Print once and leave, as in a pipe or with --json.")] = False,
    as_json: AsJson = False,
) -> None:
    """Watch traffic and the calls in flight."""
    from agentreach.events import document
    from reach_cli.render import layout
    from reach_cli.render.top import Reading, follow, screen

    seconds = window_seconds(since)

    def read() -> Reading:
        return connection.events.traffic(seconds), connection.events.in_flight()

    if as_json:
        traffic, in_flight = read()
        output.as_json({"traffic": document(traffic), "in_flight": document(in_flight)})
    elif once or not sys.stdout.isatty():
        layout.show(screen(read()))
    else:
        # It has taken over the terminal, so Ctrl-C must work even if a script started it with SIGINT ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            follow(read)
