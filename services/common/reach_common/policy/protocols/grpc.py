"""The options of a capability that is a gRPC method."""

import base64
import re
from typing import Annotated, Self

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from pydantic import AfterValidator, model_validator

from reach_common.policy.sections import Section

_METHOD = re.compile(r"/?[A-Za-z_][\w.]*/[A-Za-z_]\w*", re.ASCII)


def _check_method(text: str) -> str:
    if not _METHOD.fullmatch(text):
        raise ValueError("expected a method's full name, such as shop.v1.Risk/Score")
    return text.removeprefix("/")


class Options(Section):
    method: Annotated[str, AfterValidator(_check_method)]
    """Such as shop.v1.Risk/Score."""
    descriptor_set: str | None = None
    """For a server without reflection: what `protoc --include_imports --descriptor_set_out` writes, in base64."""
    stream: bool = False
    """Whether the method streams its reply. Needed only for payloads in bytes, where there is no descriptor set."""

    @model_validator(mode="after")
    def _check_descriptor_set(self) -> Self:
        self.described()
        return self

    def described(self) -> MethodDescriptor | None:
        """The method, as the descriptor set has it."""
        if self.descriptor_set is None:
            return None
        pool = DescriptorPool()
        try:
            for file in FileDescriptorSet.FromString(base64.b64decode(self.descriptor_set)).file:
                pool.Add(file)
        except (ValueError, TypeError, DecodeError) as error:
            raise ValueError(f"descriptor_set must be base64, and include its imports: {error}") from None
        return find_method(pool, self.method)


def find_method(pool: DescriptorPool, name: str) -> MethodDescriptor:
    """Raises ValueError unless it is there and takes a single request."""
    try:
        method: MethodDescriptor = pool.FindMethodByName(name.replace("/", "."))
    except KeyError:
        raise ValueError(f"there is no method {name}") from None
    if method.client_streaming:
        raise ValueError(f"{name} takes a stream of requests, and a call has only one")
    return method
