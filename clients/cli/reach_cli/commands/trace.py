"""`reach trace`."""

import time
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from reach_cli.app import AsJson, app
from reach_cli.options.connection import Connection, connected
from reach_cli.options.durations import Since, window_seconds
from reach_cli.render import output

if TYPE_CHECKING:
    from agentreach.v1.events_pb2 import TraceResponse

# Routers report about twice a second.
_REPORT_SECONDS = 1.0


@app.command()
@connected
def trace(
    connection: Connection,
    id: Annotated[str | None, Argument(metavar="[ID]", help="A trace id, message id or task id.")] = None,
    source: Annotated[str, Option(metavar="NAME", help="Only calls from this caller.")] = "",
    capability: Annotated[str, Option(metavar="ID", help="Only calls to this capability.")] = "",
    agent: Annotated[str, Option(metavar="NAME", help="Only calls that this agent served.")] = "",
    code: Annotated[str, Option("--code", metavar="CODE", help="Calls that ended so, such as TIMEOUT or OK.")] = "",
    slow: Annotated[
        float | None, Option(metavar="SECONDS", min=0, help="Calls that took this long, failed or not.")
    ] = None,
    every: Annotated[bool, Option("--all", help="Also calls that did not fail.")] = False,
    since: Since = "1h",
    limit: Annotated[int, Option(metavar="N", min=1, max=500, help="List at most this many.")] = 20,
    as_json: AsJson = False,
) -> None:
    """Draw a trace, or list recent failed or slow calls.

    With an ID it draws the chain of hops, and marks the one at which a failure began.
    """
    from agentreach.events import document
    from reach_cli.render import traces

    seconds = window_seconds(since)
    if id is not None:
        if source or capability or agent or code or every or slow is not None:
            raise BadParameter("give either an ID or filters")
        found = _settled(connection, id.strip())
        return output.as_json(document(found)) if as_json else traces.draw(found)

    failed = not (every or code or slow is not None)
    filters = {"source": source, "capability": capability, "agent": agent, "code": code.upper()}
    calls = connection.events.search(**filters, failed=failed, min_seconds=slow or 0, seconds=seconds, limit=limit)
    if as_json:
        output.as_json({"calls": [document(call) for call in calls]})
    elif calls:
        traces.list_calls(calls)
        output.note("`reach trace TRACE` draws one of these.")
    elif failed:
        output.note(f"No such call failed in the last {since}. --all lists the others, and --since looks further back.")
    else:
        output.note(f"No such call in the last {since}. --since looks further back.")
    return None


def _settled(connection: Connection, id: str) -> "TraceResponse":
    """The hops of a call that has just ended may still be on their way."""
    from agentreach import ReachError

    try:
        found = connection.events.trace(id)
    except ReachError as error:
        if error.code != "NOT_FOUND":
            raise
    else:
        ended = max(hop.call.started_at + hop.call.seconds for hop in found.hops)
        if time.time() - ended > _REPORT_SECONDS:
            return found
    time.sleep(_REPORT_SECONDS)
    return connection.events.trace(id)
