"""Capabilities as MCP tools."""

import hashlib
import re
from typing import Any

from mcp_types import Tool, ToolAnnotations

from agentreach.v1.agent_pb2 import Capability
from agentreach.wire import exact_json
from reach_common.wire import capability_json

ASK = Tool(
    name="reach_ask",
    description=(
        "Hands a task, described in plain words, to the agent that fits it best. Use it when no other tool fits, "
        "to answer an agent's question, or to collect the result of a call that waited for approval."
    ),
    input_schema={
        "type": "object",
        "properties": {
            "task": {"type": "string", "description": "What is needed, in plain words."},
            "payload": {"description": 'The data that the agent needs. By default {"text": task}.'},
            "capability": {"type": "string", "description": "Skips the matching, if a result named the capability."},
            "session_id": {"type": "string", "description": "Continues a conversation."},
            "task_id": {"type": "string", "description": "Alone: collects the result of this earlier call."},
        },
        "additionalProperties": False,
    },
)

_FOREIGN = re.compile(r"[^A-Za-z0-9_.-]")
RENAMED = re.compile(r".*--[0-9a-f]{8}")


def name_of(capability: str) -> str:
    """Hosts refuse a whole listing for one name outside MCP's alphabet, so such an id gets another."""
    if capability != ASK.name and not _FOREIGN.search(capability):
        return capability
    return f"{_FOREIGN.sub('_', capability):.50}--{hashlib.sha256(capability.encode()).hexdigest()[:8]}"


def tool_of(capability: Capability) -> Tool:
    """Its numbers are marked, since MCP's library would round them."""
    schema = exact_json.with_marks(schema_of(capability))
    if is_wrapped(schema):
        shared: dict[str, Any] = {key: schema.pop(key) for key in ("$schema", "$defs") if key in schema}
        schema = {"properties": {"payload": schema}, "required": ["payload"], **shared}
    examples = "".join(f"\nExample: {example}" for example in capability.examples)
    return Tool(
        name=name_of(capability.id),
        title=capability.id,
        description=(capability.description or capability.id) + examples,
        input_schema=schema | {"type": "object"},
        annotations=ToolAnnotations(idempotent_hint=capability.idempotent),
    )


def is_wrapped(schema: dict[str, Any]) -> bool:
    """A tool's arguments are an object, so any other payload goes in the argument `payload`."""
    return bool(schema.get("type", "object") != "object")


def schema_of(capability: Capability) -> dict[str, Any]:
    return dict(capability_json.as_value(capability.input_schema_json or "{}"))
