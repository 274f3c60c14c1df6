"""A number that no float can hold keeps its digits in the SDK, and every other number is a plain float."""

import copy
import dataclasses
import enum
import json
import pickle
import sys
import uuid
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, TypeVar

import pydantic
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_serializer, model_validator
from pydantic_core import to_json

from agentreach import ReachError
from agentreach.agent.typed_payloads import TypedPayloads
from agentreach.wire import payloads

LONG = [
    "1.000000000000000001",
    "9007199254740993.01",
    "123456789012345678e2",
    "1e400",
    "-1E+400",
    "1e-400",
    "3e-324",
    "1e" + "9" * 30,
]
numbers = st.from_regex(r"-?(0|[1-9][0-9]{0,19})(\.[0-9]{1,20})?([eE][+-]?[0-9]{1,3})?", fullmatch=True)


def decoded(text):
    return payloads.decode(text.encode(), payloads.JSON)


@pytest.mark.parametrize("text", LONG)
def test_a_long_number_is_a_float_that_is_sent_on_with_its_digits(text):
    document = f'{{"a":[{text},0.5,"{text}","NaN"]}}'
    value = decoded(document)
    assert (value["a"][0], str(value["a"][0])) == (float(text), text)
    for same in (value, copy.deepcopy(value), pickle.loads(pickle.dumps(value))):
        assert payloads.encode(same)[0].decode() == document


@given(numbers)
def test_a_number_keeps_its_value_unless_a_program_may_have_printed_it_for_a_double(text):
    if Decimal(payloads.encode(decoded(text))[0].decode()) != Decimal(text):
        assert len(Decimal(text).as_tuple().digits) <= 17
        assert sys.float_info.min <= abs(float(text)) <= sys.float_info.max


def test_a_double_printed_with_17_digits_is_a_plain_float():
    text = "[3.3333333333333333, 0.10000000000000001, -0.00033333333333333333, 3.3333333333333333e-300]"
    assert yaml.safe_load(yaml.safe_dump(decoded(text))) == json.loads(text)
    assert {type(each) for each in decoded(text[:-1] + ", 1e400]")[:-1]} == {float}


def test_usual_payloads_are_parsed_once(monkeypatch):
    rows = [{"id": str(uuid.uuid5(uuid.NAMESPACE_DNS, str(n))), "score": -1 / 7 ** (n % 30)} for n in range(2000)]
    text = json.dumps(rows)
    monkeypatch.delattr(json, "loads")
    assert decoded(text) == parsed(list[dict], text) == rows
    assert parsed(list[float], "[1.000000000000000001]") == [1]


def test_a_models_serializer_is_given_no_context():
    class Card(BaseModel):
        number: str

        @field_serializer("number")
        def mask(self, number, info):
            return number if info.context is None else info.context.get("mask")

    assert payloads.encode(Card(number="7"))[0] == b'{"number":"7"}'


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False)))
def test_ordinary_numbers_are_plain_floats(floats):
    assert {type(each) for each in decoded(json.dumps(floats)) + decoded("[1.50, 2.00000000000000000000]")} == {float}


def test_other_writers_see_a_float_and_infinity_is_still_refused():
    value = decoded("[1.000000000000000001]")
    assert (json.dumps(value), to_json(value)) == ("[1.0]", b"[1.0]")
    with pytest.raises(ReachError, match="not valid JSON"):
        payloads.encode([*value, float("inf")])


@dataclasses.dataclass
class Line:
    price: Decimal


class Order(BaseModel):
    model_config = ConfigDict(strict=True)
    day: date = date(2027, 1, 1)
    count: int = 0
    cents: Decimal = Field(Decimal(0), decimal_places=2)
    prices: dict[str, tuple[Decimal | None, ...]] = {}
    rest: Any = None


def parsed(annotation, text):
    return TypedPayloads(annotation).parse(text.encode())


@pytest.mark.parametrize("text", ["1.234567890123456789", "1.10", "12345678901234567890123", "1E+400"])
def test_a_handlers_decimal_gets_the_same_digits(text):
    assert str(parsed(Decimal, text)) == text
    assert str(parsed(list[Line], f'[{{"price": {text}}}]')[0].price) == text
    assert str(parsed(Order, f'{{"day": "2027-02-03", "prices": {{"a": [{text}]}}}}').prices["a"][0]) == text


class Unit(enum.Enum):
    KG = "kg"


class Mixed(BaseModel):
    amount: Decimal = Field(alias="sum")
    when: date | str = ""
    limit: Decimal | str = ""
    rate: Decimal | float = 0
    unit: Unit | str = ""
    pair: tuple[uuid.UUID, float] | None = None
    tags: set[int] = set()
    by_day: dict[date, Decimal] = {}
    by_number: dict[int, bool] = {}
    kind: Literal["a"] = "a"
    lines: list[Line] = []
    rest: Any = None
    parts: list["Mixed"] = []


class StrictMixed(Mixed):
    model_config = ConfigDict(strict=True)


@pytest.mark.parametrize("model", [Mixed, StrictMixed])
def test_a_numbers_spelling_changes_nothing_else(model):
    text = """{"sum": 1.5, "when": "2027-01-02", "limit": 1.5, "rate": 1.5, "unit": "kg", "tags": [1], "kind": "a",
        "pair": ["12345678-1234-1234-1234-123456789012", 1.5], "by_day": {"2027-01-02": 1.5}, "by_number": {"1": true},
        "lines": [{"price": 1.5}], "rest": [1.5], "parts": [{"sum": "2", "limit": "5"}]}"""
    short, long = parsed(model, text), parsed(model, text.replace("1.5", "1.50"))
    assert repr(long) == repr(short).replace("Decimal('1.5')", "Decimal('1.50')")


def test_no_field_that_can_hold_a_number_rounds_it():
    for union in (Decimal | float, float | Decimal | None):
        assert parsed(union, "1.234567890123456789") == Decimal("1.234567890123456789")
    assert parsed(list[int], "[9007199254740993.0, 2.0]") == [9007199254740993, 2]
    assert parsed(int, "9.007199254740993e15") == 9007199254740993
    assert list(map(str, parsed(list[Decimal], "[1.1, 1.10, 1.00]"))) == ["1.1", "1.10", "1.00"]
    assert parsed(Annotated[Decimal, Field(gt=1)], LONG[0]) > 1


def test_a_models_validator_runs_once_and_loses_no_digit():
    seen = []

    class Checked(BaseModel):
        price: Decimal
        day: date

        @model_validator(mode="before")
        @classmethod
        def add_day(cls, fields):
            seen.append(fields)
            return fields | {"day": date(2027, 1, 2)}

    assert (str(parsed(Checked, '{"price": 1.10}').price), len(seen)) == ("1.10", 1)


T = TypeVar("T")


class Priced(BaseModel, Generic[T], frozen=True):
    price: T


class Remembering(BaseModel):
    price: Decimal
    _seen: Decimal

    def model_post_init(self, _):
        self._seen = self.price


class Initialised(BaseModel):
    price: Decimal

    def __init__(self, **fields):
        super().__init__(**fields)


@pydantic.dataclasses.dataclass(slots=True, frozen=True)
class Slotted:
    price: Decimal


@pytest.mark.parametrize("kind", [Priced[Decimal], Remembering, Initialised, Slotted, Line])
def test_every_kind_of_model_is_made_as_pydantic_makes_it(kind):
    made = parsed(kind, '{"price": 1.10}')
    assert (type(made), made, str(made.price)) == (kind, kind(price=Decimal("1.10")), "1.10")


def test_a_validator_may_give_a_model_and_a_union_still_tells_models_apart():
    class Basket(BaseModel):
        first: Annotated[Remembering, BeforeValidator(lambda price: Remembering(price=price))]
        second: Mixed | Remembering
        rest: pydantic.RootModel[list[Decimal]]

    basket = parsed(Basket, '{"first": 1.10, "second": {"price": 1.20}, "rest": [1.30]}')
    assert list(map(str, (basket.first.price, basket.second.price, *basket.rest.root))) == ["1.10", "1.20", "1.30"]
    with pytest.raises(ValidationError, match=r"second\.Remembering\.price"):
        parsed(Basket, '{"first": 1.10, "second": {}, "rest": []}')


def test_a_typed_handler_passes_on_what_it_does_not_type():
    assert payloads.encode(parsed(dict, '{"a":1e400}'))[0] == b'{"a":1e400}'
    assert b'"rest":1.000000000000000001' in payloads.encode(parsed(Order, '{"rest":1.000000000000000001}'))[0]


@pytest.mark.parametrize("text", ['{"cents": 1.000000000000000001}', '{"count": "1", "cents": 1.10}', "{"])
def test_a_long_number_loosens_no_check(text):
    with pytest.raises(ValidationError):
        parsed(Order, text)
