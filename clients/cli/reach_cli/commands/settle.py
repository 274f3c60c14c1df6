"""`reach settle`."""

from typing import Annotated, Literal

from typer import Option

from reach_cli.app import AsJson, app
from reach_cli.options.connection import Connection, connected
from reach_cli.render import output


@app.command()
@connected
def settle(
    connection: Connection,
    keep: Annotated[
        Literal["running", "stored"],
        Option(
            help="running: write the tokens and policy that the services hold back to etcd. "
            "stored: accept etcd's older ones, even tokens that were revoked since."
        ),
    ],
    as_json: AsJson = False,
) -> None:
    """Choose which tokens and policy to keep after etcd came back empty or older."""
    connection.control.settle(keep_running=keep == "running")
    output.result({"kept": keep}, f"Settled: the {keep} tokens and policy are in force.", as_json)
