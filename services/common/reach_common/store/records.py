"""Reads etcd's records, migrating older formats. One that cannot be read is logged, and never stops its reader."""

import functools
import logging
from typing import TypeVar

from google.protobuf.message import DecodeError, Message
from google.protobuf.wrappers_pb2 import BytesValue

from agentreach.v1.registry_pb2 import Instance
from agentreach.v1.store_pb2 import InstanceRecord
from reach_common.wire import capability_json

log = logging.getLogger(__name__)

M = TypeVar("M", bound=Message)

INSTANCE_FORMAT = 2


def report(key: str, error: object) -> None:
    _log_once(key, str(error))


@functools.lru_cache(1024)
def _log_once(key: str, cause: str) -> None:
    log.error("cannot read a record in etcd", extra={"key": key, "cause": cause})


def read(kind: type[M], key: str, value: bytes) -> M | None:
    try:
        return kind.FromString(value)
    except DecodeError as error:
        report(key, error)
        return None


def read_instance(key: str, value: bytes) -> InstanceRecord | None:
    try:
        return _instance(value)
    except (DecodeError, ValueError) as error:
        report(key, error)
        return None


def instance_bytes(record: InstanceRecord) -> bytes:
    kept = InstanceRecord(format=INSTANCE_FORMAT)
    kept.MergeFrom(record)
    for capability in kept.instance.agent.capabilities:
        kept.options_json.append(capability.options_json)
        capability.ClearField("options_json")
    return kept.SerializeToString()


def _instance(value: bytes) -> InstanceRecord:
    try:
        record = InstanceRecord.FromString(value)
    except DecodeError:
        record = _too_deep(value)
    if record.format > INSTANCE_FORMAT:
        raise ValueError(f"the instance is stored in format {record.format}; this release reads {INSTANCE_FORMAT}")
    if not record.instance.agent.name:
        raise ValueError("it describes no agent")
    capabilities = record.instance.agent.capabilities
    if record.format:
        for capability, options in zip(capabilities, record.options_json, strict=True):
            capability.options_json = options
    else:
        for capability in capabilities:
            capability_json.complete(capability)
    record.ClearField("format")
    record.ClearField("options_json")
    return record


def _too_deep(value: bytes) -> InstanceRecord:
    """Format 1 could hold a schema that is one level too deep for protobuf. Read alone, the instance is not."""
    outer = BytesValue.FromString(value)
    instance = Instance.FromString(outer.value)
    for capability in instance.agent.capabilities:
        capability_json.complete(capability)
    outer.value = instance.SerializeToString()
    return InstanceRecord.FromString(outer.SerializeToString())
