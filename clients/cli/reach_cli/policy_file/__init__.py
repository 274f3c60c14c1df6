"""Reads a policy file as its author meant it, or says on which line it is wrong."""

from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from agentreach import ReachError
from reach_cli import inputs
from reach_cli.policy_file import syntax
from reach_cli.policy_file.reading import Reading
from reach_cli.policy_file.shapes import Shape, file_schema
from reach_common.policy.schema import Policy


def load(path: str) -> dict[str, Any]:
    """The valid policy document in a file, or on stdin for `-`. Raises ReachError."""
    data = inputs.read(path, syntax.MAX_BYTES)
    try:
        return _document(data)
    except inputs.Mistake as mistake:
        raise ReachError(mistake.code, f"{inputs.name_of(path)}:{mistake.line}: {mistake.problem}") from None
    except RecursionError:
        problem = "it is nested too deeply, or an alias contains itself"
        raise ReachError("INVALID", f"{inputs.name_of(path)}: {problem}") from None


def _document(data: bytes) -> dict[str, Any]:
    root = syntax.parse(data)
    if root is None:
        return {}
    reading = Reading()
    document: dict[str, Any] = reading.value(root, Shape(file_schema()), (), syntax.line_of(root))
    try:
        Policy.model_validate(document)
    except ValidationError as error:
        raise min(map(reading.explain, _causes(error.errors())), key=lambda mistake: mistake.line) from None
    return document


def _causes(errors: list[ErrorDetails]) -> list[ErrorDetails]:
    """Where a name or keys and values may stand, a mistake among the keys also fails the branch for the name."""
    with_inner = {error["loc"][:depth] for error in errors for depth in range(len(error["loc"]) - 1)}
    return [
        error
        for error in errors
        if not (error["type"] == "string_type" and isinstance(error["input"], dict) and error["loc"][:-1] in with_inner)
    ]
