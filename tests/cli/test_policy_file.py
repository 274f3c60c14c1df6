"""Policy files as people write them and editors save them."""

import json

import pytest

from agentreach import ReachError
from reach_cli import policy_file

DOCUMENT = {"capabilities": {"天气": {"description": "rain 🌧", "split": [{"version": "1.10", "weight": 9}]}}}
YAML = (
    "# note\ncapabilities:\n  天气:\n    description: rain 🌧\n    split:\n    - version: 1.10 # new\n      weight: 9\n"
)
BOMB = "x-0: &a0 {a: b}\n" + "".join(f"x-{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}, *a{n}]}}\n" for n in range(40))


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "p.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return policy_file.load(str(tmp_path / "p.yaml"))

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "text",
    [YAML, f"---\n{YAML}---\n# end\n", json.dumps({"$schema": "s.json", **DOCUMENT}, indent="\t")],
    ids=["yaml", "documents", "json"],
)
def test_how_a_file_was_saved_does_not_matter(load, text, newline, encoding):
    assert load(text.replace("\n", newline).encode(encoding)) == DOCUMENT


@pytest.mark.parametrize("text", ["1.10", "010", "007", "no", "on", "true", "1e3", "0x1F", "2027-01-02", "12:30"])
def test_text_stays_as_typed(load, text):
    loaded = load(f"capabilities:\n  {text}:\n    description: {text}\n    split: [{{version: {text}, weight: 1}}]")
    assert loaded == {"capabilities": {text: {"description": text, "split": [{"version": text, "weight": 1}]}}}


def test_a_payload_has_only_the_types_of_json(load):
    typed = "[2027-01-02, 007, no, '5', !!str 6, 1.0, 9007199254740993, true, null, {1: .inf}]"
    loaded = load(f"capabilities: {{a: {{fallback: {{payload: {typed}}}}}}}")["capabilities"]["a"]["fallback"]
    expected = '["2027-01-02", "007", "no", "5", "6", 1.0, 9007199254740993, true, null, {"1": ".inf"}]'
    assert json.dumps(loaded["payload"]) == expected


@pytest.mark.parametrize("escape", ["", "\\ud83c\\udf27"])
def test_a_large_file_is_read_as_a_small_one_is(load, escape):
    typed = f'[2027-01-02, 007, no, on, "5{escape}", 1e3, 1.10, true, ~, {{<<: {{a: 1}}, b: 0o7}}]'
    text, padding = f"capabilities: {{a: {{fallback: {{payload: {typed}}}}}}}\n", "# padding\n" * 10_000
    assert repr(load(padding + text)) == repr(load(text))
    with pytest.raises(ReachError, match=r"p\.yaml:10002: .*unknown key 'strikt'"):
        load(f"{padding}{text}strikt: true")


def test_numbers_and_booleans_are_read_where_they_are_expected(load):
    loaded = load("capabilities: {a: {timeout: '2.5', max_concurrency: 1e3, idempotent: yes, retry_on: ['503']}}")
    assert loaded["capabilities"]["a"] == {
        "timeout": 2.5,
        "max_concurrency": 1000,
        "idempotent": True,
        "retry_on": [503],
    }


def test_a_duration_is_a_number_or_has_a_unit(load):
    loaded = load("capabilities: {a: {human: {channel: 007, expires: 24h, remind: '90'}}}")
    assert loaded["capabilities"]["a"]["human"] == {"channel": "007", "expires": "24h", "remind": 90}


def test_anchors_merge_and_blanks_are_defaults(load):
    loaded = load(
        "x-one: &one {timeout: fast, description: one}\nx-two: &two {timeout: slow, max_concurrency: 2}\n"
        "capabilities:\n  a: {description: own, <<: [*one, *two]}\n  b:\n  c:\n    retry:\n"
    )
    merged = {"timeout": "fast", "max_concurrency": 2, "description": "own"}
    assert loaded == {"capabilities": {"a": merged, "b": {}, "c": {}}}


@pytest.mark.parametrize(
    ("entry", "line", "said"),
    [
        ("timout: 1", 3, "capabilities.a: unknown key 'timout'; did you mean 'timeout'?"),
        ("human: {channel: a, expires: 1 day}", 3, "human.expires: expected a duration"),
        ("human: {expires: 1d}", 3, "'channel' is missing"),
        ("retry: {zzz: 1}", 3, "the keys here are max_retries"),
        ("timeout: 1\n    timeout: 2", 4, "duplicate key 'timeout', also on line 3"),
        ("timeout: fsat", 3, "did you mean 'fast'?"),
        ("strategy: round-robin", 3, "did you mean 'round_robin'?"),
        ("idempotent: ture", 3, "did you mean 'true'?"),
        ("max_concurrency: 1.5", 3, "expected a whole number, not 1.5"),
        (
            "split:\n    - {version: a, weight: 1}\n    - {version: b, weight: 9%}",
            5,
            "split[1].weight: expected a number",
        ),
        ("split:\n    - version:\n      weight: 1", 4, "'version' is missing"),
        ("split: {version: a}", 3, "expected a list"),
        ("rate_limit: {burst: 1}", 3, "per_second or per_minute"),
        ("timeout: 1e999", 3, "too large"),
        ("description: !include x", 3, "'!include' is not supported"),
        ("description: a: b", 3, "in quotes"),
        ('description: "\\ud83c"', 3, "half of a character"),
        ("\ttimeout: 1", 3, "a tab: use spaces"),
        ("timeout:\xa01\n    description: a", 4, "line 3 has a no-break"),
        ("// note\n    timeout: 1", 4, "line 3 has a comment"),
        ("timeout: 1\n---\ncapabilities: {}", 5, "second document"),
    ],
)
def test_a_mistake_is_refused_with_its_line(load, entry, line, said):
    with pytest.raises(ReachError) as refusal:
        load(f"capabilities:\n  a:\n    {entry}\n")
    assert f"p.yaml:{line}: " in refusal.value.message and said in refusal.value.message


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (BOMB, "aliases written out"),
        (b"#" * (8 * 1024 * 1024 + 1), "limit of 8 MiB"),
        ("x-a: &a [*a]", "contains itself"),
        ("[" * 5000, "nested too deeply"),
        (YAML.encode("gb18030"), "save the file as UTF-8"),
        ("- a", "expected keys and values, not a list"),
    ],
    ids=["bomb", "large", "cycle", "deep", "gbk", "list"],
)
def test_what_cannot_be_a_policy_is_refused(load, content, said):
    with pytest.raises(ReachError, match=said):
        load(content)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [("approval:", "empty"), ("human:", "empty"), ("approval: {channel: desk, when: amount > 500}", "backticks")],
)
def test_a_gate_that_is_written_wrongly_is_refused(tmp_path, line, complaint):
    (tmp_path / "policy.yaml").write_text(f"capabilities:\n  refund:\n    {line}\n")
    with pytest.raises(ReachError, match=f":3: .*{complaint}"):
        policy_file.load(str(tmp_path / "policy.yaml"))
