"""`reach inventory`."""

import sys
from typing import Annotated, Literal

from typer import Option

from reach_cli.app import AsJson, app
from reach_cli.options.connection import Connection, connected
from reach_cli.options.durations import Since, window_seconds
from reach_cli.render import output

_SPARE = ("TRIGGER", "IMPACT", "KIND", "PROTOCOL")


@app.command()
@connected
def inventory(
    connection: Connection,
    since: Since = "24h",
    format: Annotated[Literal["table", "markdown", "csv"], Option(help="CSV opens in Excel.")] = "table",
    as_json: AsJson = False,
) -> None:
    """List who calls what, and what a failure would cost."""
    import dataclasses

    from reach_cli.render import layout, sheets
    from reach_cli.survey import model
    from reach_cli.survey.inventory import InventoryRow, rows

    survey = model.take(connection, window_seconds(since))
    found = [dataclasses.asdict(row) for row in rows(survey)]
    names = [field.name for field in dataclasses.fields(InventoryRow)]
    cells = [["" if value is None else " ".join(str(value).split()) for value in row.values()] for row in found]
    if as_json:
        output.as_json({"rows": found, "seconds": survey.seconds, "unobserved": survey.unobserved or None})
    elif format == "csv":
        sys.stdout.buffer.write(sheets.as_csv([name.title() for name in names], cells))
    elif format == "markdown":
        output.lines(sheets.as_markdown([name.title() for name in names], cells))
    elif found:
        columns = layout.Columns([name.upper() for name in names], ("CALLS", "FAILURES"), _SPARE)
        layout.show(columns.lines((row, "") for row in cells))
    else:
        output.note("No agent is registered, and policy lists no capability.")
    if survey.unobserved:
        output.note(f"Left out sources, calls and failures, which need the observer: {survey.unobserved}")
