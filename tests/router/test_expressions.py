"""Mappings and error rules compare and compute by exact value."""

import pytest

from agentreach import ReachError
from reach_common.policy.systems import ErrorRule
from reach_router.payloads import error_rules, mappings

JSON = "application/json"


@pytest.mark.parametrize(
    ("expression", "payload", "mapped"),
    [
        ("[?@ > '500']", '["99", "1000.00"]', '["1000.00"]'),
        ("[?@ > `500`]", '["99", "1000.00", 500.00000000000000001, null]', '["1000.00",500.00000000000000001]'),
        ("[?@ == `1`]", '[1.0, 1.000000000000000001, true, "1"]', "[1.0]"),
        ("[max(@), min(@), sort(@)]", '["9", "10"]', '["10","9",["9","10"]]'),
        ("sort(@)", '["b", "9", "10"]', '["10","9","b"]'),
        ("sort_by(@, &p)[*].p", '[{"p": "10"}, {"p": "9"}]', '["9","10"]'),
        ("[max(@), max_by(@, &p), avg(@), sum(@)]", "[]", "[null,null,null,0]"),
        ("[sum(@), avg(@)]", "[0.1, 0.2]", "[0.3,0.15]"),
        ("[abs(@), ceil(@), floor(@)]", "-1.000000000000000001", "[1.000000000000000001,-1,-2]"),
        ("map(&to_number(@), @)", '["1.234567890123456789", "007", "x", true]', "[1.234567890123456789,7,null,null]"),
        ("[to_string(@), `1e400`]", "1.000000000000000001", '["1.000000000000000001",1e400]'),
    ],
)
def test_a_mapping_is_exact(expression, payload, mapped):
    assert mappings.apply("map_reply", [expression], payload.encode(), JSON).decode() == mapped


@pytest.mark.parametrize(("expression", "payload"), [("to_number(@)", b'"NaN"'), ("sum(@)", b"[1, 1e999999999]")])
def test_a_mapping_with_no_exact_result_fails(expression, payload):
    with pytest.raises(ReachError, match="map_reply failed"):
        mappings.apply("map_reply", [expression], payload, JSON)


@pytest.mark.parametrize("when", ["code >= '500'", "code >= `500`"])
def test_an_error_rule_orders_a_code_in_text_by_its_value(when):
    rules = [ErrorRule(when=when, code="REJECTED")]
    assert error_rules.judge_reply(rules, b'{"code": "1000"}', JSON).code == "REJECTED"
    assert error_rules.judge_reply(rules, b'{"code": "99"}', JSON) is None
