"""Writes JSON's values as YAML. The library's writer takes a minute for the policy of a large OpenAPI document."""

import json
import re
from collections.abc import Iterator
from typing import Any

# Text that no YAML reader takes for anything else.
_PLAIN = re.compile(r"(?!(?i:null|true|false|yes|no|on|off|y|n)$)(?:[^\W\d]|[/$])(?:[^:#]|:(?=[^ ])|(?<! )#)*+(?<! )")
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
# YAML allows no longer key without a question mark before it.
_MAX_KEY = 1000


def lines(value: Any, margin: str = "", first: str | None = None) -> Iterator[str]:
    """`first` is the first line's margin."""
    start = margin if first is None else first
    if not (value and isinstance(value, dict | list | tuple)):
        yield start + _scalar(value)
    elif isinstance(value, dict):
        for key, each in value.items():
            name = _scalar(key)
            head = f"{start}{name}:" if len(name) < _MAX_KEY else f"{start}? {name}\n{margin}:"
            if each and isinstance(each, dict | list | tuple):
                yield head
                yield from lines(each, f"{margin}  ")
            else:
                yield f"{head} {_scalar(each)}"
            start = margin
    else:
        for each in value:
            yield from lines(each, f"{margin}  ", f"{start}- ")
            start = margin


def _scalar(value: Any) -> str:
    if not isinstance(value, str):
        return repr(value) if isinstance(value, float) else json.dumps(value)
    if not value.isprintable():
        return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False))
    return value if _PLAIN.fullmatch(value) else "'" + value.replace("'", "''") + "'"
