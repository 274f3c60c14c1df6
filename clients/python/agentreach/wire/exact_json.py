"""JSON in which no number loses a digit between being read and being written again."""

import json
import os
import re
import sys
from collections.abc import Callable
from contextvars import ContextVar
from decimal import Decimal, InvalidOperation
from typing import Any

from pydantic_core import SchemaSerializer, core_schema, from_json, to_json
from typing_extensions import Self

# The writer cannot be handed a number's text. So it writes a marked string, which `dumps` replaces.
_MARK = os.urandom(16).hex()
# Its quotes are escaped where a model's serializer has made JSON text of its own.
_MARKED = re.compile(rf'\\?"{_MARK}([^"\\]+)\\?"'.encode())
# The numbers that the `dumps` under way has marked. Any other writer gets a plain float.
_marked: ContextVar[list[str]] = ContextVar("marked")

# No program needs more significant digits to print a double.
_DOUBLES_DIGITS = 17
_SHAPES = bytes.maketrans(b"123456789.E+-]} \t\r\n", b"0000000000eee,,,,,,")
_LONG_RUN = b"0" * (_DOUBLES_DIGITS + 1)
_LONG_EXPONENT = re.compile(rb"e000(?<=[0e]e000)0*(?![^,])")
_STARTS = bytes.maketrans(b"[:", b",,")
# `(?=(x))\1` never backtracks into x. Python 3.10 has no possessive quantifiers.
_MANY_DIGITS = re.compile(rb",(?=(0{0,200}))\1[^,]{18}(?<=\d{18})")


def _serialize(number: "ExactFloat") -> str | float:
    if (marked := _marked.get(None)) is None:
        return float(number)
    marked.append(number.text)
    return _MARK + number.text


class ExactFloat(float):
    """The nearest float to a JSON number. `str` gives the number as it was written, and so does `dumps`."""

    __slots__ = ("text",)
    __pydantic_serializer__ = SchemaSerializer(
        core_schema.any_schema(serialization=core_schema.plain_serializer_function_ser_schema(_serialize))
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
    """Each of the `changed_numbers` becomes an ExactFloat.

    Raises ValueError.
    """
    value = from_json(text, allow_inf_nan=allow_inf_nan)
    if changed := changed_numbers(text.encode() if isinstance(text, str) else text, as_written=as_written):
        return json.loads(text, parse_float=lambda each: ExactFloat(each) if each in changed else float(each))
    return value


def changed_numbers(text: bytes, *, as_written: bool = False) -> set[str]:
    """The numbers in valid JSON that are beyond a double in digits or range.

    With `as_written`, all that a float would spell otherwise, such as 1.50 and 0.10000000000000001.
    """
    if not (as_written or _may_exceed_a_double(text)):
        return set()
    written: list[str] = []
    json.loads(text, parse_float=written.append)
    rewritten = to_json(from_json(f"[{','.join(written)}]")).decode()[1:-1].split(",")
    pairs = zip(written, rewritten, strict=False)
    return {old for old, new in pairs if old != new and (as_written or _exceeds_a_double(old, new))}


def dumps(value: Any, write: Callable[..., bytes] = to_json, **options: Any) -> bytes:
    """Like pydantic's `to_json`, or a model's own as `write`, whose options it takes and whose errors it raises."""
    marked: list[str] = []
    before = _marked.set(marked)
    try:
        text = write(value, **options)
    finally:
        _marked.reset(before)
    return without_marks(text) if marked else text


def formatted(value: Any, *, ensure_ascii: bool = False, **options: Any) -> str:
    """For people: like `json.dumps`, whose options it takes, with its spaces and with no letter escaped."""
    text = json.dumps(with_marks(value), ensure_ascii=ensure_ascii, **options)
    return re.sub(_MARKED.pattern.decode(), r"\1", text)


def without_marks(text: bytes) -> bytes:
    return _MARKED.sub(rb"\1", text)


def with_marks(value: Any) -> Any:
    """For another library's writer, whose output must then go through `without_marks`."""
    return map_scalars(value, lambda each: _MARK + each.text if isinstance(each, ExactFloat) else each)


def with_integers(value: Any) -> Any:
    """JSON does not tell 10.0 from 10."""
    return map_scalars(value, lambda each: int(each) if type(each) is float and each.is_integer() else each)


def map_scalars(value: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: map_scalars(item, convert) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_scalars(item, convert) for item in value]
    return convert(value)


def _may_exceed_a_double(text: bytes) -> bool:
    """Clears most payloads without parsing them. It is on every call's path, and `find` is quicker than `in`."""
    shapes = text.translate(_SHAPES)
    if shapes.find(_LONG_RUN) >= 0 and _MANY_DIGITS.search(b"," + text.translate(_STARTS, b".- \t\r\n")):
        return True
    return _LONG_EXPONENT.search(shapes) is not None


def _exceeds_a_double(written: str, rewritten: str) -> bool:
    try:
        number = Decimal(written)
    except InvalidOperation:  # The exponent is too large even for a Decimal.
        return True
    is_in_range = sys.float_info.min <= abs(float(written)) <= sys.float_info.max
    return number != Decimal(rewritten) and (len(number.as_tuple().digits) > _DOUBLES_DIGITS or not is_in_range)
