"""Gives every log record the `trace_id` of the call that is being served."""

import functools
import logging
from typing import Any

from agentreach.client import serving


class _Attributes(dict[str, Any]):
    """A logger refuses `extra={"trace_id": …}` if the record admits to having one."""

    def __contains__(self, name: object) -> bool:
        return name != "trace_id" and super().__contains__(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


@functools.cache
def add_trace_id() -> None:
    make = logging.getLogRecordFactory()

    def make_traced(*arguments: Any, **keywords: Any) -> logging.LogRecord:
        record, served = make(*arguments, **keywords), serving.variable.get()
        record.__dict__ = _Attributes({"trace_id": served.trace_id if served else ""} | vars(record))
        return record

    logging.setLogRecordFactory(make_traced)
