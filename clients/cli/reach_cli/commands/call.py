"""`reach call`."""

import sys
from typing import Annotated

from typer import Option

from reach_cli.app import app
from reach_cli.options import calling
from reach_cli.options.connection import Connection, connected
from reach_cli.render import output


@app.command()
@connected
@calling.requested
def call(
    request: calling.CallRequest,
    connection: Connection,
    stream: Annotated[bool, Option("--stream", help="Print each chunk as it comes, one a line.")] = False,
    wait: Annotated[bool, Option("--wait", help="If a person must decide first, wait for that.")] = False,
    as_json: calling.WholeReply = False,
) -> None:
    """Call a capability and print the answer."""
    from agentreach import ApprovalPending, ReachError

    if stream or sys.stderr.isatty():
        request.options["on_progress"] = calling.print_progress
    try:
        with calling.printing_refusals(stream, as_json):
            if stream:
                chunks = connection.client.stream(request.capability, request.body, **request.options)
                calling.print_chunks(chunks, as_json)
                reply = chunks.reply
            else:
                reply = connection.client.call(request.capability, request.body, **request.options)
    except ApprovalPending as pending:
        task = pending.task
        if not wait:
            output.result({"task_id": task.id}, task.id, as_json)
            advice = f"an approver finds it with `reach approvals`, and `reach tasks wait {task.id}` gives the answer"
            raise ReachError(pending.code, f"a person must decide first: {advice}") from None
        output.note(f"Task {task.id} awaits a person's decision. Ctrl-C leaves it waiting.")
        calling.print_outcome(task, stream, as_json)
    else:
        assert reply is not None
        calling.print_reply(reply, stream, as_json)
