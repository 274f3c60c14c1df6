"""A ledger's task as A2A shows it. No I/O."""

from typing import Any

from a2a import types
from a2a.types import TaskState

from agentreach import ReachError
from agentreach.v1 import frame_pb2 as frames
from agentreach.v1.tasks_pb2 import Event, Task
from agentreach.wire.listings import error_document
from agentreach.wire.replies import state_name
from reach_common.wire import a2a_parts

_OPEN_STATES = {
    frames.STATE_PENDING: TaskState.TASK_STATE_SUBMITTED,
    frames.STATE_UNMATCHED: TaskState.TASK_STATE_SUBMITTED,
    # A2A's state for a task that waits for someone's authorisation, given outside the conversation.
    frames.STATE_AWAITING_APPROVAL: TaskState.TASK_STATE_AUTH_REQUIRED,
    frames.STATE_COMPLETED: TaskState.TASK_STATE_COMPLETED,
}
_FINAL_STATES = {
    "INPUT_REQUIRED": TaskState.TASK_STATE_INPUT_REQUIRED,
    "CANCELLED": TaskState.TASK_STATE_CANCELED,
    **dict.fromkeys(("REJECTED", "DENIED", "INVALID", "FORBIDDEN"), TaskState.TASK_STATE_REJECTED),
}


def asks(turn: Task) -> bool:
    return turn.end.error.code == "INPUT_REQUIRED"


def task_of(task_id: str, turn: Task) -> types.Task:
    task = types.Task(id=task_id, context_id=turn.session_id or task_id, status=status_of(task_id, turn))
    if turn.chunks:
        task.artifacts.append(_artifact(turn, *turn.chunks))
    elif has_plain_reply(turn):
        task.artifacts.append(_artifact(turn, turn.end))
    task.metadata.update({"reach": _facts(turn)})
    return task


def has_plain_reply(turn: Task) -> bool:
    return turn.state == frames.STATE_COMPLETED and not turn.end.streamed


def status_of(task_id: str, turn: Task) -> types.TaskStatus:
    end, state = turn.end, _OPEN_STATES.get(turn.state, TaskState.TASK_STATE_WORKING)
    text = f"Waits for {turn.note}" if turn.state == frames.STATE_AWAITING_APPROVAL else turn.note
    if end.HasField("error"):
        state = _FINAL_STATES.get(end.error.code, TaskState.TASK_STATE_FAILED)
        text = end.error.message if asks(turn) else f"{end.error.code}: {end.error.message}"
    elif end.HasField("degraded"):
        text = f"Degraded ({end.degraded.reason}): {end.degraded.message}"
    status = _status(task_id, turn, state, text, f"state-{len(turn.timeline)}")
    if end.HasField("error") and end.payload not in (b"", b"null"):
        status.message.parts.extend(_parts(end))
    if turn.timeline:
        status.timestamp.FromMilliseconds(int(turn.timeline[-1].at * 1000))
    return status


def status_update(task_id: str, turn: Task) -> types.TaskStatusUpdateEvent:
    update = types.TaskStatusUpdateEvent(task_id=task_id, context_id=turn.session_id, status=status_of(task_id, turn))
    update.metadata.update({"reach": _facts(turn)})
    return update


def event_update(task_id: str, turn: Task, event: Event) -> types.TaskStatusUpdateEvent:
    """For a restart, or a report of progress."""
    update, text = types.TaskStatusUpdateEvent(task_id=task_id, context_id=turn.session_id), event.progress.message
    if event.HasField("restart"):
        text = f"The task began again, and its reply so far is void: {event.restart.reason}"
        update.metadata.update({"reach": {"restart": True}})
    elif event.progress.HasField("fraction"):
        update.metadata.update({"reach": {"fraction": event.progress.fraction}})
    update.status.CopyFrom(_status(task_id, turn, TaskState.TASK_STATE_WORKING, text, f"event-{event.id}"))
    return update


def artifact_update(
    task_id: str, turn: Task, content: frames.Data | frames.End, *, append: bool = False
) -> types.TaskArtifactUpdateEvent:
    return types.TaskArtifactUpdateEvent(
        task_id=task_id,
        context_id=turn.session_id,
        artifact=_artifact(turn, content),
        append=append,
        last_chunk=isinstance(content, frames.End),
    )


def _facts(turn: Task) -> dict[str, Any]:
    facts: dict[str, Any] = {"task_id": turn.id, "state": state_name(turn.state), "trace_id": turn.trace_id}
    if turn.end.HasField("error"):
        facts["error"] = error_document(ReachError.from_proto(turn.end.error))
    if turn.end.HasField("degraded"):
        facts["degraded"] = True
    return facts


def _status(task_id: str, turn: Task, state: TaskState, text: str, occasion: str) -> types.TaskStatus:
    message = types.Message(
        message_id=f"{turn.id}-{occasion}",
        task_id=task_id,
        context_id=turn.session_id,
        role=types.Role.ROLE_AGENT,
        parts=[types.Part(text=text)],
    )
    return types.TaskStatus(state=state, message=message if text else None)


def _artifact(turn: Task, *contents: frames.Data | frames.End) -> types.Artifact:
    return types.Artifact(artifact_id=turn.id, name="reply", parts=[part for each in contents for part in _parts(each)])


def _parts(content: frames.Data | frames.End) -> list[types.Part]:
    """The agent has run, so a reply that no data part can hold is handed over as it is."""
    try:
        return a2a_parts.to_parts(content.payload, content.content_type)
    except a2a_parts.InexactNumber:
        return [types.Part(text=content.payload.decode(), media_type="application/json")]
    except ReachError:
        return [types.Part(raw=content.payload, media_type=content.content_type)]
