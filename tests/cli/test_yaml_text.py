"""What the command writes as YAML is read back the same."""

import yaml
from hypothesis import example, given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from reach_cli.render.output import as_yaml

texts = st.text() | st.text("ay1e.:#-'\" \n/$é") | st.sampled_from(["on", "Null", "~", "1e3", "<<", "2027-01-02", "="])
values = st.recursive(
    st.none() | st.booleans() | st.integers() | texts,
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner),
    max_leaves=6,
)


@given(values)
@example({"k" * 2000: [{"k" * 2000: {"a": 1.5}}], "a:": "a: b", "b": "a #b", "c": "\x85\u2028"})
def test_both_versions_of_yaml_read_it_back(value):
    text = as_yaml(value)
    assert YAML(typ="safe", pure=True).load(text) == value == yaml.safe_load(text)
