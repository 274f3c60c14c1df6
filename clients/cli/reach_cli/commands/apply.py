"""`reach apply`."""

from typing import Annotated

from typer import Option

from reach_cli.app import AsJson, app
from reach_cli.options.connection import Connection, connected
from reach_cli.render import changes, output


@app.command()
@connected
def apply(
    connection: Connection,
    file: Annotated[str, Option("--file", "-f", metavar="FILE", help="YAML or JSON; - for stdin.")],
    dry_run: changes.DryRun = False,
    prune: Annotated[bool, Option("--prune", help="Also remove the entries that the file does not name.")] = False,
    as_json: AsJson = False,
) -> None:
    """Apply a policy file, all or none of it."""
    from agentreach import ReachError
    from reach_cli import inputs, policy_file

    document = policy_file.load(file)
    if prune and not document:
        raise ReachError(
            "INVALID",
            f"{inputs.name_of(file)} is empty, so --prune would remove the whole policy; "
            "if you mean that, write `capabilities: {}` in it",
        )
    if not document:
        output.note(f"{inputs.name_of(file)} holds no policy.")
    response = connection.control.apply(document, dry_run=dry_run, prune=prune)
    changes.report(response, dry_run, as_json)
