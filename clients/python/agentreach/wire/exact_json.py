"""JSON in which no number loses a digit between being read and being written again."""

import json
import os
import re
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from typing import Any, Self

from pydantic_core import SchemaSerializer, core_schema, from_json, to_json

# The writer cannot be handed a number's text. So it writes a marked string, which `dumps` replaces.
_MARK = os.urandom(16).hex()
_MARKED = re.compile(f'"{_MARK}([^"]+)"'.encode())
_SHAPES = bytes.maketrans(b"123456789.+-E", b"000000000000e")
# A float holds any 15 digits, if the exponent has no more than two.
_MANY_DIGITS, _LONG_EXPONENT = b"0" * 16, b"0e000"


class _Marks(list[str]):
    """The numbers that one `dumps` has marked. Any other writer gets a plain float."""


def _serialize(number: "ExactFloat", info: core_schema.SerializationInfo[Any]) -> str | float:
    if not isinstance(info.context, _Marks):
        return float(number)
    info.context.append(number.text)
    return _MARK + number.text


class ExactFloat(float):
    """The nearest float to a JSON number. `str` gives the number as it was written, and so does `dumps`."""

    __slots__ = ("text",)
    __pydantic_serializer__ = SchemaSerializer(
        core_schema.any_schema(
            serialization=core_schema.plain_serializer_function_ser_schema(_serialize, info_arg=True)
        )
    )

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = str(text)
        return number

    def __repr__(self) -> str:
        return self.text


# JMESPath and pydantic's JsonValue tell a number by the name of its type.
ExactFloat.__name__ = "float"


def loads(text: bytes | str, *, as_written: bool = False, allow_inf_nan: bool = False) -> Any:
    """A number that no float can hold becomes an ExactFloat. `as_written` also keeps a spelling such as 1.50.

    Raises ValueError.
    """
    value = from_json(text, allow_inf_nan=allow_inf_nan)
    if changed := changed_numbers(text.encode() if isinstance(text, str) else text, as_written=as_written):
        return json.loads(text, parse_float=lambda each: ExactFloat(each) if each in changed else float(each))
    return value


def changed_numbers(text: bytes, *, as_written: bool = False) -> set[str]:
    """The numbers in valid JSON whose value a float would change, or with `as_written`, whose spelling.

    Most payloads are cleared by one scan, and no Python code is called for each number of the others.
    """
    if not (as_written or _MANY_DIGITS in (shapes := text.translate(_SHAPES)) or _LONG_EXPONENT in shapes):
        return set()
    written: list[str] = []
    json.loads(text, parse_float=written.append)
    rewritten = to_json(from_json(f"[{','.join(written)}]")).decode()[1:-1].split(",")
    pairs = zip(written, rewritten, strict=False)
    return {old for old, new in pairs if old != new and (as_written or not _have_same_value(old, new))}


def dumps(value: Any, write: Callable[..., bytes] = to_json, **options: Any) -> bytes:
    """Like pydantic's `to_json`, or a model's own as `write`, whose options it takes and whose errors it raises."""
    text = write(value, context=(marks := _Marks()), **options)
    return without_marks(text) if marks else text


def formatted(value: Any, *, ensure_ascii: bool = False, **options: Any) -> str:
    """For people: like `json.dumps`, whose options it takes, with its spaces and with no letter escaped."""
    text = json.dumps(with_marks(value), ensure_ascii=ensure_ascii, **options)
    return re.sub(_MARKED.pattern.decode(), r"\1", text)


def without_marks(text: bytes) -> bytes:
    return _MARKED.sub(rb"\1", text)


def with_marks(value: Any) -> Any:
    """For another library's writer, whose output must then go through `without_marks`."""
    if isinstance(value, dict):
        return {key: with_marks(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [with_marks(item) for item in value]
    return _MARK + value.text if isinstance(value, ExactFloat) else value


def _have_same_value(left: str, right: str) -> bool:
    try:
        return Decimal(left) == Decimal(right)
    except InvalidOperation:  # The exponent is too large even for a Decimal.
        return False
