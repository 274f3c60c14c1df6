"""Rewrites OpenAPI's schemas as JSON Schemas that stand alone, within a size.

What cannot be kept is left out so that the result accepts more, never less: the service has the last word.
"""

import functools
import re
from collections import deque
from typing import Any, Literal, NamedTuple

from jsonschema_rs import JsonTextValidator

from agentreach.wire import exact_json, schemas
from reach_cli.openapi.documents import Documents, Node, flag, listed, mapping

_CONSTRAINTS = (
    "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength pattern minItems maxItems "
    "uniqueItems minProperties maxProperties dependentRequired format contentEncoding contentMediaType"
)
_KEPT = frozenset(f"{_CONSTRAINTS} deprecated".split())
_TYPES = frozenset(("array", "boolean", "integer", "null", "number", "object", "string"))
_MAX_DESCRIPTION = 1000
# Marks a schema to which another adds fields.
_EXTENDED = "x-reach-extended"
_REFERENCE = re.compile(rb'"\$ref":"#/\$defs/([\w.-]+)"')


class Bundle(NamedTuple):
    schema: Node
    size: int
    is_whole: bool


class _Written(NamedTuple):
    schema: Any
    size: int
    names: list[str]
    """Of the definitions that it refers to."""


class Schemas:
    def __init__(self, documents: Documents, hidden: Literal["readOnly", "writeOnly"]) -> None:
        """`hidden` marks the properties that never travel in this direction."""
        self._documents, self._hidden = documents, hidden
        self._names: dict[tuple[int, bool], str] = {}
        self._sources: dict[str, Any] = {}
        self._written: dict[tuple[int, bool], tuple[Any, _Written]] = {}

    def bundle(self, root: Node, room: int, *, prose: bool = True) -> Bundle:
        """With the definitions that it needs, nearest first, in `room` bytes. The others keep only their type."""
        written = self._write(self._documents.resolve(root), prose)
        bundle = self._bundle(written, room, prose)
        return bundle if bundle.is_whole or not prose else self._bundle(written, room, False)

    def is_hidden(self, schema: Any) -> bool:
        parts = (schema, *listed(mapping(schema).get("allOf")))
        return any(flag(self._documents.resolve(each).get(self._hidden)) for each in parts)

    def _bundle(self, root: _Written, room: int, prose: bool) -> Bundle:
        definitions: Node = {}
        pending, size, is_whole = deque(root.names), 0, True
        while pending:
            if (name := pending.popleft()) not in definitions:
                written = self._write(self._sources[name], prose)
                if size + written.size <= room:
                    definitions[name], size = written.schema, size + written.size + len(name) + 4
                    pending += written.names
                else:
                    kind = mapping(written.schema).get("type")
                    definitions[name], size, is_whole = {"type": kind} if kind else {}, size + len(name) + 22, False
        return Bundle(root.schema | {"$defs": definitions} if definitions else root.schema, root.size + size, is_whole)

    def _write(self, source: Any, prose: bool) -> _Written:
        if (key := (id(source), prose)) not in self._written:
            text = exact_json.dumps(schema := self._convert(source, prose))
            names = dict.fromkeys(name for each in _REFERENCE.findall(text) if (name := each.decode()) in self._sources)
            # The source is held so that no other object gets its id.
            self._written[key] = source, _Written(schema, len(text), list(names))
        return self._written[key][1]

    def _name(self, ref: str, is_extended: bool) -> str:
        self._documents.resolve({"$ref": ref})  # Refuses a circle of nothing but references.
        target = self._documents.target(ref)
        is_extended = is_extended and bool(mapping(target).keys() & {"additionalProperties", "allOf", "$ref"})
        if (key := (id(target), is_extended)) not in self._names:
            name = stem = re.sub(r"[^\w.-]+", "_", ref.rpartition("/")[2], flags=re.ASCII)[:100] or "schema"
            count = 1
            while name in self._sources:
                name = f"{stem}-{(count := count + 1)}"
            self._names[key], self._sources[name] = name, target | {_EXTENDED: True} if is_extended else target
        return self._names[key]

    def _is_extended(self, source: Node) -> bool:
        """Generators close both a parent and its child to other fields, so that by the letter nothing would fit."""
        parts = map(self._documents.resolve, listed(source.get("allOf")))
        with_fields = sum(bool(each.keys() & {"properties", "allOf"}) for each in parts) + ("properties" in source)
        return with_fields > 1 or _EXTENDED in source

    def _convert(self, source: Any, prose: bool) -> Any:
        if not isinstance(source, dict):
            return source if isinstance(source, bool) else {}
        schema: Node = {}
        if is_extended := self._is_extended(source):
            source = source | {"allOf": [mapping(each) | {_EXTENDED: True} for each in listed(source.get("allOf"))]}
        if is_extended or source.keys() & {"discriminator", "allOf", "anyOf", "oneOf"}:
            source = {key: value for key, value in source.items() if key != "additionalProperties"}
        for key, value in source.items():
            if key == "$ref" and isinstance(value, str):
                schema[key] = f"#/$defs/{self._name(value, is_extended)}"
            elif key == "type":
                kinds = list(dict.fromkeys(map(str, ["null" if each is None else each for each in _as_list(value)])))
                if value and _TYPES.issuperset(kinds):
                    schema[key] = kinds if len(kinds) > 1 else kinds[0]
            elif key == "description" and prose and value and isinstance(value, str):
                schema[key] = shortened(value)
            elif key in _KEPT and _compiles(exact_json.dumps({key: value})):
                schema[key] = value
            elif key in ("const", "default") or (key == "enum" and listed(value)):
                schema |= {key: value} if schemas.is_finite(value) else {}
            elif key in ("additionalProperties", "propertyNames", "items") and isinstance(value, dict | bool):
                schema[key] = self._convert(value, prose)
            elif key in ("properties", "patternProperties"):
                schema[key] = {name: self._convert(each, prose) for name, each in mapping(value).items()}
            elif key in ("allOf", "anyOf", "oneOf", "prefixItems") and listed(value):
                # Real documents' alternatives overlap, or differ only by a discriminator.
                schema.setdefault(key.replace("oneOf", "anyOf"), [self._convert(each, prose) for each in value])
        self._require(source, schema)
        _mend_dialect(source, schema)
        return _or_null(schema) if flag(source.get("nullable") or source.get("x-nullable")) else schema

    def _require(self, source: Node, schema: Node) -> None:
        required = list(dict.fromkeys(map(str, listed(source.get("required")))))
        parts = (source, *map(self._documents.resolve, listed(source.get("allOf")) if required else ()))
        for part in parts:
            for name, each in mapping(part.get("properties")).items():
                if self.is_hidden(each):
                    schema.get("properties", {}).pop(name, None)
                    required = [other for other in required if other != name]
        if required:
            schema["required"] = required


def shortened(text: str) -> str:
    text = text.strip().encode(errors="replace").decode()  # JSON can hold half of a character.
    return text if len(text) <= _MAX_DESCRIPTION else f"{text[: _MAX_DESCRIPTION - 1]}…"


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


@functools.cache
def _compiles(schema: bytes) -> bool:
    """Asks the routers' own validator."""
    try:
        JsonTextValidator(schema.decode(), offline=True)
    except ValueError:
        return False
    return not schemas.mend(exact_json.loads(schema))


def _mend_dialect(source: Node, schema: Node) -> None:
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if source.get(exclusive) is True and bound in schema:
            schema[exclusive] = schema.pop(bound)
    # Nothing would match a pattern that was written as a JavaScript literal.
    if re.fullmatch(r"/\^.*/[a-z]*|/.*\$/[a-z]*", schema.get("pattern", "")):
        del schema["pattern"]
    # The validator knows only ASCII letters as word characters. Python and .NET know all.
    if re.search(r"\\[wWbB]", schema.get("pattern", "")):
        del schema["pattern"]
    if not all(_compiles(exact_json.dumps({"pattern": each})) for each in schema.get("patternProperties", ())):
        del schema["patternProperties"]
        schema.pop("additionalProperties", None)
    # A common slip lists an array's items, or numbers in quotes.
    if schema.get("type") in ("array", "integer", "number", "boolean") and str in map(type, schema.get("enum", ())):
        del schema["enum"]
    # YAML reads the 1 and the true of `enum: [1, true]` as no text, even beside `type: string`.
    if schema.get("type") == "string" and "enum" in schema:
        schema["enum"] = [
            exact_json.dumps(each).decode() if isinstance(each, int | float) else each for each in schema["enum"]
        ]


def _or_null(schema: Node) -> Node:
    if schema.keys() & {"$ref", "allOf", "anyOf", "const"}:
        described = {"description": schema.pop("description")} if "description" in schema else {}
        return described | {"anyOf": [schema, {"type": "null"}]}
    if "type" in schema and "null" not in (kinds := _as_list(schema["type"])):
        schema["type"] = [*kinds, "null"]
    if None not in schema.get("enum", [None]):
        schema["enum"] = [*schema["enum"], None]
    return schema
