"""Says which quantity a JSON value stands for. The SDK sends a Decimal or a date as text, whose letters mislead."""

import contextlib
import re
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, NamedTuple

_TIME = r"\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
_DATE = r"\d{4}-\d\d-\d\d"
# Only spellings that every reader takes alike: 1,000 and 010 each have two meanings.
_SPELLINGS = [
    (kind, re.compile(pattern, re.ASCII), read)
    for kind, pattern, read in (
        ("number", r"-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?", Decimal),
        ("date", _DATE, date.fromisoformat),
        ("time", _TIME, time.fromisoformat),
        ("local date and time", f"{_DATE}[T ]{_TIME}", datetime.fromisoformat),
        ("instant", rf"{_DATE}[T ]{_TIME}(Z|[+-]\d\d:\d\d)", datetime.fromisoformat),
    )
]


class Quantity(NamedTuple):
    """Only those of one kind have an order."""

    kind: str
    value: Any


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def exact(number: float) -> Decimal:
    """Of an ExactFloat, `str` gives all the digits."""
    return Decimal(str(number))


def quantity(value: Any) -> Quantity | None:
    if is_number(value):
        return Quantity("number", exact(value))
    for kind, pattern, read in _SPELLINGS if isinstance(value, str) else ():
        if pattern.fullmatch(value):
            with contextlib.suppress(ValueError, ArithmeticError):
                return Quantity(kind, read(value))
    return None


def sort_keys(values: list[Any]) -> list[Any] | None:
    """None unless all are quantities of one kind."""
    found = [each for each in map(quantity, values) if each is not None]
    is_ordered = len(found) == len(values) and len({each.kind for each in found}) <= 1
    return [each.value for each in found] if is_ordered else None
