"""Takes fields and a body out of a JSON payload, and builds no value that is not needed."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import jmespath
import msgspec

from reach_router.payloads import mappings

# A fraction stays the text that it is, so it keeps its digits.
decode = msgspec.json.Decoder(float_hook=msgspec.Raw).decode
_split = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode

Path = tuple[str, ...]


def as_json(value: Any) -> str:
    """Of a value that `decode` gave."""
    return msgspec.json.encode(value).decode()


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)


def path_of(field: str) -> Path:
    """`item.code` is a field of a field, and `"page.size"` one field."""
    return (field[1:-1],) if len(field) > 1 and field[0] == field[-1] == '"' else tuple(field.split("."))


class Fields:
    """Its methods raise ValueError or RecursionError for a payload that is not JSON."""

    def __init__(self, payload: bytes) -> None:
        self.payload = payload

    @cached_property
    def members(self) -> dict[str, msgspec.Raw] | None:
        """Each as its JSON text, if the payload is an object."""
        try:
            return _split(self.payload or b"null")
        except msgspec.ValidationError:
            return None
        except msgspec.DecodeError as error:
            raise ValueError(f"it is not valid JSON: {error}") from None

    def get(self, path: Path) -> Any:
        """None if it is absent."""
        member = (self.members or {}).get(path[0])
        value = None if member is None else decode(member)
        for key in path[1:]:
            value = value.get(key) if isinstance(value, dict) else None
        return value


def selector(expression: str) -> Callable[[Fields], bytes]:
    """Gives the JSON that a JMESPath makes of a payload. The common ones only copy text."""
    tree = jmespath.compile(expression).parsed
    shortcut = _shortcut(tree)

    def select(fields: Fields) -> bytes:
        if shortcut and fields.members is not None:
            return shortcut(fields.members)
        return mappings.apply("body", [expression], fields.payload, "")

    return select


def _shortcut(tree: Any) -> Callable[[dict[str, msgspec.Raw]], bytes] | None:
    match tree:
        case {"type": "field", "value": name}:
            return lambda members: bytes(members.get(name, b"null"))
        case {"type": "multi_select_dict", "children": pairs} if all(
            each["children"][0]["type"] == "field" for each in pairs
        ):
            sources = {each["value"]: each["children"][0]["value"] for each in pairs}
            return lambda members: msgspec.json.encode({key: members.get(name) for key, name in sources.items()})
        case {"type": "function_expression", "value": "omit", "children": [{"type": "current"}, *rest]} if rest and all(
            each["type"] == "literal" and isinstance(each["value"], str) for each in rest
        ):
            names = {each["value"] for each in rest}
            return lambda members: msgspec.json.encode({key: raw for key, raw in members.items() if key not in names})
        case {
            "type": "or_expression",
            "children": [{"type": "function_expression"} as call, {"type": "literal", "value": None}],
        } if omit := _shortcut(call):
            return lambda members: b"null" if (body := omit(members)) == b"{}" else body
    return None
