"""Validates a payload as pydantic validates JSON, whose own parser would read each fraction as a float."""

import re
from contextvars import ContextVar
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import SchemaValidator, core_schema, to_json

from agentreach.wire import exact_json
from agentreach.wire.exact_json import ExactFloat

# The kinds of core schema that take a value from JSON otherwise than from Python.
_SCALARS = (
    "bytes complex date datetime decimal enum float fraction int literal multi-host-url str time timedelta url uuid"
)
# The keys under which a core schema holds others.
_HOLDS_SCHEMAS = re.compile(r"(?!json_schema_)\w*schema|definitions|choices|steps|fields")
_LARGE_FRACTION = re.compile(rb"\.(?:(?<=\d{16}\.)|(?=(\d+))\1[eE]\+?1\d)")
_INTEGERS_BELOW = 2**63

_value: ContextVar[Any] = ContextVar("value")


class _Alias(type):
    """Replaces a model's class in an adapted schema. Given the class, pydantic would use its validator instead."""

    original: type

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.original)

    def __call__(cls, /, **fields: Any) -> Any:
        return cls.original(**fields)


def _instantiate(alias: _Alias) -> Any:
    original: Any = alias.original
    return original.__new__(original)


class TypedPayloads:
    def __init__(self, annotation: Any) -> None:
        self.adapter = TypeAdapter(annotation)
        self._kinds: set[str] = set()
        # It is entered through `validate_json`, so that models and their validators know that they read JSON.
        schema = _before(lambda _: _value.get(), self._adapted(self.adapter.core_schema))
        self._exact = SchemaValidator(schema)

    def parse(self, payload: bytes) -> Any:
        as_written = "decimal" in self._kinds or ("int" in self._kinds and bool(_LARGE_FRACTION.search(payload)))
        try:
            changed = (as_written or "any" in self._kinds) and exact_json.changed_numbers(
                payload, as_written=as_written
            )
            value = exact_json.loads(payload, as_written=as_written) if changed else None
        except (ValueError, RecursionError):
            value = None  # Pydantic says what is wrong with it.
        if value is None:
            return self.adapter.validate_json(payload)
        before = _value.set(value)
        try:
            return self._exact.validate_json("0")
        finally:
            _value.reset(before)

    def _adapted(self, schema: Any) -> Any:
        """Takes the value that `exact_json` has read as the given schema takes its text."""
        if isinstance(schema, list | tuple):
            return type(schema)(map(self._adapted, schema))
        if not isinstance(schema, dict):
            return schema
        if not isinstance(kind := schema.get("type"), str):
            return {name: self._adapted(each) for name, each in schema.items()}
        self._kinds.add("any" if schema.get("config", {}).get("extra_fields_behavior") == "allow" else kind)
        if "keys_schema" in schema:  # JSON has only text for keys.
            schema = schema | {"keys_schema": _lax(schema["keys_schema"])}
        new = {key: self._adapted(each) if _HOLDS_SCHEMAS.fullmatch(key) else each for key, each in schema.items()}
        if kind in ("function-before", "function-wrap"):
            return schema  # What these pass on is never JSON.
        if kind in _SCALARS.split():
            return _before(lambda value: _as_json(kind, value), core_schema.json_schema(new), new.pop("ref", None))
        if kind in ("model", "dataclass"):
            new["cls"] = _Alias(schema["cls"].__name__, (), {"original": schema["cls"], "__new__": _instantiate})
        if kind == "any":
            return _before(_plain, new, new.pop("ref", None))
        if kind == "union":
            new["choices"] = list(map(_labelled, schema["choices"], new["choices"]))
            if {"decimal", "float"} <= {label for _, label in new["choices"]}:
                return _before(_float_or_text, new, new.pop("ref", None))
        # Any collection may be made from a list or a dict.
        return _lax(new) if "items_schema" in new or "values_schema" in new else new


def _labelled(choice: Any, adapted: Any) -> Any:
    """An error names the choice by its label."""
    if isinstance(choice, tuple):
        return adapted
    # A reference is a class's qualified name, a colon and its id.
    referred = choice.get("schema_ref", "").partition(":")[0].rpartition(".")[2]
    return adapted, getattr(choice.get("cls"), "__name__", referred or choice["type"])


def _lax(schema: dict[str, Any]) -> dict[str, Any]:
    return schema | {"strict": False}


def _before(function: Any, schema: Any, ref: str | None = None) -> Any:
    return core_schema.no_info_before_validator_function(function, schema, ref=ref)


def _as_json(kind: str, value: Any) -> bytes:
    if isinstance(value, ExactFloat):
        if kind == "decimal":
            return to_json(value.text)
        if kind == "int" and 1 <= abs(value) < _INTEGERS_BELOW:
            return to_json(f"{Decimal(value.text):f}")
    return to_json(value)


def _float_or_text(value: Any) -> Any:
    """Text suits a Decimal better than a float."""
    return value.text if isinstance(value := _plain(value), ExactFloat) else value


def _plain(value: Any) -> Any:
    """As an untyped handler would get it."""
    if type(value) is dict:
        return {key: _plain(each) for key, each in value.items()}
    if type(value) is list:
        return list(map(_plain, value))
    return exact_json.loads(value.text) if isinstance(value, ExactFloat) else value
