"""The JSON Schema of a policy file, and what it expects at each place."""

import re
from functools import cached_property
from typing import Any

from reach_common.policy.schema import Policy

Schema = dict[str, Any]

# Top-level keys that are no policy: an editor's pointer to the schema, and homes for anchors.
IGNORED_KEYS = re.compile(r"^(\$schema$|x-)")


def file_schema() -> Schema:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **Policy.model_json_schema(),
        "title": "Agent-Reach policy",
        "patternProperties": {IGNORED_KEYS.pattern: {}},
    }


class Shape:
    """A schema with its references followed and its unions laid flat."""

    def __init__(self, root: Schema, *schemas: Schema) -> None:
        self._root = root
        self._branches = [branch for schema in schemas or [root] for branch in self._flatten(schema)]
        self._children: dict[str | None, Shape | None] = {}
        # JSON's names of the types it allows. `any` stands for a place that the schema leaves open.
        self.types: set[str] = {branch.get("type", "any") for branch in self._branches}
        self.free_text = any(
            branch.get("type") == "string" and not {"const", "pattern"} & branch.keys() for branch in self._branches
        )
        # The fixed texts that it allows.
        self.words: list[str] = [branch["const"] for branch in self._branches if isinstance(branch.get("const"), str)]
        self.fields: list[str] = [name for branch in self._branches for name in branch.get("properties", ())]

    @cached_property
    def item(self) -> "Shape":
        return Shape(self._root, *([branch["items"] for branch in self._branches if "items" in branch] or [{}]))

    def under(self, key: str) -> "Shape | None":
        """None if the key is not allowed."""
        field = key if key in self.fields else None
        if field not in self._children:
            found = [branch["properties"][field] for branch in self._branches if field in branch.get("properties", ())]
            if not found:
                mappings = (branch for branch in self._branches if branch.get("type", "object") == "object")
                rest = (_other_keys(branch) for branch in mappings)
                found = [{} if schema is True else schema for schema in rest if schema is not False]
            self._children[field] = Shape(self._root, *found) if found else None
        return self._children[field]

    def _flatten(self, schema: Schema) -> list[Schema]:
        if "$ref" in schema:
            return self._flatten(self._root["$defs"][schema["$ref"].rpartition("/")[2]])
        if union := schema.get("anyOf") or schema.get("oneOf"):
            return [branch for member in union for branch in self._flatten(member)]
        if "enum" in schema:
            return [
                {"const": each, "type": "string" if isinstance(each, str) else "integer"} for each in schema["enum"]
            ]
        return [schema]


def _other_keys(mapping: Schema) -> Any:
    """The schema of the values under keys that are not fields, True for any, or False for none."""
    patterns = list(mapping.get("patternProperties", {}).values())
    return mapping.get("additionalProperties", patterns[0] if patterns else True)
