"""`reach tasks`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from reach_cli.app import AsJson, Before, Limit, listing_group
from reach_cli.options import calling
from reach_cli.options.connection import Connection, connected
from reach_cli.render import output

if TYPE_CHECKING:
    from agentreach.v1.tasks_pb2 import Task

TaskId = Annotated[str, Argument(metavar="ID", help="As `reach tasks` shows it.")]


@connected
def list_tasks(
    connection: Connection,
    state: Annotated[
        str, Option("--state", metavar="STATE", help="Such as failed, unmatched or awaiting_approval.")
    ] = "",
    limit: Limit = 100,
    before: Before = 0,
    as_json: AsJson = False,
) -> None:
    """List tasks, newest first."""
    from agentreach.v1.frame_pb2 import State
    from agentreach.wire.listings import task_document
    from agentreach.wire.replies import state_name

    states = {state_name(number).lower(): number for number in State.values()[1:]}
    if (wanted := states.get(state.lower().replace("-", "_"))) is None and state:
        raise BadParameter(f"--state must be one of {', '.join(states)}")
    found = connection.ask_ledger("ListTasks", state=wanted, limit=limit, before=before).tasks
    rows = (
        (each.id, state_name(each.state), each.source, each.capability, output.moment(each.created_at), _note(each))
        for each in found
    )
    headings = "ID", "STATE", "FROM", "CAPABILITY", "CREATED", "NOTE"
    output.listing("tasks", (task_document(each, with_reply=False) for each in found), headings, rows, as_json)


tasks = listing_group("tasks", "List, submit and follow background tasks.", list_tasks)


@tasks.command()
@connected
def show(connection: Connection, id: TaskId, as_json: AsJson = False) -> None:
    """Show a task, with its history and its reply."""
    from agentreach.wire.listings import task_document

    task = connection.ask_ledger("GetTask", id=id).task
    document = task_document(task)
    if as_json:
        return output.as_json(document)
    output.facts(
        ("Task", task.id),
        ("State", document["state"]),
        ("Note", _note(task)),
        ("From", task.source),
        ("Capability", task.capability),
        ("Labels", ", ".join(task.header.labels)),
        ("Description", task.header.description),
        ("Agent", f"{task.end.agent} {task.end.version}".strip()),
        ("Attempts", str(task.attempts)),
        ("Deadline", output.moment(task.expires_at) if task.expires_at and not task.HasField("end") else ""),
        ("Trace", task.trace_id),
        *((output.moment(change["at"]), change["state"]) for change in document["timeline"]),
        *(("Decision", output.decision(receipt)) for receipt in task.receipts),
    )
    if (reply := (document["error"] or document).get("payload")) is not None:
        output.as_json(reply)
    return None


@tasks.command()
@connected
@calling.requested
def submit(
    request: calling.CallRequest,
    connection: Connection,
    callback: Annotated[str | None, Option(metavar="URL|CAPABILITY", help="Where the result is sent.")] = None,
    as_json: AsJson = False,
) -> None:
    """Store a call as a task, and print its id."""
    task = connection.client.submit(request.capability, request.body, callback=callback, **request.options)
    output.result({"task_id": task.id}, task.id, as_json)


@tasks.command()
@connected
def wait(
    connection: Connection,
    id: TaskId,
    follow: Annotated[bool, Option("--follow", "-f", help="Print chunks and progress as they come.")] = False,
    as_json: calling.WholeReply = False,
) -> None:
    """Wait for a task to end, and print its answer."""
    task = connection.client.task(id)
    # Waiting outlasts any outage, so a wrong address would never be reported.
    task.status()
    calling.print_outcome(task, follow, as_json)


@tasks.command()
@connected
def cancel(connection: Connection, id: TaskId, as_json: AsJson = False) -> None:
    """Cancel a task that has not ended."""
    _print_state(connection.ask_ledger("CancelTask", id=id).task, as_json)


@tasks.command()
@connected
def assign(
    connection: Connection,
    id: TaskId,
    capability: Annotated[str, Argument(help="What is to serve it.")] = "",
    agent: Annotated[str, Option(metavar="NAME", help="Who is to serve it.")] = "",
    as_json: AsJson = False,
) -> None:
    """Give an unmatched task its target."""
    _print_state(connection.ask_ledger("AssignTask", id=id, capability=capability, agent=agent).task, as_json)


@tasks.command()
@connected
def replay(
    connection: Connection,
    id: TaskId,
    force: Annotated[bool, Option("--force", help="Even a write that ran, or may have.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run a failed task again."""
    _print_state(connection.ask_ledger("ReplayTask", id=id, force=force).task, as_json)


def _note(task: "Task") -> str:
    error = task.end.error
    return f"{error.code}: {error.message}" if error.code else task.note


def _print_state(task: "Task", as_json: bool) -> None:
    from agentreach.wire.listings import task_document

    document, note = task_document(task), _note(task)
    output.result(document, f"Task {task.id} is {document['state']}" + (f" ({note})." if note else "."), as_json)
