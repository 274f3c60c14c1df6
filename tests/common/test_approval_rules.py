"""Approval is skipped only when the rule is certainly false."""

import json
from decimal import Decimal

import jmespath
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from reach_router.payloads.approval_rules import needs_approval

JSON = "application/json"
LARGE = "amount > `500`"
UNORDERED = [json.dumps(text) for text in ("1,000.00", " 1e3", "1\n", "NaN", "inf", "１", "", "01", "1_0", "$1")]


def asks(when, payload):
    return needs_approval(when, payload.encode(), JSON)


@pytest.mark.parametrize(
    ("when", "template", "passes", "stopped"),
    [
        (LARGE, '{"amount": %s}', "500.0", ["501", "500.00000000000001", "1e999", "1e999999999", "1e" + "9" * 30]),
        (LARGE, '{"amount": %s}', "-1e999999999", ['"900"', '"1"', "true", "[900]", "null", "NaN", "-Infinity"]),
        (LARGE, '{"amount": 1, %s}', '"b": 1', ['"amount": 1', '"Amount": 9', '"\\u0061mount": 1', '"b": NaN']),
        (LARGE, '{"amount": 1, "b": %s}', "[[]]", ['{"k": 1, "K": 1}', "[" * 100_000 + "]" * 100_000]),
        (LARGE, "%s", '{"amount": 1}', ["", "{}", "[]", "null", "{", '\ufeff{"amount": 1}']),
        ("a > `9007199254740992`", '{"a": %s}', "9007199254740992", ["9007199254740993", "9007199254740993.0"]),
        ("a != `0.1`", '{"a": %s}', "0.10", ["0.10000000000000001"]),
        ("a >= `0.10000000000000001`", '{"a": %s}', "0.1", ["0.10000000000000001"]),
        ("a == 'USD'", '{"a": %s}', '"EUR"', ['"USD"', "840", '["USD"]']),
        ("a == `[900]`", '{"a": %s}', "[1]", ['["900"]', "[900.0]"]),
        ("a && b", '{"a": false%s}', ', "b": true', ["", ', "b": 0', ', "b": null']),
        ("!(a || b)", '{"a": true%s}', ', "b": false', ["", ', "b": ""']),
        ("!a", '{"a": %s}', "true", ["false", "1", '"yes"']),
        ("a", '{"a": %s}', "false", ["0", '""', "[]"]),
        ("length(a[?p > `500`]) > `0`", '{"a": [{"p": 1}, %s]}', '{"p": 2.5}', ['{"p": 501}', "{}", '{"p": "1"}', "7"]),
        ("sum(a[*].p) > `0.3`", '{"a": [{"p": 0.1}, %s]}', '{"p": 0.2}', ['{"p": 0.21}', "{}", '{"p": 1e-999999999}']),
        ("sum(a[?k].p) > `5`", '{"a": [%s]}', '{"k": false, "p": 9}', ['{"k": false}', '{"k": "", "p": 1}']),
        ("contains(a, 'x')", '{"a": %s}', '["y"]', ['["x"]', '"axb"', '[["x"]]', "[null]", "1"]),
        ("avg(a) > `1`", '{"a": %s}', "[1, 0.5, 0.5]", ["[]", "[1, 1.1]", "[-1e999999999]"]),
        ("ceil(a) > `5`", '{"a": %s}', "-1e999999999", ["5.1", "1e999999999"]),
        ("floor(abs(a)) > `5`", '{"a": %s}', "-5.9", ["-6", "1e999999999"]),
        ("max_by(a, &p).p > `5`", '{"a": [{"p": 1}, %s]}', '{"p": 4.5}', ['{"p": 5.5}', "{}"]),
        ("to_number(a) > `5`", '{"a": %s}', '"4.5"', ['"5.00000000000000001"', '"NaN"', '"true"']),
        ("to_string(a) == '1.5'", '{"a": %s}', "2", ["1.5"]),
        ("type(a) != 'number'", '{"a": %s}', "1.5", ['"1"']),
        ("a > b", '{"a": %s, "b": "500.00"}', '"99.00"', ['"1000.00"', '"1E+3"', '"500.0000000000000000001"', "1"]),
        ("a > '500'", '{"a": %s}', '"9e-999999999"', ['"1e999999999"', '"1e%s"' % ("9" * 30), *UNORDERED]),
        ("a < '500'", '{"a": %s}', '"1000"', ['"99"', '"-1000"', *UNORDERED]),
        ("a > 'm'", "%s", None, ['{"a": "a"}', '{"a": "z"}']),
        ("a == '1000'", '{"a": %s}', '"0999"', ['"1000.00"', '"1e3"', '"1,000.00"', '" 1e3"', '"１０００"', '"NaN"']),
        ("a == '1000'", '{"a": %s}', '"none"', ['"USD 1000"', '"0x3e8"', '"一千"', '"1e%s"' % ("9" * 30), "1000"]),
        ("a == '1,000'", '{"a": %s}', '"none"', ['"1000"', '"1,000.00"']),
        ("a != '500'", '{"a": %s}', '"500"', ['"500.00"', '"5e2"', "500"]),
        ("a == 'A-1'", '{"a": %s}', '"A-2"', ['"A-1"']),
        ('a == `{"p": ["5"]}`', '{"a": {"p": [%s]}}', '"6"', ['"5.0"']),
        ("contains(a, '500')", '{"a": [%s]}', '"5000"', ['"500.0"']),
        ("max(a) > '500'", '{"a": ["9", %s]}', '"99"', ['"1000"', '"1,000"']),
        ("min(a) < '50'", '{"a": ["100", %s]}', '"60"', ['"9"', '"x"']),
        ("sort(a)[-1] > '500'", '{"a": ["9", %s]}', '"99"', ['"1000"', '"2027-01-01"']),
        ("sort_by(a, &p)[-1].k", '{"a": [{"p": "9", "k": false}, {"p": %s, "k": true}]}', '"8"', ['"10"', "1"]),
        ("max_by(a, &p).k", '{"a": [{"p": "9", "k": false}, {"p": %s, "k": true}]}', '"8"', ['"10"', '" 8"']),
        ("min_by(a, &p).k", '{"a": [{"p": "10", "k": false}, {"p": %s, "k": true}]}', '"11"', ['"9"']),
        ("length(a[?@ > '500']) > `0`", '{"a": [%s]}', '"99"', ['"1000"']),
        ("to_string(a) > '500'", '{"a": %s}', "99", ["1000"]),
        ("sum(map(&to_number(@), a)) > `0.3`", '{"a": ["0.1", %s]}', '"0.2"', ['"0.21"', '" 0.1"', '"1e-9999"']),
        ("avg(a) > `0.%s`" % ("6" * 60), '{"a": %s}', "[0, 1]", ["[0, 1, 1]"]),
        ("a > '2027-06-30'", '{"a": %s}', '"2027-06-29"', ['"2027-07-01"', '"2027-02-30"', '"1/7/2027"', '"1"']),
        ("a > '2027-06-30T12:00:00Z'", '{"a": "2027-06-30T%s"}', "19:00+08:00", ["08:00:00-05:00", "01:00:00"]),
        ("a == '2027-06-30T12:00:00Z'", '{"a": "2027-06-30T%s"}', "12:00+08:00", ["20:00:00+08:00"]),
        ("a > '17:00'", '{"a": %s}', '"09:30:15"', ['"17:01"', '"9:30"']),
    ],
)
def test_only_a_certain_false_skips_approval(when, template, passes, stopped):
    assert passes is None or asks(when, template % passes) is False
    for value in stopped:
        assert asks(when, template % value) is True, value[:50]


@pytest.mark.parametrize("when", [None, "", "amount >", "unknown(amount)", "(" * 5000 + "`false`" + ")" * 5000])
def test_an_absent_or_broken_rule_asks(when):
    assert asks(when, '{"amount": 1}')


def test_only_utf8_json_is_judged():
    small = '{"amount": 1}'
    for label in ("", JSON, 'application/x+json; Charset="UTF-8"'):
        assert not needs_approval(LARGE, small.encode(), label)
    for label in ("text/plain", f"{JSON}; charset=utf-7", f"{JSON}; charset=utf-8; charset=gbk"):
        assert needs_approval(LARGE, small.encode(), label)
    assert needs_approval(LARGE, small.encode("utf-16"), JSON)


comparisons = st.builds(
    "{} {} `{}`".format, st.sampled_from("xyz"), st.sampled_from(["<", "<=", "==", "!=", ">"]), st.integers(-2, 2)
)
rules = st.recursive(
    comparisons,
    lambda rule: (
        st.builds("!({})".format, rule) | st.builds("({} {} {})".format, rule, st.sampled_from(["&&", "||"]), rule)
    ),
    max_leaves=5,
)
numbers = st.integers(-2, 2) | st.sampled_from([-0.5, 0.1, 1.0])


@seed(1)
@settings(max_examples=200, deadline=None, database=None)
@given(rules, st.fixed_dictionaries(dict.fromkeys("xyz", numbers)), st.sampled_from([None, "1", True, [1], {}]))
def test_sound_payloads_follow_jmespath_and_spoiled_ones_ask(when, payload, spoiled):
    assert asks(when, json.dumps(payload)) is jmespath.search(when, payload)
    for name in payload.keys() & set(when):
        assert asks(when, json.dumps({**payload, name: spoiled}))
        assert asks(when, json.dumps({key: value for key, value in payload.items() if key != name}))


amounts = st.decimals(allow_nan=False, allow_infinity=False) | st.sampled_from([Decimal("1E+3"), Decimal("1000.00")])


@given(amounts, amounts)
def test_decimals_as_the_sdk_sends_them_are_ordered_by_value(amount, limit):
    assert asks("amount > limit", json.dumps({"amount": str(amount), "limit": str(limit)})) is (amount > limit)
