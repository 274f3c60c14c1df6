"""`reach token`."""

import time
from typing import Annotated

from typer import Argument, BadParameter, Option

from reach_cli.app import AsJson, group
from reach_cli.options.connection import Connection, connected
from reach_cli.options.durations import parse_duration
from reach_cli.render import output

token = group("token", "Create, list, rotate and revoke tokens.")


def _own_id(text: str) -> str:
    if text.startswith("reach_"):
        from agentreach import ReachError

        raise ReachError("INVALID", "that is the token itself: give its id, which `reach token list` shows")
    return text


def _life(text: str) -> float:
    # Zero would be taken for "never".
    if not (seconds := parse_duration(text)):
        raise BadParameter("a token must live for some time")
    return seconds


Id = Annotated[str, Argument(callback=_own_id, help="As `reach token list` shows it.")]


@token.command()
@connected
def create(
    connection: Connection,
    agent: Annotated[str, Option(metavar="NAME", help="Whom the token stands for.")],
    tenant: Annotated[str, Option(metavar="NAME", help="By default, your own.")] = "",
    call: Annotated[list[str] | None, Option(metavar="PATTERN", help="What it may call. Repeatable.")] = None,
    offer: Annotated[list[str] | None, Option(metavar="PATTERN", help="What it may offer. Repeatable.")] = None,
    role: Annotated[list[str] | None, Option(metavar="viewer|approver|admin", help="Repeatable.")] = None,
    expires: Annotated[
        float | None, Option(metavar="DURATION", parser=_life, help="Such as 12h or 30d. By default, never.")
    ] = None,
    mcp: Annotated[bool, Option("--mcp", help="Print it within the settings for an MCP host.")] = False,
    as_json: AsJson = False,
) -> None:
    """Create a token, and print it this once."""
    # First, so that no token is made in vain.
    gateway = connection.gateway().rstrip("/") if mcp else ""
    created = connection.control.create_token(
        agent, tenant=tenant, call=call or (), offer=offer or (), roles=role or (), expires_seconds=expires or 0
    )
    if mcp:
        server = {"type": "http", "url": f"{gateway}/mcp", "headers": {"Authorization": f"Bearer {created.token}"}}
        output.as_json({"mcpServers": {"agent-reach": server}})
    elif as_json:
        output.as_json({"token": created.token, "id": created.id})
    else:
        output.line(created.token)
    if not as_json:
        output.note(f"Created token {created.id} for {agent}. It is not shown again.")
    if not (call or offer or role):
        output.note("It may do nothing: a token needs --call, --offer or --role.")


@token.command("list")
@connected
def list_tokens(connection: Connection, as_json: AsJson = False) -> None:
    """List the tokens, without their secrets."""
    from agentreach.wire.listings import to_dict

    tokens = connection.control.tokens()
    rows = (
        (
            each.id,
            each.principal.name,
            each.principal.tenant,
            *map(", ".join, (each.principal.call, each.principal.offer, each.principal.roles)),
            output.moment(each.created_at),
            _expiry(each.expires_at),
        )
        for each in tokens
    )
    headings = "ID", "AGENT", "TENANT", "CALL", "OFFER", "ROLES", "CREATED", "EXPIRES"
    output.listing("tokens", map(to_dict, tokens), headings, rows, as_json)


@token.command()
@connected
def rotate(
    connection: Connection,
    id: Id,
    grace: Annotated[
        float | None, Option(metavar="DURATION", parser=parse_duration, help="How long the old one holds on. [1h]")
    ] = None,
    expires: Annotated[
        float | None, Option(metavar="DURATION", parser=_life, help="By default, it lives as long again.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Give a token a new secret, and print it this once. Its instances and tasks carry on."""
    rotated = connection.control.rotate_token(id, grace_seconds=grace, expires_seconds=expires or 0)
    if as_json:
        times = {"expires_at": rotated.expires_at, "grace_until": rotated.grace_until}
        output.as_json({"token": rotated.token, "id": id, **times})
    else:
        output.line(rotated.token)
        holds = rotated.grace_until > time.time()
        old = f"works until {output.moment(rotated.grace_until)}" if holds else "no longer works"
        output.note(f"Rotated token {id}. It is not shown again. The old one {old}.")


@token.command()
@connected
def revoke(connection: Connection, id: Id, as_json: AsJson = False) -> None:
    """Revoke a token at once."""
    connection.control.revoke_token(id)
    output.result({"revoked": id}, f"Revoked token {id}.", as_json)


def _expiry(expires_at: float) -> str:
    if not expires_at:
        return "never"
    return output.moment(expires_at) if expires_at > time.time() else "expired"
