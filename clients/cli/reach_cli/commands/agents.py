"""`reach agents`."""

import enum
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from reach_cli.app import AsJson, listing_group
from reach_cli.options.connection import Connection, connected
from reach_cli.render import changes, output


class Protocol(enum.StrEnum):
    A2A = "a2a"
    MCP = "mcp"


@connected
def list_agents(connection: Connection, as_json: AsJson = False) -> None:
    """List the registered instances."""
    from agentreach.wire.listings import listing_entry

    instances = connection.control.instances()
    rows = (
        (
            each.agent.name,
            each.agent.version,
            each.instance_id,
            "draining" if each.draining else "serving",
            each.agent.endpoint,
            ", ".join(capability.id for capability in each.agent.capabilities),
        )
        for each in instances
    )
    headings = "AGENT", "VERSION", "INSTANCE", "STATE", "ENDPOINT", "CAPABILITIES"
    output.listing("agents", map(listing_entry, instances), headings, rows, as_json, "No agent is registered.")


commands = listing_group("agents", "List the instances, or add a service as an agent.", list_agents)


@commands.command()
@connected
def add(
    connection: Connection,
    url: Annotated[str, Argument(metavar="URL", help="An A2A agent or its card, an MCP endpoint, or any service.")],
    name: Annotated[str | None, Option("--name", metavar="NAME", help="By default, what it calls itself.")] = None,
    protocol: Annotated[Protocol | None, Option(help="By default, whichever answers.")] = None,
    capability: Annotated[
        str | None, Option(metavar="ID", help="For a service that cannot say what it offers, such as plain HTTP.")
    ] = None,
    option: Annotated[
        list[str] | None,
        Option(metavar="KEY=TEXT", help="For that capability's adapter, as in method=GET. Repeatable."),
    ] = None,
    idempotent: Annotated[bool, Option("--idempotent", help="That capability is safe to run twice.")] = False,
    prefix: Annotated[str, Option(metavar="TEXT", help="Goes before each capability's id.")] = "",
    bearer_ref: Annotated[str | None, Option(metavar="NAME", help="The secret that is its bearer token.")] = None,
    secrets: Annotated[Path, Option(metavar="DIR", help="Where this command finds that secret.")] = Path(
        "~/.reach/secrets/default"
    ),
    dry_run: Annotated[bool, Option("--dry-run", help="Print the policy without applying it.")] = False,
    as_json: AsJson = False,
) -> None:
    """Make capabilities of an A2A agent's skills, an MCP server's tools, or an HTTP service."""
    import asyncio
    import logging

    from reach_cli import discovery

    if capability:
        offer = {"id": prefix + capability, "idempotent": idempotent, "options": dict(map(_pair, option or ()))}
        system = discovery.declared_system(url, protocol and protocol.value, name, bearer_ref, offer)
    elif option or idempotent:
        raise BadParameter("--option and --idempotent describe a --capability")
    else:
        logging.disable(logging.ERROR)  # The SDKs log what our own error says better.
        protocols = [each.value for each in ([protocol] if protocol else Protocol)]
        system = asyncio.run(discovery.system_at(url, protocols, name, prefix, bearer_ref, secrets.expanduser()))
    document = {"systems": [system]}
    if not dry_run:
        if name is None and not capability:
            discovery.check_name_is_free(system, connection.control)
        changes.report(connection.control.apply(document), dry_run, as_json)
    elif as_json:
        output.as_json(document)
    else:
        output.lines(output.as_yaml(document))


def _pair(option: str) -> tuple[str, str]:
    key, equals, text = option.partition("=")
    if not equals:
        raise BadParameter(f"an --option is KEY=TEXT, not {option!r}")
    return key, text
