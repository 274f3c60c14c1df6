"""Turns nodes into values. The schema decides what a scalar is, so `1.10` stays text where text is expected."""

import math
import re
from typing import Any

from pydantic_core import ErrorDetails
from ruamel.yaml.nodes import Node

from agentreach.wire.exact_json import ExactFloat
from reach_cli.inputs import Mistake
from reach_cli.policy_file.shapes import IGNORED_KEYS, Shape
from reach_cli.policy_file.syntax import form_of, kind_of, line_of, pairs_of, text_of
from reach_cli.spelling import suggestion

Path = tuple[str | int, ...]

_NUMBER = re.compile(r"[-+]?([0-9]+(_[0-9]+)*(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_EXPECTED = {
    "model_type": "keys and values",
    "dict_type": "keys and values",
    "list_type": "a list, such as [a, b]",
    "string_type": "text",
    "bool_type": "true or false",
    "int_type": "a whole number",
    "float_type": "a number",
}


class Reading:
    """Remembers where each value stood, to explain what validation finds later."""

    def __init__(self) -> None:
        self._places: dict[Path, tuple[int, Shape]] = {}

    def value(self, node: Node, shape: Shape, path: Path, line: int) -> Any:
        self._places[path] = line, shape
        kind = kind_of(node)
        if form_of(node) == "mapping":
            return self._mapping(node, shape, path)
        if form_of(node) == "sequence":
            items = enumerate(node.value)
            return [self.value(item, shape.item, (*path, index), line_of(item)) for index, item in items]
        if kind == "null":
            return {} if "object" in shape.types and "null" not in shape.types else None
        try:
            return _scalar(text_of(node), kind, shape)
        except ValueError:
            raise Mistake(line, f"{_prefix(path)}the number is too large") from None

    def explain(self, error: ErrorDetails) -> Mistake:
        path: Path = ()
        # Pydantic's path also names the branches of unions.
        for step in error["loc"]:
            if (*path, step) in self._places:
                path = (*path, step)
        line, shape = self._places[path]
        if error["type"] == "missing":
            return Mistake(line, f"{_prefix(path)}{error['loc'][-1]!r} is missing")
        problem = error["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
        if error["type"] in _EXPECTED:
            problem = f"expected {_EXPECTED[error['type']]}"
        given = error["input"]
        if problem.startswith("expected") and error["type"] != "mistake":
            shown = {dict: "keys and values", list: "a list", type(None): "nothing"}.get(type(given))
            problem += f", not {shown or f'{given!r:.60}'}"
        if isinstance(given, str):
            problem += suggestion(given, ["true", "false"] if "boolean" in shape.types else shape.words)
        return Mistake(line, _prefix(path) + problem)

    def _mapping(self, node: Node, shape: Shape, path: Path) -> dict[str, Any]:
        values: dict[str, Any] = {}
        if not shape.types & {"object", "any"}:
            return values  # Validation refuses it, whatever it holds.
        for name, (key, value) in pairs_of(node).items():
            if not path and IGNORED_KEYS.match(name):
                continue
            inner = shape.under(name)
            if inner is None:
                hint = suggestion(name, shape.fields) or f"; the keys here are {', '.join(shape.fields)}"
                raise Mistake(line_of(key), f"{_prefix(path)}unknown key {name!r:.60}{hint}")
            left_out = kind_of(value) == "null" and name in shape.fields and not inner.types & {"null", "any"}
            if not left_out:
                values[name] = self.value(value, inner, (*path, name), line_of(key))
        return values


def _scalar(text: str, kind: str, shape: Shape) -> Any:
    """Text that fits none of the shape's types stays text, for validation to refuse."""
    if "any" in shape.types:
        if kind == "bool":
            return _BOOLEANS.get(text.lower(), text)
        if kind not in ("int", "float") or not JSON_NUMBER.fullmatch(text):
            return text
        return int(text) if text.lstrip("-").isdigit() else ExactFloat(text)
    if kind == "str" and shape.free_text:
        return text
    if "boolean" in shape.types and text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    if shape.types & {"integer", "number"} and _NUMBER.fullmatch(text):
        number = _number(text)
        return int(number) if "number" not in shape.types and number == int(number) else number
    return text


def _number(text: str) -> int | float:
    if not any(mark in text for mark in ".eE"):
        return int(text)
    if math.isinf(number := float(text)):
        raise ValueError(text)
    return number


def _prefix(path: Path) -> str:
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step:.130}" for step in path)
    return f"{place.removeprefix('.')}: " if path else ""
