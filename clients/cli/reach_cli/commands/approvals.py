"""`reach approvals`."""

import secrets
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from reach_cli.app import AsJson, Before, Limit, listing_group
from reach_cli.options.connection import Connection, connected
from reach_cli.render import output

if TYPE_CHECKING:
    from agentreach.v1.tasks_pb2 import Approval

_LONGEST_LISTING = 1000

ApprovalId = Annotated[str, Argument(metavar="ID", help="As `reach approvals` shows it, its link, or its task's id.")]


@connected
def list_approvals(
    connection: Connection,
    closed: Annotated[bool, Option("--closed", help="Those that were decided, expired or withdrawn.")] = False,
    limit: Limit = 100,
    before: Before = 0,
    as_json: AsJson = False,
) -> None:
    """List the requests that await a decision, newest first."""
    from agentreach.wire.listings import approval_document

    found = connection.ask_ledger("ListApprovals", closed=closed, limit=limit, before=before).approvals
    rows = ((each.token, each.source, each.capability, each.task_id, _standing(each)[1]) for each in found)
    headings = "ID", "FROM", "CAPABILITY", "TASK", "DECISION" if closed else "EXPIRES"
    output.listing("approvals", map(approval_document, found), headings, rows, as_json)


approvals = listing_group("approvals", "List and decide the requests that need a person.", list_approvals)


@approvals.command()
@connected
def show(connection: Connection, id: ApprovalId, as_json: AsJson = False) -> None:
    """Show a request, with its payload as it will be delivered."""
    from agentreach.wire.listings import approval_document

    approval = connection.ask_ledger("GetApproval", token=_token(connection, id)).approval
    if as_json:
        output.as_json(approval_document(approval))
    else:
        kept = len(approval.payload) == approval.payload_bytes
        output.facts(
            ("From", approval.source),
            ("Capability", approval.capability),
            ("Description", approval.header.description),
            ("Asked", output.moment(approval.created_at)),
            _standing(approval),
            ("Task", approval.task_id),
            ("Link", approval.url),
            (
                "Payload",
                f"{approval.payload_bytes} bytes of {approval.content_type}{'' if kept else ', no longer kept'}",
            ),
        )
        text = approval.payload.decode(errors="backslashreplace")
        output.lines("".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text))


def _decider(decision: str) -> Callable[..., None]:
    @connected
    def decide(
        connection: Connection,
        id: ApprovalId,
        comment: Annotated[str, Option(metavar="TEXT", help="Why; it is kept, and the caller sees it.")] = "",
        as_json: AsJson = False,
    ) -> None:
        from agentreach import ReachError
        from agentreach.wire.listings import receipt_document

        try:
            receipt = connection.ask_ledger(
                "Decide",
                token=_token(connection, id),
                decision=decision,
                comment=comment,
                request_id=secrets.token_hex(8),
            ).receipt
        except ReachError as error:
            if error.code != "FORBIDDEN":
                raise
            hint = "`reach token create --agent NAME --role approver` makes an approver's token, for REACH_TOKEN"
            raise ReachError(error.code, f"{error.message}; {hint}") from None
        output.result(receipt_document(receipt), f"Task {receipt.task_id}: {output.decision(receipt)}", as_json)

    return decide


approvals.command("approve", help="Let a request go ahead.")(_decider("approve"))
approvals.command("reject", help="Turn a request down.")(_decider("reject"))


def _token(connection: Connection, id: str) -> str:
    waiting = connection.ask_ledger("ListApprovals", limit=_LONGEST_LISTING).approvals
    return next((each.token for each in waiting if each.task_id == id), id.rpartition("/")[2])


def _standing(approval: "Approval") -> tuple[str, str]:
    if approval.HasField("receipt"):
        return "Decision", output.decision(approval.receipt)
    return "Expires", output.moment(approval.expires_at)
