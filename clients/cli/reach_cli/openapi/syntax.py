"""Parses a document's JSON or YAML into JSON's values: each key is text, and so are dates, `on` and `007`."""

import json
import re
from collections.abc import Iterable
from typing import Any

import yaml  # type: ignore[import-untyped]
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from agentreach.wire.exact_json import ExactFloat
from reach_cli.inputs import Mistake
from reach_cli.policy_file import syntax
from reach_cli.policy_file.reading import JSON_NUMBER

_WORDS = {
    spelling: value
    for word, value in {"true": True, "false": False, "null": None, "~": None, "": None}.items()
    for spelling in (word, word.title(), word.upper())
}
_MAX_VALUES = 20_000_000
_MAX_DEPTH = 400


def parse(data: bytes) -> Any:
    """Raises Mistake."""
    if re.match(rb"(\xef\xbb\xbf)?\s*\{", data):
        try:
            return json.loads(data, parse_float=ExactFloat, parse_constant=str)
        except (ValueError, RecursionError):
            pass  # YAML also takes comments and trailing commas, and says more of what is wrong.
    try:
        return _built(yaml.parse(data, yaml.CBaseLoader))
    except yaml.YAMLError:
        # libyaml is 30 times as fast, but knows only YAML 1.1, and refuses a tab at the start of a block of text.
        try:
            return _built(YAML(typ="safe", pure=True).parse(data))
        except (YAMLError, AssertionError, ValueError, OverflowError):
            syntax.parse(data)
            raise


def _built(events: Iterable[Any]) -> Any:
    """From either library's events. Their own constructors take several times as long as the parser."""
    items: list[Any] = []
    outer: list[tuple[list[Any], str | None, int]] = []
    anchors: dict[str, tuple[Any, int]] = {}
    count, in_mapping, kinds = 0, False, [False]
    for event in events:
        kind = type(event).__name__
        if kind == "ScalarEvent":
            value, anchor, before = event.value, event.anchor, count
            if event.implicit[0] and not (in_mapping and len(items) % 2 == 0):
                value = _plain(value)
            count += 1
        elif kind in ("MappingStartEvent", "SequenceStartEvent"):
            outer.append((items, event.anchor, count))
            kinds.append(in_mapping := kind == "MappingStartEvent")
            items, count = [], count + 1
            if len(outer) > _MAX_DEPTH:
                raise _mistake(event, "it is nested too deeply")
            continue
        elif kind in ("MappingEndEvent", "SequenceEndEvent"):
            value = _mapping(items, event) if kinds.pop() else items
            (items, anchor, before), in_mapping = outer.pop(), kinds[-1]
        elif kind == "AliasEvent":
            if event.anchor not in anchors:
                raise _mistake(event, f"the alias *{event.anchor:.60} has no anchor before it, or contains itself")
            (value, size), anchor = anchors[event.anchor], None
            if (count := count + size) > _MAX_VALUES:
                raise _mistake(event, f"with its aliases written out, it has more than {_MAX_VALUES:,} values")
        else:
            continue
        if anchor:
            anchors[anchor] = value, count - before
        if not outer and items and value is not None:
            raise _mistake(event, "it holds more than one YAML document")
        if outer or value is not None:
            items.append(value)
    return items[0] if items else None


def _plain(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if len(text) < 400 and JSON_NUMBER.fullmatch(text):
        return int(text) if text.lstrip("-").isdigit() else ExactFloat(text)
    return text


def _mapping(items: list[Any], end: Any) -> dict[str, Any]:
    try:
        own = dict(zip(items[::2], items[1::2], strict=True))
        if (merged := own.pop("<<", None)) is not None:
            for source in merged if isinstance(merged, list) else [merged]:
                own = source | own
    except TypeError:
        raise _mistake(end, "a key above is not text, or << is not given a mapping") from None
    return own


def _mistake(event: Any, problem: str) -> Mistake:
    return Mistake(event.start_mark.line + 1, problem)
