"""A number that no float can hold keeps its digits in the SDK, and every other number is a plain float."""

import copy
import dataclasses
import json
import pickle
from datetime import date
from decimal import Decimal
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json

from agentreach import ReachError
from agentreach.agent.handlers import Handler
from agentreach.wire import payloads

LONG = ["1.000000000000000001", "9007199254740993.0", "1e400", "-1E+400", "1e-400", "3e-324", "1e" + "9" * 30]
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
def test_no_number_changes_its_value(text):
    assert Decimal(payloads.encode(decoded(text))[0].decode()) == Decimal(text)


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
    def handle(payload: annotation): ...

    return Handler(handle).parse(text.encode(), payloads.JSON)


@pytest.mark.parametrize("text", ["1.234567890123456789", "1.10", "12345678901234567890123", "1E+400"])
def test_a_handlers_decimal_gets_the_same_digits(text):
    assert str(parsed(Decimal, text)) == text
    assert str(parsed(list[Line], f'[{{"price": {text}}}]')[0].price) == text
    assert str(parsed(Order, f'{{"day": "2027-02-03", "prices": {{"a": [{text}]}}}}').prices["a"][0]) == text


def test_a_typed_handler_passes_on_what_it_does_not_type():
    assert payloads.encode(parsed(dict, '{"a":1e400}'))[0] == b'{"a":1e400}'
    assert b'"rest":1.000000000000000001' in payloads.encode(parsed(Order, '{"rest":1.000000000000000001}'))[0]


@pytest.mark.parametrize("text", ['{"cents": 1.000000000000000001}', '{"count": "1", "cents": 1.10}', "{"])
def test_a_long_number_loosens_no_check(text):
    with pytest.raises(ReachError, match="does not fit"):
        parsed(Order, text)
