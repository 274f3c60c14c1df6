"""Turns a payload into the value that a handler's signature asks for, and gives the schema of such payloads."""

import inspect
from collections.abc import Callable
from typing import Any

from pydantic_core import ValidationError

from agentreach.agent.signatures import Signature
from agentreach.errors import ReachError
from agentreach.wire import exact_json, payloads


class Inputs:
    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self.schema: dict[str, Any] | None = None
        self._parse: Callable[[bytes, str], Any] = payloads.decode
        if signature.payload_type is bytes:
            self._parse = lambda payload, _: payload
        elif signature.payload_type is not None:
            from agentreach.agent.typed_payloads import TypedPayloads  # Pydantic is slow to import.

            self._typed = TypedPayloads(signature.payload_type)
            self.schema = self._typed.adapter.json_schema()
            if signature.payload_name not in ("", "payload") and not _objects_in(self.schema):
                self.schema |= _named(signature)
            self._ignores_own_name = _ignores_field(self.schema, signature.payload_name)
            self._parse = self._parse_fields if signature.takes_fields else self._parse_whole

    def parse(self, payload: bytes, content_type: str) -> Any:
        try:
            return self._parse(payload, content_type)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc'])) or 'payload'}: {e['msg']}" for e in error.errors()[:5])
            sent_as = "" if payloads.is_json(content_type) else f" (it must be JSON, and was sent as {content_type})"
            raise ReachError("INVALID", f"the payload does not fit: {'; '.join(problems)}{sent_as}") from None

    def _parse_fields(self, payload: bytes, _: str) -> Any:
        return self._typed.parse(b"{}" if payload in (b"", b"null") else payload)

    def _parse_whole(self, payload: bytes, _: str) -> Any:
        """`search(query: str)` takes {"query": …} too, as it would with a second parameter."""
        if not (self._ignores_own_name and (field := self._only_field(payload))):
            try:
                return self._typed.parse(payload or b"null")
            except ValidationError:
                default = self._signature.payload_default
                if payload in (b"", b"null", b"{}") and default is not inspect.Parameter.empty:
                    return default
                if not (field := self._only_field(payload)):
                    raise
        return self._typed.parse(field)

    def _only_field(self, payload: bytes) -> bytes:
        """The value in `{"NAME": value}`, where NAME is the parameter's. Empty for any other payload."""
        name = self._signature.payload_name
        value = payloads.as_value(payload, payloads.JSON) if f'"{name}"'.encode() in payload else None
        if not (isinstance(value, dict) and list(value) == [name]):
            return b""
        return exact_json.dumps(exact_json.loads(payload, as_written=True)[name])


def _named(signature: Signature) -> dict[str, Any]:
    """So that a model which is given `get(id: int)` reads `id`."""
    has_default = isinstance(signature.payload_default, str | int | float | None)
    return {"title": signature.payload_name} | ({"default": signature.payload_default} if has_default else {})


def _ignores_field(schema: dict[str, Any], name: str) -> bool:
    """Whether it would take an object with that field alone, and fill every field of its own with a default."""
    objects = _objects_in(schema)
    is_a_field = any(name in each.get("properties", [name]) for each in objects)
    return not is_a_field and any(not each.get("required") for each in objects)


def _objects_in(schema: dict[str, Any]) -> list[dict[str, Any]]:
    """The kinds of object that it takes as the whole payload."""
    choices = schema.get("anyOf") or schema.get("oneOf") or [schema]
    shapes = [schema.get("$defs", {}).get(each.get("$ref", "").rpartition("/")[2], each) for each in choices]
    return [each for each in shapes if each.get("type") == "object"]
