"""Parses YAML, of which JSON is a part, into nodes that still know their line and their text as typed."""

import functools
import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import Node
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.resolver import implicit_resolvers

from reach_cli.inputs import Mistake

MAX_BYTES = 8 * 1024 * 1024
_LARGE_BYTES = 64 * 1024
_KINDS = {"str", "int", "float", "bool", "null", "timestamp", "map", "seq", "merge", "value"}
_CAUSES = {
    r"^```": "a Markdown fence: remove it",
    r"^\s*/[/*]": "a comment that does not start with #",
    r"[\xa0\u3000]": "a no-break or full-width space: use plain spaces",
    r"^[\w -]+：": "a full-width colon: use ': '",
    r'^(?!\s*["{}\[\]]).*\t': "a tab: use spaces",
    r"^[\w -]+: [^'\"{\[]*: ": "': ' inside a value: put the value in quotes",
}

Pairs = dict[str, tuple[Node, Node]]


def parse(data: bytes) -> Node | None:
    """The file's one document, if it has any."""
    yaml = YAML(typ="safe", pure=True)
    yaml.composer.warn_double_anchors = False
    try:
        nodes = (len(data) > _LARGE_BYTES and _compose_quickly(data)) or yaml.compose_all(data)
        documents: list[Node] = [node for node in nodes if kind_of(node) != "null"]
    except MarkedYAMLError as error:
        raise _syntax_mistake(error, data) from None
    except ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise Mistake(line, f"this is not text ({error.reason}); save the file as UTF-8") from None
    except (AssertionError, ValueError, OverflowError) as error:
        # The parser's way to refuse an unknown %YAML version, or an escape beyond Unicode.
        raise Mistake(yaml.reader.line + 1, f"not valid YAML or JSON: {error}") from None
    if len(documents) > 1:
        raise Mistake(line_of(documents[1]), "a second document starts here; join the two, or apply each by itself")
    if documents:
        _check_expanded_size(documents[0])
    return documents[0] if documents else None


def _compose_quickly(data: bytes) -> list[Node]:
    """By libyaml, for the policy of a large import. It leaves what it cannot read to the parser that explains why."""
    import yaml  # type: ignore[import-untyped]

    # libyaml's own composer would overflow the stack on deep nesting.
    class Loader(yaml.composer.Composer, yaml.CBaseLoader):  # type: ignore[misc]
        def __init__(self, stream: bytes) -> None:
            yaml.CBaseLoader.__init__(self, stream)
            yaml.composer.Composer.__init__(self)

    for versions, tag, pattern, first in implicit_resolvers:
        if (1, 2) in versions:
            Loader.add_implicit_resolver(tag, pattern, first)
    try:
        return list(yaml.compose_all(data, Loader))
    except yaml.YAMLError:
        return []


def line_of(node: Node) -> int:
    return int(node.start_mark.line) + 1


def form_of(node: Any) -> str:
    """`scalar`, `sequence` or `mapping`, for either parser's nodes."""
    return str(node.id)


def kind_of(node: Node) -> str:
    """What YAML takes the node for, such as `str` or `null`."""
    kind = str(node.tag).removeprefix("tag:yaml.org,2002:")
    if kind not in _KINDS:
        raise Mistake(line_of(node), f"the tag {kind!r:.60} is not supported; if this is text, put it in quotes")
    return kind


def text_of(node: Node) -> str:
    if form_of(node) != "scalar":
        raise Mistake(line_of(node), "a key must be text; put a value that starts with { or [ in quotes")
    try:
        # JSON escapes an emoji as two halves, which the YAML parser leaves apart.
        return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        raise Mistake(line_of(node), "a \\u escape gives only half of a character") from None


def pairs_of(mapping: Node) -> Pairs:
    """The key's and the value's node for each key, with `<<` merged in."""
    own: Pairs = {}
    merged: Pairs = {}
    for key, value in mapping.value:
        if kind_of(key) == "merge":
            for source in value.value if kind_of(value) == "seq" else [value]:
                if form_of(source) != "mapping":
                    raise Mistake(line_of(key), "<< takes an alias of a mapping, such as *defaults, or a list of them")
                merged = pairs_of(source) | merged
        elif (name := text_of(key)) in own:
            raise Mistake(line_of(key), f"duplicate key {name!r:.60}, also on line {line_of(own[name][0])}; keep one")
        else:
            own[name] = key, value
    return merged | own


def _check_expanded_size(root: Node) -> None:
    """Measures each node once, however many aliases repeat it."""

    @functools.cache
    def size(node: Node) -> int:
        if form_of(node) == "scalar":
            return len(node.value) + 3
        children = (part for pair in node.value for part in pair) if form_of(node) == "mapping" else node.value
        if (total := 3 + sum(map(size, children))) > MAX_BYTES:
            problem = f"with its aliases written out, this is larger than the limit of {MAX_BYTES >> 20} MiB"
            raise Mistake(line_of(node), problem, "TOO_LARGE")
        return total

    size(root)


def _syntax_mistake(error: MarkedYAMLError, data: bytes) -> Mistake:
    line, problem = error.problem_mark.line + 1, str(error.problem)
    if error.context_mark is not None and error.context_mark.line + 1 != line:
        problem += f", {error.context} that starts on line {error.context_mark.line + 1}"
    # The parser often stumbles one line after the cause.
    for number, text in enumerate(data.splitlines()[:line], 1):
        for pattern, advice in _CAUSES.items() if number >= line - 1 else ():
            if re.search(pattern, text.decode(errors="replace")):
                return Mistake(line, f"not valid YAML or JSON: {problem}; line {number} has {advice}")
    return Mistake(line, f"not valid YAML or JSON: {problem}")
