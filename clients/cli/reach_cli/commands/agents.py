"""`reach agents`."""

import enum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from reach_cli.app import AsJson, listing_group
from reach_cli.options.connection import Connection, connected
from reach_cli.render import changes, output


class Protocol(enum.StrEnum):
    A2A = "a2a"
    MCP = "mcp"
    OPENAI = "openai"
    OPENAPI = "openapi"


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
    url: Annotated[
        str,
        Argument(
            metavar="URL|FILE", help="An OpenAPI document, an A2A agent or its card, an MCP endpoint, or any service."
        ),
    ],
    name: Annotated[str | None, Option("--name", metavar="NAME", help="By default, what it calls itself.")] = None,
    protocol: Annotated[Protocol | None, Option(help="By default, whichever answers.")] = None,
    endpoint: Annotated[
        str | None, Option(metavar="URL", help="OpenAPI: where the service is. By default, the document's server.")
    ] = None,
    only: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="OpenAPI: the operations to import, by id, tag or path. Repeatable."),
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="For a chat endpoint. By default, each model that it lists.")
    ] = None,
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
    api_key_ref: Annotated[
        str | None, Option(metavar="NAME", help="OpenAPI: the secret for the header that the document names.")
    ] = None,
    secrets: Annotated[Path, Option(metavar="DIR", help="Where this command finds the bearer token.")] = Path(
        "~/.reach/secrets/default"
    ),
    dry_run: Annotated[bool, Option("--dry-run", help="Print the policy without applying it.")] = False,
    as_json: AsJson = False,
) -> None:
    """Make capabilities of an OpenAPI document's operations, an MCP server's tools, or what another service offers."""
    import asyncio
    import logging

    from reach_cli import discovery
    from reach_cli.openapi import command
    from reach_cli.options.tenant import Tenant

    secrets = secrets.expanduser()
    is_document = bool(protocol is Protocol.OPENAPI or endpoint or only or api_key_ref or command.names_a_file(url))
    if is_document and not (capability or model or option or idempotent) and protocol in (None, Protocol.OPENAPI):
        protocol = Protocol.OPENAPI
    elif endpoint or only or api_key_ref or protocol is Protocol.OPENAPI:
        raise BadParameter(
            "--endpoint, --only and --api-key-ref go with an OpenAPI document, and --capability does not"
        )
    if protocol is Protocol.OPENAI or model:
        from reach_cli.commands import chat_endpoints

        if option or protocol not in (None, Protocol.OPENAI):
            raise BadParameter("--model goes with --protocol openai, which takes no --option")
        offer: dict[str, Any] = {"capability": capability, "prefix": prefix, "idempotent": idempotent}
        system = asyncio.run(
            chat_endpoints.system_at(url, model=model, name=name, bearer_ref=bearer_ref, secrets=secrets, **offer)
        )
    elif capability:
        offer = {"id": prefix + capability, "idempotent": idempotent, "options": _options(option or [])}
        system = discovery.declared_system(url, protocol and protocol.value, name, bearer_ref, offer)
    elif option or idempotent:
        raise BadParameter("--option and --idempotent describe a --capability")
    else:
        problems = []
        if protocol in (None, Protocol.OPENAPI):
            choices = command.Choices(name, endpoint, prefix, only or (), bearer_ref, api_key_ref)
            try:
                return command.run(connection, url, choices, secrets, dry_run=dry_run, as_json=as_json)
            except command.NoDocument as error:
                if protocol:
                    raise
                problems.append(f"as openapi, it {error.problem}")
        logging.disable(logging.ERROR)  # The SDKs log what our own error says better.
        protocols = [each.value for each in ([protocol] if protocol else (Protocol.A2A, Protocol.MCP))]
        system = asyncio.run(discovery.system_at(url, protocols, name, prefix, bearer_ref, secrets, problems))
    if dry_run:
        return output.policy({"systems": [system]}, as_json)
    if name is None and not capability:
        Tenant.of(connection.control).check_name_is_free(system)
    return changes.report(connection.control.apply({"systems": [system]}), dry_run, as_json)


def _options(given: list[str]) -> dict[str, Any]:
    """`query.limit={limit}` is a key of `query`."""
    options: dict[str, Any] = {}
    for option in given:
        key, equals, text = option.partition("=")
        if not equals:
            raise BadParameter(f"an --option is KEY=TEXT, not {option!r}")
        outer, dot, inner = key.partition(".")
        earlier = options.get(outer)
        options[outer] = (earlier if isinstance(earlier, dict) else {}) | {inner: text} if dot else text
    return options
