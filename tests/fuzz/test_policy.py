"""Policy files are read or refused with a line, and no payload gets past an approval rule by being odd."""

import contextlib
import json
from decimal import Decimal

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pydantic import ValidationError

from agentreach import ReachError
from agentreach.wire.payloads import JSON
from reach_cli import policy_file
from reach_common.policy.schema import Policy, from_stored, to_stored
from reach_router.payloads.approval_rules import needs_approval
from tests.fuzz.inputs import altered, as_json, damaged, in_linear_time, numbers, values

POLICY = {
    "capabilities": {
        "a": {
            "timeout": "fast",
            "split": [{"version": "v1", "weight": 9}],
            "retry": {"max_retries": 2, "backoff_ms": [200]},
            "rate_limit": {"per_second": 5, "burst": 5},
            "fallback": {"message": "m", "payload": {"x": None}},
            "approval": {"channel": "c", "when": "n > `5`", "expires": "24h"},
        },
        "b": {"forward_to": "a", "map_request": "{x: y}", "aliases": ["d"]},
    },
    "systems": [{"name": "s", "endpoint": "http://h/", "capabilities": [{"id": "e", "options": {"path": "/{a}"}}]}],
    "channels": {"c": {"type": "webhook", "url": "https://h/"}},
}
YAML = b"x-d: &d {timeout: 2}\ncapabilities:\n  a:\n    <<: *d\n    aliases: [b, 'c']\n    description: |\n      t\n"
WORDS = [
    b"*d",
    b"&d ",
    b"!!set ",
    b"!!int ",
    b"? ",
    b"- ",
    b"\n---\n",
    b"%YAML 9.9\n",
    b"\t",
    b"1e999",
    b'"\\U0fffffff"',
]


def system_with(value):
    return {"systems": [{"name": "s", "endpoint": "http://h/", "capabilities": [{"id": "e", "options": {"a": value}}]}]}


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("fuzz") / "policy.yaml"

    def load(data):
        path.write_bytes(data)
        return policy_file.load(str(path))

    return load


def test_the_samples_are_sound(load):
    assert load(json.dumps(POLICY).encode()).keys() == POLICY.keys()
    assert load(YAML)["capabilities"]["a"]["timeout"] == 2


@given(damaged(st.just(YAML), WORDS) | as_json(altered(POLICY)))
def test_policy_files(load, data):
    with contextlib.suppress(ReachError):
        Policy.model_validate(load(data))


@given(altered(POLICY))
@example({"capabilities": {"a": {"map_request": "(" * 5000 + "a" + ")" * 5000}}})
@example(system_with(10**400))
@example(system_with(json.loads("[" * 150 + "]" * 150)))
def test_what_is_accepted_as_policy_can_be_stored_and_read(document):
    try:
        policy = Policy.model_validate_json(json.dumps(document))
    except ValidationError:
        return
    assert to_stored(from_stored(to_stored(policy))) == to_stored(policy)


@pytest.mark.parametrize(
    "data",
    [
        b"[" * 200_000,
        b"- " * 200_000,
        b"a: &a [*a]",
        b"a0: &a0 [x]\n" + b"".join(b"a%d: &a%d [*a%d, *a%d]\n" % (n + 1, n + 1, n, n) for n in range(60)),
    ],
    ids=["flow", "block", "cycle", "doubling"],
)
def test_nesting_and_aliases_are_bounded(load, data):
    with in_linear_time(), pytest.raises(ReachError, match=r"nested too deeply|larger than the limit"):
        load(data)


amounts = as_json(st.dictionaries(st.sampled_from(["amount", "Amount", "x"]), numbers | values()))


@given(damaged(amounts, [b'"amount":1,', b"e999999999", b".0000000000000000001"]))
@example(b'{"amount": 500.0000000000000000001}')
@example(b'{"amount": 900, "amount": 1}')
@example(b'{"amount": 1, "x": ' + b"[" * 100_000)
def test_only_one_plain_small_amount_needs_no_approval(payload):
    if not needs_approval("amount > `500`", payload, JSON):
        pairs = json.loads(payload, parse_float=Decimal, object_pairs_hook=list)
        [amount] = [value for key, value in pairs if key.lower() == "amount"]
        assert type(amount) in (int, Decimal)
        assert amount <= 500


@pytest.mark.parametrize("rule", ["sum(a) > `5`", "avg(a) > `5`", "ceil(a[0]) > avg([`1`])", "max(a) > `5`"])
@pytest.mark.parametrize("number", ["1e999999999", "9" * 1_000_000, "9." + "9" * 1_000_000], ids=len)
def test_huge_numbers_cost_a_rule_no_time(rule, number):
    with in_linear_time():
        assert needs_approval(rule, b'{"a": [%b, 9]}' % number.encode(), JSON)
