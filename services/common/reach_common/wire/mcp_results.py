"""An MCP tool's result as a payload, and back. The adapter and the gateway share it, so a result survives both."""

import base64
import contextlib
from typing import Any

from mcp_types import CallToolResult
from pydantic import ValidationError
from pydantic_core import from_json, to_json

from agentreach.wire import exact_json, payloads

CONTENT = "application/vnd.agent-reach.mcp-result+json"
"""A result that is more than text or data, such as an image, as MCP writes it."""
INPUT = "_mcp"
"""The key under which a question holds a tool's input requests, and a payload the responses to them."""


def to_payload(result: CallToolResult) -> tuple[bytes, str]:
    texts = [block.text for block in result.content if block.type == "text"]
    if len(texts) == len(result.content):
        if result.structured_content is not None:
            # MCP's library has read it with floats. Its copy in the text, which MCP recommends, has every digit.
            with contextlib.suppress(ValueError):
                copy = "".join(texts).encode()
                is_same = from_json(copy, allow_inf_nan=False) == result.structured_content
                if is_same and exact_json.changed_numbers(copy, as_written=True):
                    return copy, payloads.JSON
            return to_json(result.structured_content), payloads.JSON
        if len(texts) == 1:
            # Before structured content, and still without an output schema, this is how a tool returns an object.
            with contextlib.suppress(ValueError):
                if isinstance(from_json(texts[0], allow_inf_nan=False), dict):
                    return texts[0].encode(), payloads.JSON
            return to_json({"text": texts[0]}), payloads.JSON
    kept = {"content", "structured_content"}
    return result.model_dump_json(by_alias=True, exclude_none=True, include=kept).encode(), CONTENT


def to_result(value: Any, content_type: str) -> CallToolResult:
    """`value` is a payload as the SDK decodes it."""
    if content_type == CONTENT:
        with contextlib.suppress(ValidationError):
            return CallToolResult.model_validate(value)
    values = value if isinstance(value, list) and any(isinstance(each, bytes) for each in value) else [value]
    blocks = [_block(each, payloads.media_type(content_type) or payloads.BYTES) for each in values]
    is_structured = isinstance(value, dict) and survives(value)
    return CallToolResult.model_validate({"content": blocks} | ({"structuredContent": value} if is_structured else {}))


def survives(value: Any) -> bool:
    """Whether MCP's library, which knows only floats, would write each of its numbers right."""
    return not exact_json.changed_numbers(exact_json.dumps(value, bytes_mode="base64"))


def _block(value: Any, media: str) -> dict[str, Any]:
    if not isinstance(value, bytes):
        plain = value.get("text") if isinstance(value, dict) and len(value) == 1 else value
        return {"type": "text", "text": plain if isinstance(plain, str) else exact_json.dumps(value).decode()}
    kind, data = media.partition("/")[0], base64.b64encode(value).decode()
    if kind in ("image", "audio"):
        return {"type": kind, "data": data, "mimeType": media}
    if isinstance(text := payloads.as_value(value, media), str):
        return {"type": "text", "text": text}
    return {"type": "resource", "resource": {"uri": "reach:reply", "mimeType": media, "blob": data}}
