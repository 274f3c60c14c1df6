"""Any id and any schema give a tool that vendors accept, and that takes what its capability takes."""

import re

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentreach import ReachError
from agentreach.client.tool_schemas import Arguments, tool_names

INTEGER = {"type": "integer"}
# Each with a payload that fits and one that does not.
SCHEMAS = {
    "string": ({"type": "string"}, "a", 1),
    "union": ({"anyOf": [{"type": "object", "required": ["a"]}, INTEGER]}, 1, {}),
    "object of alternatives": ({"type": "object", "properties": {}, "oneOf": [{"required": ["a"]}]}, {"a": 1}, {}),
    "map": ({"type": "object", "additionalProperties": INTEGER}, {"payload": 1}, {"a": "x"}),
    "odd field": ({"type": "object", "properties": {"filter[a]": INTEGER}}, {"filter[a]": 1}, {"filter[a]": "x"}),
    "reserved field": ({"properties": {"reach_resume": INTEGER}}, {"reach_resume": 1}, {"reach_resume": "x"}),
    "field named as a keyword": ({"properties": {"definitions": INTEGER}}, {"definitions": 1}, {"definitions": "x"}),
    "recursive list": ({"type": "array", "items": {"$ref": "#"}}, [[[]]], [[1]]),
    "recursive object": ({"type": "object", "properties": {"next": {"$ref": "#"}}}, {"next": {}}, {"next": 1}),
    "recursive model": (
        {"$ref": "#/$defs/N", "$defs": {"N": {"type": "object", "properties": {"n": {"$ref": "#/$defs/N"}}}}},
        {"n": {"n": {}}},
        {"n": {"n": 1}},
    ),
    "old definitions": (
        {"properties": {"a": {"$ref": "#/definitions/a~1b"}}, "definitions": {"a/b": INTEGER}},
        {"a": 1},
        {"a": "x"},
    ),
    "dangling": ({"properties": {"a": {"$ref": "#/nowhere"}, "b": INTEGER}}, {"a": 1}, {"b": "x"}),
}


@pytest.mark.parametrize(("schema", "right", "wrong"), SCHEMAS.values(), ids=SCHEMAS)
def test_the_arguments_fit_when_the_payload_does(schema, right, wrong):
    form = Arguments(schema)
    assert form.schema["type"] == "object" and not form.schema.keys() & {"$ref", "anyOf", "oneOf", "allOf"}
    assert all(re.fullmatch(r"[\w.-]+", field) for field in form.schema["properties"])
    assert set(re.findall(r"'\$ref': '(.*?)'", str(form.schema))) <= {
        f"#/$defs/{n}" for n in form.schema.get("$defs", ())
    }
    wrap = (lambda payload: {"payload": payload}) if "payload" in form.schema["properties"] else (lambda same: same)
    validator = jsonschema.Draft202012Validator(form.schema)
    assert validator.is_valid(wrap(right)) and not validator.is_valid(wrap(wrong))
    assert form.payload(wrap(right)) == right


def test_without_a_schema_the_arguments_may_be_the_payload():
    assert Arguments(None).payload({"sku": "A"}) == Arguments(None).payload({"payload": {"sku": "A"}}) == {"sku": "A"}
    with pytest.raises(ReachError, match="one argument"):
        Arguments({"type": "string"}).payload({"text": "a"})


@given(st.sets(st.text("a1._-:天", min_size=1, max_size=3) | st.text("a.", min_size=64, max_size=128)))
def test_names_are_accepted_and_distinct(ids):
    names = tool_names(sorted(ids))
    assert len(set(names)) == len(ids)
    assert all(re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name) for name in names)


def test_a_name_stays_readable():
    assert tool_names(["crm.get", "check-stock"]) == ["crm_get", "check-stock"]
    assert re.fullmatch("a_b_[0-9a-f]{8} a_b", " ".join(tool_names(["a.b", "a_b"])))
