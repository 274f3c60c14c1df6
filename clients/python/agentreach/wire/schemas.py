"""Finds what is wrong in a JSON Schema, and takes it out.

An MCP host refuses a whole listing for one malformed schema. What any draft from 4 to 2020-12 allows is right here,
since few schemas say which they follow.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

MAX_DEPTH = 100
NOT_FINITE = "it holds a number that JSON readers cannot take, such as infinity or NaN"

_TYPES = ("array", "boolean", "integer", "null", "number", "object", "string")
# The keywords that hold schemas.
_ONE = "additionalItems additionalProperties contains else if not propertyNames then unevaluatedProperties"
_LISTED = "allOf anyOf oneOf prefixItems"
_NAMED = "$defs definitions dependentSchemas patternProperties properties"
_HOLD_SCHEMAS = frozenset(f"items {_ONE} {_LISTED} {_NAMED}".split())


class Problem(NamedTuple):
    place: tuple[str | int, ...]
    text: str

    def as_warning(self, capability: str, field: str = "input_schema") -> str:
        return f"{capability}: {'.'.join(map(str, (field, *self.place)))} is left out: {self.text}"


def _is(*kinds: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kinds) and (bool in kinds or not isinstance(value, bool))


def _is_type(value: Any) -> bool:
    return all(each in _TYPES for each in (value if isinstance(value, list) and value else [value]))


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


_RULES = {
    keyword: (expected, fits)
    for keywords, expected, fits in (
        (_ONE, "a schema", _is(dict, bool)),
        ("items", "a schema", _is(dict, bool, list)),
        (f"{_LISTED} enum", "a list", _is(list)),
        (_NAMED, "keys and values", _is(dict)),
        ("$id $ref $schema description format pattern title", "text", _is(str)),
        ("maxItems maxLength maxProperties maximum multipleOf", "a number", _is(int, float)),
        ("minItems minLength minProperties minimum", "a number", _is(int, float)),
        ("exclusiveMaximum exclusiveMinimum", "a number", _is(int, float, bool)),
        ("uniqueItems", "true or false", _is(bool)),
        ("required", "a list of names", _is_names),
        ("type", f"one or more of {', '.join(_TYPES)}", _is_type),
    )
    for keyword in keywords.split()
}


def mend(schema: dict[str, Any], place: tuple[str | int, ...] = ()) -> list[Problem]:
    """Removes each wrong keyword in place, and says what was wrong with it."""
    problems = []
    for keyword, value in list(schema.items()):
        here = (*place, keyword)
        if keyword in _RULES and not _RULES[keyword][1](value):
            problems.append(Problem(here, f"expected {_RULES[keyword][0]}"))
            del schema[keyword]
        elif keyword not in _HOLD_SCHEMAS:
            if not (isinstance(value, str) or is_finite(value)):
                problems.append(Problem(here, NOT_FINITE))
                del schema[keyword]
        elif isinstance(value, list) or keyword in _NAMED.split():
            problems += _mend_each(value, here)
        elif isinstance(value, dict):
            problems += mend(value, here)
    return problems


def _mend_each(schemas: Any, place: tuple[str | int, ...]) -> Iterator[Problem]:
    for key in schemas if isinstance(schemas, dict) else range(len(schemas)):
        if isinstance(schemas[key], dict):
            yield from mend(schemas[key], (*place, key))
        elif not isinstance(schemas[key], bool):
            yield Problem((*place, key), "expected a schema")
            schemas[key] = {}


def _levels(value: Any) -> Iterator[list[Any]]:
    """The value, then all that it holds, then all that those hold, and so on."""
    level = [value]
    while level:
        yield level
        holders = (each for each in level if isinstance(each, dict | list))
        level = [item for each in holders for item in (each.values() if isinstance(each, dict) else each)]


def depth(value: Any) -> int:
    return sum(any(isinstance(each, dict | list) for each in level) for level in _levels(value))


def is_finite(value: Any) -> bool:
    """Whether each number in it is within the range of a double."""
    numbers = (each for level in _levels(value) for each in level if isinstance(each, int | float))
    return all(abs(number) <= sys.float_info.max for number in numbers)
