"""Decides whether a call needs a person's approval. Every doubt means that it does.

Plain JMESPath turns a missing field or a wrong type into null or false, and orders any text by its letters, which would
let a caller walk past the rule. Here each of them is an error.
"""

import json
import re
from decimal import Decimal, InvalidOperation
from typing import Any, NoReturn

from jmespath.functions import signature

from agentreach.wire.exact_json import ExactFloat
from agentreach.wire.payloads import is_json
from reach_router.payloads import expressions, quantities

_GROUPED_DIGITS = re.compile(r"[+-]?\d[\d.]*,[\d.,]*")


def needs_approval(when: str | None, payload: bytes, content_type: str) -> bool:
    """False only if `when` is exactly false on the payload, with every field it names present."""
    if when is None or not _is_utf8_json(content_type):
        return True
    try:
        return _Interpreter(_Functions()).search(when, _read(payload.decode())) is not False
    except Exception:  # Whatever went wrong, the rule was not shown to be false.
        return True


def _is_utf8_json(content_type: str) -> bool:
    parameters = (parameter.partition("=") for parameter in content_type.lower().split(";")[1:])
    charsets = {value.strip(' \t"') for name, _, value in parameters if name.strip().startswith("charset")}
    return is_json(content_type) and charsets <= {"utf-8", "utf8"}


def _doubt(cause: str) -> NoReturn:
    raise ValueError(cause)


def _read(text: str) -> Any:
    return json.loads(text, parse_float=ExactFloat, parse_constant=_doubt, object_pairs_hook=_object)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Parsers that ignore case compare either upper or folded forms.
    if len({key.upper().casefold() for key, _ in pairs}) < len(pairs):
        _doubt("a key is given twice")
    return dict(pairs)


def _boolean(value: Any) -> bool:
    return value if isinstance(value, bool) else _doubt("not a boolean")


def _check_alike(left: Any, right: Any) -> None:
    if type(left) is not type(right) and not (quantities.is_number(left) and quantities.is_number(right)):
        _doubt("different types are compared")


def _may_mean_the_same(left: str, right: str) -> bool:
    """Of two different texts. 500 and 500.00 are one amount but two names, and a rule does not say which it means."""
    numbers = [number for number in map(_any_number, (left, right)) if number is not None]
    if len(numbers) == 2:
        return not all(number.is_finite() for number in numbers) or numbers[0] == numbers[1]
    if numbers or _GROUPED_DIGITS.fullmatch(left) or _GROUPED_DIGITS.fullmatch(right):
        return all(any(map(str.isnumeric, text)) for text in (left, right))
    keys = quantities.sort_keys([left, right])
    return keys is not None and keys[0] == keys[1]


def _any_number(text: str) -> Decimal | None:
    """As a lenient agent would read it: with spaces, leading zeros or the digits of any script."""
    try:
        return Decimal(text)
    except InvalidOperation:
        return None


class _Interpreter(expressions.Interpreter):
    def visit(self, node: Any, *args: Any, **kwargs: Any) -> Any:
        result = super().visit(node, *args, **kwargs)
        return _doubt("a value is missing or null") if result is None else result

    def visit_and_expression(self, node: Any, value: Any) -> bool:
        return all(self._operands(node, value))

    def visit_or_expression(self, node: Any, value: Any) -> bool:
        return any(self._operands(node, value))

    def visit_not_expression(self, node: Any, value: Any) -> bool:
        return not self._operands(node, value)[0]

    def visit_filter_projection(self, node: Any, value: Any) -> Any:
        source, projection, condition = node["children"]
        items = self.visit(source, value)
        if not isinstance(items, list):
            _doubt("only a list can be filtered")
        # Items that the filter drops must have the projected fields too.
        judged = [(self.visit(projection, item), _boolean(self.visit(condition, item))) for item in items]
        return [result for result, kept in judged if kept]

    def _operands(self, node: Any, value: Any) -> list[bool]:
        """All of them, so that no branch is skipped."""
        return [_boolean(self.visit(child, value)) for child in node["children"]]


class _Functions(expressions.ExactFunctions):
    average_digits = expressions.MAX_DIGITS

    def equal(self, left: Any, right: Any) -> bool:
        _check_alike(left, right)
        if isinstance(left, str) and left != right and _may_mean_the_same(left, right):
            _doubt("two spellings may be of one quantity")
        return super().equal(left, right)

    def sort_keys(self, values: list[Any]) -> list[Any] | None:
        for value in values:
            _check_alike(values[0], value)
        return quantities.sort_keys(values)

    @signature({"types": ["number", "string"]})
    def _func_to_number(self, value: Any) -> Any:
        found = quantities.quantity(value)
        return super()._func_to_number(value) if found and found.kind == "number" else _doubt("not a number")

    @signature({"types": []})
    def _func_to_string(self, value: Any) -> str:
        text = super()._func_to_string(value)
        if not isinstance(value, str):
            json.loads(text, parse_float=_doubt)  # A fraction has many spellings.
        return text
