"""Carries an operator's edits over to a new import.

A capability's `imported` has a checksum for each value that the import wrote. A value without one is the operator's.
The first is that of the id.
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
    versions = _versions(imported, [each for each in live if "imported" in each])
    result = []
    for each in imported:
        for earlier in versions[each["id"]] or [{}]:
            if (capability := _with_edits(each, earlier, notes))["id"] in by_hand:
                notes.append(f"Left out {each['id']}: you have written a capability with that id.")
            else:
                result.append(capability)
    return [*result, *by_hand.values()]


def _versions(imported: list[Node], live: list[Node]) -> dict[str, list[Node]]:
    """For each new id, the live capabilities that came from its operation: itself, and copies under other ids."""
    versions: dict[str, list[Node]] = {each["id"]: [] for each in imported}
    by_mark = {_mark(("id",), id): id for id in versions}
    by_route = {_route(each): each["id"] for each in imported}
    for each in sorted(live, key=lambda each: (each["id"] not in versions, _has_own_id(each))):
        if each["id"] in versions:
            versions[each["id"]].append(each)
        elif not _has_own_id(each):
            # The document, or --prefix, has given it another id.
            if (id := by_route.get(_route(each))) and not versions[id]:
                versions[id].append(each)
        elif id := by_mark.get(each["imported"][:_MARK]) or by_route.get(_route(each)):
            versions[id].append(each)
    return versions


def _has_own_id(capability: Node) -> bool:
    """Whether the operator chose it."""
    return not capability["imported"].startswith(_mark(("id",), capability["id"]))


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
    # Tools that edit YAML or JSON may sort its keys.
    text = exact_json.formatted([place, value], sort_keys=True, ensure_ascii=True)
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()[:3]).decode()
