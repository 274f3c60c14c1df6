"""JSON to a gRPC method's request, and its replies back. No integer is rounded on the way."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor, FieldDescriptor, MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from pydantic_core import to_json

from agentreach.errors import ReachError
from agentreach.wire import payloads
from reach_router.adapters import statuses
from reach_router.failures import Failed, Failure, Fault

# Up to these, a float and a double hold every integer.
_FLOAT_LIMIT, _DOUBLE_LIMIT = 2**24, 2**53
_LONG = (FieldDescriptor.CPPTYPE_INT64, FieldDescriptor.CPPTYPE_UINT64)


class Protobuf:
    accept = "application/grpc"

    def __init__(self, method: MethodDescriptor) -> None:
        self.streams: bool = method.server_streaming
        self._request, self._reply = GetMessageClass(method.input_type), GetMessageClass(method.output_type)
        self._takes_any_json = _is_well_known(method.input_type)
        self._pool = method.containing_service.file.pool
        self._printer = _Printer(
            preserving_proto_field_name=True, always_print_fields_with_no_presence=True, descriptor_pool=self._pool
        )

    def write(self, payload: bytes, content_type: str) -> tuple[bytes, str]:
        message = self._request()
        try:
            if (value := payloads.decode(payload, content_type)) is not None:
                if not isinstance(value, dict) and not self._takes_any_json:
                    raise ValueError("it must be an object")
                json_format.ParseDict(value, message, descriptor_pool=self._pool)
                self._check_integers(value, message)
            return message.SerializeToString(), payloads.BYTES
        except ReachError as error:
            raise Failed.invalid(error.message) from None
        except Exception as error:  # Protobuf reports bad input with errors of many kinds.
            raise Failed.invalid(f"the payload is not a {message.DESCRIPTOR.full_name}: {error!s:.500}") from None

    def read(self, body: bytes, content_type: str = "") -> tuple[bytes, str]:
        if len(body) > payloads.MAX_PAYLOAD:
            raise Failed(statuses.too_large())
        try:
            return to_json(self._printer.value(self._reply.FromString(body))), payloads.JSON
        except ReachError:
            raise Failed(statuses.too_large()) from None
        except Exception as error:
            raise Failed(Failure(Fault.FAILED, f"answered with what JSON cannot show: {error!s:.300}")) from None

    def _check_integers(self, value: Any, message: Message) -> None:
        if given := Counter[float](number for number in _large_numbers(value) if isinstance(number, int)):
            for number in given - Counter(_large_numbers(self._printer.value(message))):
                raise ValueError(f"its field for {number} is floating-point, and would round it")


class _Printer(json_format._Printer):  # type: ignore[name-defined,misc]
    """Protobuf would quote 64-bit integers, and has no public switch for those beyond a double's."""

    def value(self, message: Message) -> Any:
        """Raises ReachError once the JSON must pass a payload's size: two bytes can stand for many default values."""
        self._room = payloads.MAX_PAYLOAD
        return self._MessageToJsonObject(message)

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise payloads.too_large("the message as JSON")

    def _RegularMessageToJsonObject(self, message: Message, fields: dict[str, Any]) -> Any:
        fields = super()._RegularMessageToJsonObject(message, fields)
        self._spend(sum(map(len, fields)) + 4 * len(fields) + 2)
        return fields

    def _AnyMessageToJsonObject(self, message: Any) -> Any:
        # Each level of nesting is parsed from a copy of its own.
        self._spend(len(message.value) // 8)
        return super()._AnyMessageToJsonObject(message)

    def _FieldToJsonObject(self, field: FieldDescriptor, value: Any) -> Any:
        if field.cpp_type in _LONG:
            return value
        if field.full_name == "google.protobuf.Value.number_value" and abs(value) <= _DOUBLE_LIMIT:
            return int(value) if value.is_integer() else value
        shown = super()._FieldToJsonObject(field, value)
        if field.cpp_type == FieldDescriptor.CPPTYPE_ENUM:
            self._spend(len(str(shown)))
        return shown


def _large_numbers(value: Any) -> Iterator[float]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _large_numbers(item)
    elif isinstance(value, int | float) and abs(value) > _FLOAT_LIMIT:
        yield value


def _is_well_known(message: Descriptor) -> bool:
    return message.full_name.startswith("google.protobuf.") and message.name != "Empty"
