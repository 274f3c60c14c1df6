"""What a body's schema describes, seen through its references and combinations: an object's fields, or a file."""

from typing import Any, NamedTuple

from reach_cli.openapi.documents import Documents, Node, listed, mapping

FILE: Node = {
    "type": "object",
    "properties": {
        "base64": {"type": "string", "description": "The file's content, in base64."},
        "filename": {"type": "string"},
        "content_type": {"type": "string"},
    },
    "required": ["base64"],
    "additionalProperties": False,
}


class Shape(NamedTuple):
    is_object: bool
    """False where the schema does not say."""
    properties: Node
    required: list[str]
    others: Node
    """The keywords for the keys that are not among the properties."""


_ANY = Shape(False, {}, [], {})
_CIRCLE = Shape(False, {}, [], {})


class Shapes:
    def __init__(self, documents: Documents) -> None:
        self._documents = documents
        self._known: dict[str, Shape | None] = {}

    def of(self, schema: Any) -> Shape | None:
        """None if it may be something other than an object or null."""
        schema = mapping(schema)
        if (kinds := _kinds(schema)) - {"object"} or "items" in schema:
            return None
        properties = mapping(schema.get("properties"))
        others = {key: schema[key] for key in ("additionalProperties", "patternProperties") if key in schema}
        if "discriminator" in schema:
            others = {"additionalProperties": True}  # Its children have more fields.
        required = list(map(str, listed(schema.get("required"))))
        parts = [Shape(bool(kinds or properties or others), properties, required, others)]
        for part in [*([self._referred(schema["$ref"])] if "$ref" in schema else []), *map(self.of, _all(schema))]:
            if part is None:
                return None
            parts.append(part)
        if len(parts) == 2 and parts[0] == _ANY and not self._alternatives(schema):
            return parts[1]
        whole, branches = _all_of(parts), list(map(self.of, self._alternatives(schema)))
        # A parent may list its children as alternatives, and so lead back to the child that extends it.
        if not branches or any(each is None or each is _CIRCLE for each in branches):
            return whole if whole.is_object or None not in branches else None
        either = _any_of(list(filter(None, branches)))
        return Shape(
            whole.is_object or either.is_object,
            whole.properties | {name: each for name, each in either.properties.items() if name not in whole.properties},
            list(dict.fromkeys(whole.required + either.required)),
            whole.others or either.others,
        )

    def with_files(self, schema: Any, depth: int = 0) -> Node | None:
        """The schema with a FILE for each binary string, or None if it has none."""
        schema = self._documents.resolve(schema)
        described = {"description": schema["description"]} if "description" in schema else {}
        if is_binary(schema):
            return FILE | described
        if depth > 3:
            return None
        if "items" in schema and (items := self.with_files(schema["items"], depth + 1)):
            return {**schema, "items": items}
        for key in ("anyOf", "oneOf", "allOf"):
            found = [(self.with_files(each, depth + 1), each) for each in listed(schema.get(key))]
            if files := [file for file, _ in found if file]:
                either: Node = {key: [file or each for file, each in found]}
                return described | (files[0] if key == "allOf" else either)
        return None

    def _referred(self, ref: str) -> Shape | None:
        if ref not in self._known:
            self._known[ref] = _CIRCLE
            try:
                shape = self.of(self._documents.target(ref))
            finally:
                del self._known[ref]
            self._known[ref] = shape
        return self._known[ref]

    def _alternatives(self, schema: Node) -> list[Any]:
        branches = listed(schema.get("oneOf")) or listed(schema.get("anyOf"))
        return [each for each in branches if mapping(each).get("type", "") not in ("null", None)]


def is_binary(schema: Node) -> bool:
    is_encoded = "contentEncoding" in schema or schema.get("format") in ("byte", "base64")
    is_marked = schema.get("format") == "binary" or schema.get("type") == "file" or "contentMediaType" in schema
    return is_marked and not is_encoded and "items" not in schema and "contentSchema" not in schema


def _kinds(schema: Node) -> set[str]:
    kind = schema.get("type")
    return set(map(str, kind if isinstance(kind, list) else [kind])) - {"null", "None"}


def _all(schema: Node) -> list[Any]:
    return listed(schema.get("allOf"))


def _all_of(parts: list[Shape]) -> Shape:
    required = list(dict.fromkeys(name for each in parts for name in each.required))
    others = next((each.others for each in parts if each.others), {})
    return Shape(any(each.is_object for each in parts), _merged(parts, "allOf"), required, others)


def _any_of(branches: list[Shape]) -> Shape:
    required = [name for name in branches[0].required if all(name in each.required for each in branches)]
    others = branches[0].others if all(each.others == branches[0].others for each in branches) else {}
    return Shape(all(each.is_object for each in branches), _merged(branches, "anyOf"), required, others)


def _merged(shapes: list[Shape], keyword: str) -> Node:
    found: dict[str, list[Any]] = {}
    for shape in shapes:
        for name, schema in shape.properties.items():
            if schema not in found.setdefault(name, []):
                found[name].append(schema)
    return {name: each[0] if len(each) == 1 else {keyword: each} for name, each in found.items()}
