"""`reach keys`."""

from typing import Annotated

from typer import Argument, BadParameter, Option

from reach_cli.app import AsJson, listing_group
from reach_cli.options import calling
from reach_cli.options.connection import Connection, connected
from reach_cli.render import output


@connected
def list_keys(connection: Connection, as_json: AsJson = False) -> None:
    """List the idempotency keys of writes that may or may not have run."""
    from agentreach.wire.listings import to_dict

    found = connection.ask_ledger("ListKeys").keys
    rows = ((each.id, each.key, each.source, each.capability, output.moment(each.claimed_at)) for each in found)
    output.listing("keys", map(to_dict, found), ("ID", "KEY", "FROM", "CAPABILITY", "CLAIMED"), rows, as_json)


keys = listing_group("keys", "List and settle writes whose outcome is unknown.", list_keys)


@keys.command()
@connected
def settle(
    connection: Connection,
    id: Annotated[str, Argument(metavar="ID", help="As `reach keys` shows it.")],
    reply: Annotated[str | None, Argument(metavar="[JSON]", help="With --ran: the answer, or @FILE, or -.")] = None,
    ran: Annotated[bool, Option("--ran", help="It ran: a repeat gets JSON, by default null.")] = False,
    not_run: Annotated[bool, Option("--not-run", help="It did not: a repeat runs it.")] = False,
    as_json: AsJson = False,
) -> None:
    """Record what became of a write, once you have looked in the agent's own records."""
    if ran == not_run or (not_run and reply is not None):
        raise BadParameter("give either --ran [JSON] or --not-run")
    connection.ask_ledger("SettleKey", id=id, ran=ran, reply=calling.json_argument(reply or "null"))
    effect = "gets the answer" if ran else "runs the write"
    output.result({"settled": id, "ran": ran}, f"Settled: a repeat with this key {effect}.", as_json)
