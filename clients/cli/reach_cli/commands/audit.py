"""`reach audit`."""

from typing import Annotated

from typer import Option

from reach_cli.app import AsJson, Before, Limit, app
from reach_cli.options.connection import Connection, connected
from reach_cli.render import output


@app.command()
@connected
def audit(
    connection: Connection,
    tenant: Annotated[str, Option(metavar="NAME", help="By default, your own.")] = "",
    limit: Limit = 100,
    before: Before = 0,
    as_json: AsJson = False,
) -> None:
    """List who changed tokens, policy, rollouts, approvals, tasks and keys, newest first."""
    from agentreach import ReachError
    from agentreach.v1.audit_pb2 import AuditQuery
    from agentreach.wire.listings import to_dict

    query, failure = AuditQuery(tenant=tenant, limit=limit, before=before), None
    records = connection.control.audit(tenant=tenant, limit=limit, before=before)
    try:
        records += connection.ask_ledger("ListTaskAudit", query=query).records
    except ReachError as error:
        if "none is deployed" not in error.message:
            failure = ReachError(error.code, f"the records of approvals, tasks and keys are missing: {error.message}")
    records = sorted(records, key=lambda each: -each.at)[:limit]
    rows = (
        (output.moment(each.at), each.actor, each.token_id, each.action, each.subject, each.detail) for each in records
    )
    headings = "WHEN", "WHO", "TOKEN", "ACTION", "SUBJECT", "DETAIL"
    output.listing("records", map(to_dict, records), headings, rows, as_json)
    if failure is not None:
        raise failure
