"""JMESPath as policy uses it: no number is rounded, and text that stands for a quantity is ordered by its value."""

import re
from decimal import ROUND_05UP, ROUND_CEILING, ROUND_FLOOR, Context, Decimal, Inexact, InvalidOperation, localcontext
from functools import lru_cache
from typing import Any

from jmespath.functions import Functions, signature
from jmespath.parser import Parser
from jmespath.visitor import Options, TreeInterpreter

from agentreach.wire import exact_json
from reach_router.payloads import quantities
from reach_router.payloads.quantities import exact, is_number

# Arithmetic that does not fit these bounds fails at once, instead of rounding or taking long.
MAX_DIGITS = 2000
_EXACT = Context(prec=MAX_DIGITS, Emax=MAX_DIGITS, Emin=-MAX_DIGITS, traps=[Inexact, InvalidOperation])
_LITERAL = re.compile(r"`((?:\\.|[^`\\])*)`", re.DOTALL)


def search(expression: str, value: Any) -> Any:
    """`value` is as `exact_json` reads it. Raises ValueError, TypeError, ArithmeticError or RecursionError."""
    return _INTERPRETER.search(expression, value)


@lru_cache(maxsize=1024)
def _parse(expression: str) -> Any:
    return _Parser(expression).tree()


class _Parser(Parser):
    """Reads each JSON literal again from its text, because the lexer rounds to floats."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self._text = text

    def tree(self) -> Any:
        # parse() would share its cache with ordinary expressions.
        return self._do_parse(self._text).parsed  # type: ignore[attr-defined]

    def _token_nud_literal(self, token: Any) -> Any:
        value = token["value"]
        if not isinstance(value, str) and (written := _LITERAL.match(self._text, token["start"])):
            value = exact_json.loads(written[1].replace("\\`", "`"), as_written=True)
        return {"type": "literal", "value": value, "children": []}


class ExactFunctions(Functions):
    """The standard functions, and `omit`. All that compare do it through `equal` and `sort_keys`."""

    average_digits = 17
    """How many more digits than the sum an average may have."""

    def equal(self, left: Any, right: Any) -> bool:
        if is_number(left) and is_number(right):
            return exact(left) == exact(right)
        if isinstance(left, list) and isinstance(right, list):
            return all([len(left) == len(right), *map(self.equal, left, right)])
        if isinstance(left, dict) and isinstance(right, dict):
            shared = [self.equal(left[key], right[key]) for key in left.keys() & right.keys()]
            return left.keys() == right.keys() and all(shared)
        return type(left) is type(right) and left == right

    def sort_keys(self, values: list[Any]) -> list[Any] | None:
        """None if the values have no order. Other text than quantities is ordered by its letters."""
        return quantities.sort_keys(values) or (values if all(isinstance(each, str) for each in values) else None)

    def _sorted(self, items: list[Any], expref: Any = None, *, reverse: bool = False) -> list[Any]:
        keys = self.sort_keys([expref.visit(expref.expression, item) for item in items] if expref else items)
        if keys is None:
            raise TypeError("values of different types have no order")
        return [items[index] for index in sorted(range(len(items)), key=keys.__getitem__, reverse=reverse)]

    @signature({"types": ["array-number", "array-string"]})
    def _func_sort(self, items: Any) -> Any:
        return self._sorted(items)

    @signature({"types": ["array"]}, {"types": ["expref"]})
    def _func_sort_by(self, items: Any, expref: Any) -> Any:
        return self._sorted(items, expref)

    @signature({"types": ["array-number", "array-string"]})
    def _func_min(self, items: Any) -> Any:
        return self._func_min_by(items, None)

    @signature({"types": ["array"]}, {"types": ["expref"]})
    def _func_min_by(self, items: Any, expref: Any) -> Any:
        return self._sorted(items, expref)[0] if items else None

    @signature({"types": ["array-number", "array-string"]})
    def _func_max(self, items: Any) -> Any:
        return self._func_max_by(items, None)

    @signature({"types": ["array"]}, {"types": ["expref"]})
    def _func_max_by(self, items: Any, expref: Any) -> Any:
        return self._sorted(items, expref, reverse=True)[0] if items else None

    @signature({"types": ["array", "string"]}, {"types": []})
    def _func_contains(self, subject: Any, search: Any) -> bool:
        if isinstance(subject, str):
            return search in subject
        return True in [self.equal(item, search) for item in subject]

    @signature({"types": ["array-number"]})
    def _func_sum(self, numbers: Any) -> float:
        return _as_json(_total(numbers))

    @signature({"types": ["array-number"]})
    def _func_avg(self, numbers: Any) -> float | None:
        total = _total(numbers)
        # This rounding never crosses or lands on a number with fewer digits, so comparisons stay right.
        context = Context(prec=len(total.as_tuple().digits) + self.average_digits, rounding=ROUND_05UP)
        return _as_json(context.divide(total, len(numbers))) if numbers else None

    @signature({"types": ["number"]})
    def _func_abs(self, number: Any) -> float:
        return _as_json(exact(number).copy_abs())

    @signature({"types": ["number"]})
    def _func_ceil(self, number: Any) -> float:
        return _as_json(exact(number).to_integral_value(ROUND_CEILING))

    @signature({"types": ["number"]})
    def _func_floor(self, number: Any) -> float:
        return _as_json(exact(number).to_integral_value(ROUND_FLOOR))

    @signature({"types": ["object", "null"]}, {"types": ["string"], "variadic": True})
    def _func_omit(self, members: Any, *names: str) -> dict[str, Any]:
        """Not in the standard, which cannot drop a key without naming all others and making the absent ones null."""
        return {key: value for key, value in (members or {}).items() if key not in names}

    @signature({"types": []})
    def _func_to_number(self, value: Any) -> Any:
        if not isinstance(value, str):
            return value if is_number(value) else None
        try:
            return _as_json(Decimal(value))
        except InvalidOperation:
            return None

    @signature({"types": []})
    def _func_to_string(self, value: Any) -> str:
        return value if isinstance(value, str) else exact_json.dumps(value).decode()


class Interpreter(TreeInterpreter):
    def __init__(self, functions: ExactFunctions) -> None:
        super().__init__(Options(custom_functions=functions))
        self._exact = functions

    def search(self, expression: str, value: Any) -> Any:
        return self.visit(_parse(expression), value)

    def visit_comparator(self, node: Any, value: Any) -> bool | None:
        operands = [self.visit(child, value) for child in node["children"]]
        if node["value"] in ("eq", "ne"):
            return self._exact.equal(*operands) is (node["value"] == "eq")
        keys = self._exact.sort_keys(operands)
        return bool(self.COMPARATOR_FUNC[node["value"]](*keys)) if keys else None


def _total(numbers: list[float]) -> Decimal:
    with localcontext(_EXACT):
        return sum(map(exact, numbers), Decimal(0))


def _as_json(number: Decimal) -> float:
    if not number.is_finite():
        raise ValueError("a number is not finite")
    is_integer = int(number.as_tuple().exponent) >= 0 and number.adjusted() < MAX_DIGITS
    return int(number) if is_integer else exact_json.ExactFloat(str(number))


_INTERPRETER = Interpreter(ExactFunctions())
