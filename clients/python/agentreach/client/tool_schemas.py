"""A capability's id and input schema, in the forms that the vendors of models accept for a tool.

A vendor refuses a whole request for one tool that it dislikes.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

from agentreach.errors import ReachError

Schema = dict[str, Any]

RESUME = "reach_resume"
RESUME_SCHEMA = {"type": "string", "description": "Leave this out, unless an earlier result gave you its value."}

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
_FIELD = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_PARAMETER = re.compile(r"[a-z][a-z0-9_]{0,63}")
_NOT_AT_THE_TOP = {"$ref", "allOf", "anyOf", "const", "enum", "not", "oneOf"}
_NOT_FOR_MODELS = {"$defs", "$id", "$schema", "definitions"}
_HOLD_NAMES = {"dependentSchemas", "patternProperties", "properties"}
_HOLD_VALUES = {"const", "default", "enum", "examples"}
_ANYTHING = {"description": "The JSON value that the tool takes, usually an object."}


def tool_names(capabilities: Sequence[str]) -> list[str]:
    """`crm.get` becomes `crm_get`. A name that would be refused, or taken twice, ends in a hash of the id."""
    plain = [re.sub(r"[.:+@]", "_", capability) for capability in capabilities]
    uses = Counter(plain)
    return [
        name if _NAME.fullmatch(name) and (uses[name] == 1 or name == capability) else _hashed(capability)
        for capability, name in zip(capabilities, plain, strict=True)
    ]


def _hashed(capability: str) -> str:
    readable = re.sub(r"^[^A-Za-z]*", "", re.sub(r"[^A-Za-z0-9-]+", "_", capability)).rstrip("_") or "tool"
    return f"{readable:.55}_{hashlib.sha256(capability.encode()).hexdigest()[:8]}"


class Arguments:
    """A tool's arguments are the fields of an object. Any other payload goes in one argument.

    That is `payload`, unless the schema's title is a parameter's name.
    """

    def __init__(self, payload_schema: Schema | None) -> None:
        references = _References(payload_schema or {})
        top = references.rewritten(payload_schema or {})
        if isinstance(target := references.definitions.get(top.get("$ref", "").rpartition("/")[2]), dict):
            top = target | {keyword: value for keyword, value in top.items() if keyword != "$ref"}
        self._is_wrapped = not _has_plain_fields(top)
        self._is_open = self._is_wrapped and top.get("type", "object") == "object" and "properties" not in top
        title, is_object = str(top.get("title")), top.get("type") == "object"
        self._name = title if _PARAMETER.fullmatch(title) and title != RESUME and not is_object else "payload"
        self._default = {self._name: top["default"]} if "default" in top else {}
        if self._is_wrapped:
            required = [self._name] if top and not self._default else []
            top = {"properties": {self._name: top or dict(_ANYTHING)}, "required": required}
        self.schema: Schema = top | {"type": "object", "properties": top["properties"] | {RESUME: dict(RESUME_SCHEMA)}}
        if references.definitions:
            self.schema["$defs"] = references.definitions

    def payload(self, arguments: dict[str, Any]) -> Any:
        if self._is_wrapped and (given := arguments or self._default).keys() == {self._name}:
            return given[self._name]
        if self._is_wrapped and not self._is_open:
            raise ReachError("INVALID", f"this tool takes one argument, `{self._name}`")
        return arguments


def _has_plain_fields(schema: Schema) -> bool:
    fields = schema.get("properties")
    is_object = schema.get("type", "object") == "object" and not schema.keys() & _NOT_AT_THE_TOP
    return is_object and fields is not None and RESUME not in fields and all(map(_FIELD.fullmatch, fields))


class _References:
    """Frameworks follow only references of the form `#/$defs/NAME`, and fail on one that leads nowhere."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._names: dict[str, str] = {}
        self.definitions: Schema = {}

    def rewritten(self, schema: Schema) -> Schema:
        unwritten: list[tuple[str, Schema]] = []
        top: Schema = self._copy(schema, unwritten)
        while unwritten:
            name, target = unwritten.pop()
            self.definitions[name] = self._copy(target, unwritten)
        return top

    def _copy(self, schema: Any, unwritten: list[tuple[str, Schema]]) -> Any:
        if isinstance(schema, list):
            return [self._copy(each, unwritten) for each in schema]
        if not isinstance(schema, dict):
            return schema
        copy: Schema = {}
        for keyword, value in schema.items():
            if keyword == "$ref":
                if name := self._name(value, unwritten):
                    copy[keyword] = f"#/$defs/{name}"
            elif keyword in _HOLD_NAMES:
                copy[keyword] = {field: self._copy(each, unwritten) for field, each in value.items()}
            elif keyword not in _NOT_FOR_MODELS:
                copy[keyword] = value if keyword in _HOLD_VALUES else self._copy(value, unwritten)
        return copy

    def _name(self, reference: str, unwritten: list[tuple[str, Schema]]) -> str | None:
        if reference not in self._names and (target := self._find(reference)) is not None:
            name = re.sub(r"\W", "_", reference.rpartition("/")[2].lstrip("#"), flags=re.ASCII) or "Payload"
            if name in self.definitions:
                name = f"{name}_{len(self.definitions)}"
            self._names[reference], self.definitions[name] = name, {}
            unwritten.append((name, target))
        return self._names.get(reference)

    def _find(self, reference: str) -> Schema | None:
        start, *steps = unquote(reference).split("/")
        found: Any = self._root if start == "#" else None
        for step in steps:
            if isinstance(found, list):
                found = {str(index): each for index, each in enumerate(found)}
            found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
        return found if isinstance(found, dict) else None
