"""An operation as an import writes it: validated, with a field in its path and one in its query."""

from typing import Any

from aiohttp import web

from benchmarks.hops import http

FIELDS = {"id": 7, "notify": True}
_OPTIONS = {"method": "PUT", "path": "/t/{id}", "query": {"notify": "{notify}"}, "body": "omit(@, 'id', 'notify')"}
_SCHEMA = {
    "type": "object",
    "properties": {"id": {"type": "integer"}, "notify": {"type": "boolean"}, "text": {"type": "string"}},
    "required": ["id", "text"],
    "additionalProperties": False,
}


def system(address: str) -> dict[str, Any]:
    capability = {"id": "echo", "options": _OPTIONS, "input_schema": _SCHEMA}
    return {"endpoint": f"http://{address}", "validate": True, "capabilities": [capability]}


async def serve(address: str) -> None:
    await http.listen(address, web.put("/t/7", http.echo_body))
