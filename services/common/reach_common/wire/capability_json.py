"""A capability's schema and options: JSON text, with a protobuf Struct beside it for programs built on release 0.1.0.

A Struct has no order, rounds numbers and cannot be deep, so only those programs read it.
"""

import functools
import logging
from typing import Any, Literal

from google.protobuf.struct_pb2 import Struct, Value

from agentreach.v1.agent_pb2 import Capability
from agentreach.wire import exact_json, schemas

log = logging.getLogger(__name__)

Field = Literal["input_schema", "output_schema", "options"]
_WITH_STRUCT: tuple[Literal["input_schema", "options"], ...] = ("input_schema", "options")

# Protobuf parses messages 100 deep. An object takes three levels, and a record four around it.
_MAX_STRUCT_DEPTH = 31


class Invalid(ValueError):
    def __init__(self, place: tuple[str | int, ...], problem: str) -> None:
        super().__init__(f"{'.'.join(map(str, place))}: {problem}")
        self.place, self.problem = place, problem


def as_text(value: Any) -> str:
    if schemas.depth(value) > schemas.MAX_DEPTH:
        raise ValueError(f"it is nested more than {schemas.MAX_DEPTH} levels deep")
    return exact_json.dumps(value).decode()


def as_value(text: str | bytes) -> Any:
    """Infinity and NaN, which Python's writers produce, pass here so that validation can name their field."""
    return exact_json.loads(text, as_written=True, allow_inf_nan=True)


def complete(capability: Capability) -> None:
    """Checks each field, and sets both of its forms. Text wins over a Struct. Raises Invalid."""
    if capability.output_schema_json:
        capability.output_schema_json = _checked("output_schema", capability.output_schema_json)[0]
    for field in _WITH_STRUCT:
        text = getattr(capability, f"{field}_json")
        if not text and capability.HasField(field):
            text = _migrated(capability.id, field, getattr(capability, field).SerializeToString(deterministic=True))
        if text:
            text, struct = _checked(field, text)
            setattr(capability, f"{field}_json", text)
            capability.ClearField(field)
            if struct is not None:
                getattr(capability, field).CopyFrom(struct)


def mend_aloud(capability: str, schema: dict[str, Any]) -> None:
    for problem in schemas.mend(schema):
        log.warning(problem.as_warning(capability))


# An agent's instances all have the same schemas.
@functools.lru_cache(256)
def _checked(field: Field, text: str) -> tuple[str, Struct | None]:
    try:
        text = as_text(value := as_value(text))
    except ValueError as error:
        raise Invalid((field,), str(error)) from None
    if not isinstance(value, dict):
        raise Invalid((field,), "expected keys and values")
    if field != "options" and (problems := schemas.mend(value)):
        raise Invalid((field, *problems[0].place), problems[0].text)
    if field == "options" and not schemas.is_finite(value):
        raise Invalid((field,), schemas.NOT_FINITE)
    if field not in _WITH_STRUCT or schemas.depth(value) > _MAX_STRUCT_DEPTH:
        return text, None
    struct = Struct()
    struct.update(value)
    return text, struct


@functools.lru_cache(256)
def _migrated(capability: str, field: Field, struct: bytes) -> str:
    """Its schema was accepted unchecked once, so it is mended and not refused."""
    value = _from_struct(Struct.FromString(struct))
    if field == "input_schema":
        mend_aloud(capability, value)
    return as_text(value)


def _from_struct(struct: Struct) -> dict[str, Any]:
    """The order is lost. Sorted, it is at least the same in every process."""
    return {key: _from_value(struct.fields[key]) for key in sorted(struct.fields)}


def _from_value(value: Value) -> Any:
    match value.WhichOneof("kind"):
        case "struct_value":
            return _from_struct(value.struct_value)
        case "list_value":
            return list(map(_from_value, value.list_value.values))
        case "number_value":
            return int(value.number_value) if value.number_value.is_integer() else value.number_value
        case "string_value" | "bool_value" as kind:
            return getattr(value, kind)
    return None
