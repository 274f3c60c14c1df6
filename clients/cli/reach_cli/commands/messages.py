"""`reach messages`, and the secret that signs them."""

from typing import Annotated

from typer import Argument, Option

from reach_cli.app import AsJson, app, listing_group
from reach_cli.options.connection import Connection, connected
from reach_cli.render import output


@connected
def list_messages(connection: Connection, as_json: AsJson = False) -> None:
    """List the callbacks and chat messages that have not been acknowledged."""
    from agentreach.wire.listings import to_dict

    found = connection.ask_ledger("ListMessages").messages
    rows = (
        (
            each.id,
            each.destination,
            each.task_id,
            "given up" if each.failed else "trying",
            str(each.attempts),
            each.last_error,
        )
        for each in found
    )
    headings = "ID", "TO", "TASK", "STATE", "ATTEMPTS", "LAST ERROR"
    output.listing("messages", map(to_dict, found), headings, rows, as_json)


messages = listing_group("messages", "List and resend undelivered callbacks and chat messages.", list_messages)


@messages.command()
@connected
def resend(
    connection: Connection,
    id: Annotated[str, Argument(metavar="ID", help="As `reach messages` shows it.")],
    as_json: AsJson = False,
) -> None:
    """Try a message again, starting now."""
    connection.ask_ledger("ResendMessage", id=id)
    output.result({"resending": id}, f"Sending {id} again.", as_json)


@app.command()
@connected
def signing_secret(
    connection: Connection,
    channel: Annotated[str, Option(metavar="NAME", help="That of a webhook channel without a secret_ref.")] = "",
    as_json: AsJson = False,
) -> None:
    """Print the secret that signs your callbacks."""
    secret = connection.ask_ledger("GetSigningSecret", channel=channel).secret
    output.result({"secret": secret}, secret, as_json)
