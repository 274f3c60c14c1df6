"""Carries an operator's edits over to a new import.

A capability's `imported` has a checksum for each value that the import wrote. A value without one is the operator's.
"""

import base64
import hashlib
from typing import Any

from agentreach.wire import exact_json
from reach_cli.openapi.documents import Node

Place = tuple[str, ...]

_MARK = 4
# Each of their keys is a value of its own.
_OPENED = {("options",), *(("options", key) for key in ("query", "headers", "cookies", "encoding"))}


def merged(imported: list[Node], live: list[Node], notes: list[str]) -> list[Node]:
    """The imported capabilities with their edits, then those written by hand."""
    by_hand = {each["id"]: each for each in live if "imported" not in each}
    by_id = {each["id"]: each for each in live if "imported" in each}
    new_ids = {each["id"] for each in imported}
    renamed = {_route(each): each for id, each in by_id.items() if id not in new_ids}
    result = []
    for each in imported:
        earlier = by_id.get(each["id"]) or renamed.pop(_route(each), {})
        if (capability := _with_edits(each, earlier, notes))["id"] in by_hand:
            notes.append(f"Left out {each['id']}: you have written a capability with that id.")
        else:
            result.append(capability)
    return [*result, *by_hand.values()]


def _route(capability: Node) -> tuple[Any, Any]:
    options = capability.get("options", {})
    return options.get("method"), options.get("path")


def _with_edits(capability: Node, earlier: Node, notes: list[str]) -> Node:
    new, old = _values(capability), _values(earlier)
    text = old.pop(("imported",), "")
    written = {text[start : start + _MARK] for start in range(0, len(text), _MARK)}
    marks = {place: _mark(place, value) for place, value in new.items()}
    # What was written before, and is gone now, has been deleted on purpose.
    values = {place: value for place, value in new.items() if place in old or marks[place] not in written}
    for place, value in old.items():
        if (mark := _mark(place, value)) not in written and mark != marks.get(place):
            values[place] = value
            if place in new and marks[place] not in written:
                notes.append(f"Kept your {'.'.join(place)} of {earlier['id']}, though the document's has changed.")
    result: Node = {}
    for (*outer, key), value in values.items():
        holder = result
        for step in outer:
            holder = holder.setdefault(step, {})
        holder[key] = value
    return result | {"imported": "".join(marks.values())}


def _values(node: Node, place: Place = ()) -> dict[Place, Any]:
    values: dict[Place, Any] = {}
    for key, value in node.items():
        here = (*place, key)
        values |= _values(value, here) if here in _OPENED and isinstance(value, dict) else {here: value}
    return values


def _mark(place: Place, value: Any) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(exact_json.dumps([place, value])).digest()[:3]).decode()
