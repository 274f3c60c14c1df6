"""Messages as the JSON that the HTTP API and the command line show."""

from typing import Any

from google.protobuf import json_format
from google.protobuf.message import Message

from agentreach.errors import ReachError
from agentreach.v1.agent_pb2 import Capability
from agentreach.v1.registry_pb2 import Instance
from agentreach.v1.tasks_pb2 import Approval, Receipt, Task
from agentreach.wire import exact_json, payloads
from agentreach.wire.replies import state_name


def to_dict(message: Message) -> dict[str, Any]:
    document = json_format.MessageToDict(
        message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
    )
    # Protobuf would show 30 seconds as 30.0, which a shell's arithmetic and a JSON Schema both refuse.
    return {key: exact_json.with_integers(value) for key, value in document.items()}


def listing_entry(instance: Instance) -> dict[str, Any]:
    entry = to_dict(instance)
    agent = entry.pop("agent")
    return {**agent, "capabilities": list(map(_with_objects, agent["capabilities"])), **entry}


def capability_document(capability: Capability) -> dict[str, Any]:
    return _with_objects(to_dict(capability))


def _with_objects(capability: dict[str, Any]) -> dict[str, Any]:
    """Its schemas and options travel as text, and are shown as the JSON that they are."""
    for field in ("input_schema", "output_schema", "options"):
        if text := capability.pop(f"{field}_json"):
            capability[field] = exact_json.loads(text, as_written=True, allow_inf_nan=True)
    return capability


def error_document(error: ReachError) -> dict[str, Any]:
    message = error.to_proto().message
    fields = {"code": error.code, "message": message, "retryable": error.retryable, "trace_id": error.trace_id}
    if error.session_id:
        fields["session_id"] = error.session_id
    if error.payload is not None:
        fields["payload"] = error.payload
    if error.candidates or error.code == "UNMATCHED":
        fields["candidates"] = [to_dict(candidate) for candidate in error.candidates]
    return fields


def task_document(task: Task, *, with_reply: bool = True) -> dict[str, Any]:
    """Also the body of a callback."""
    end, header = task.end, task.header
    reply = payloads.as_value(end.payload, end.content_type)
    failed = end.HasField("error")
    if end.streamed and not failed:
        reply = [payloads.as_value(chunk.payload, chunk.content_type) for chunk in task.chunks]
    document = {
        "task_id": task.id,
        "state": state_name(task.state),
        "note": task.note,
        "source": task.source,
        "capability": task.capability,
        "labels": list(header.labels),
        "description": header.description,
        "agent": end.agent,
        "version": end.version,
        "attempts": task.attempts,
        "trace_id": task.trace_id,
        "created_at": task.created_at,
        "expires_at": task.expires_at or None,
        "timeline": [{"state": state_name(change.state), "at": change.at} for change in task.timeline],
        "receipts": [receipt_document(receipt) for receipt in task.receipts],
        "error": error_document(ReachError.from_proto(end.error, reply)) if failed else None,
    }
    return document | {"payload": None if failed else reply} if with_reply else document


def approval_document(approval: Approval) -> dict[str, Any]:
    names = ("token", "task_id", "source", "capability", "channel", "url", "created_at", "expires_at")
    shown = len(approval.payload) == approval.payload_bytes
    return {
        **{name: getattr(approval, name) for name in (*names, "content_type", "payload_bytes", "payload_sha256")},
        "description": approval.header.description,
        **({"payload": payloads.as_value(approval.payload, approval.content_type)} if shown else {}),
        "receipt": receipt_document(approval.receipt) if approval.HasField("receipt") else None,
    }


def receipt_document(receipt: Receipt) -> dict[str, Any]:
    return {name: getattr(receipt, name) for name in ("decision", "comment", "decided_by", "decided_at", "task_id")}
