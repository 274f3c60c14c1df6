"""`reach policy`."""

from typing import Annotated

from typer import Argument, Option

from reach_cli.app import AsJson, group
from reach_cli.options.connection import Connection, connected
from reach_cli.render import changes, output

policy = group("policy", "Show the policy and its history, and take changes back.")

_MAX_REVISION = 2**63


@policy.command()
@connected
def show(
    connection: Connection,
    revision: Annotated[int | None, Option(metavar="N", min=1, max=_MAX_REVISION, help="An earlier revision.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print the live policy, in a form that `reach apply` reads."""
    revision, document = connection.control.policy(revision or 0)
    if as_json:
        output.as_json(document)
    else:
        output.lines(f"# revision {revision}\n{output.as_yaml(document)}")


@policy.command()
@connected
def delete(
    connection: Connection,
    entries: Annotated[list[str], Argument(metavar="ENTRY...", help="Such as capabilities.refund, refund or strict.")],
    dry_run: changes.DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Remove entries, all or none."""
    changes.report(connection.control.delete_policy(entries, dry_run=dry_run), dry_run, as_json)


@policy.command()
@connected
def history(connection: Connection, as_json: AsJson = False) -> None:
    """List the revisions that are kept, newest first."""
    from agentreach.wire.listings import to_dict

    revisions = connection.control.policy_history()
    # Protobuf's JSON would quote the number.
    documents = (to_dict(each) | {"revision": each.revision} for each in revisions)
    rows = ((str(each.revision), output.moment(each.applied_at), each.author, each.summary) for each in revisions)
    headings = "REVISION", "APPLIED", "BY", "CHANGES"
    output.listing("revisions", documents, headings, rows, as_json, "No policy has been applied.")


@policy.command()
@connected
def undo(
    connection: Connection,
    revision: Annotated[
        int | None,
        Option("--to", "--revision", metavar="N", min=1, max=_MAX_REVISION, help="Go back to this revision."),
    ] = None,
    dry_run: changes.DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Take back the last change; again, the one before it."""
    changes.report(connection.control.undo_policy(revision or 0, dry_run=dry_run), dry_run, as_json)


@policy.command()
def schema() -> None:
    """Print the JSON Schema of policy files, for editors."""
    from reach_cli.policy_file.shapes import file_schema

    output.as_json(file_schema())
