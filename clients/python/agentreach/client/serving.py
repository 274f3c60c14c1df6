"""The call that this task or thread serves, whose context every client carries on."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Protocol

from agentreach.client.calls import Call
from agentreach.v1.envelope_pb2 import Meta


class Served(Protocol):
    @property
    def trace_id(self) -> str: ...

    @property
    def capability(self) -> str: ...

    @property
    def conversation(self) -> str: ...

    @property
    def cancelled(self) -> bool: ...

    @property
    def headers(self) -> dict[str, str]: ...

    @property
    def _is_running(self) -> bool: ...

    def _inheritance(self) -> Meta: ...

    def _adopt(self, call: Call) -> None: ...


variable: ContextVar[Served | None] = ContextVar("agentreach.serving", default=None)


def current() -> Served | None:
    """A task that a handler has left behind keeps the variable, but is no part of that call any more."""
    served = variable.get()
    return served if served is not None and served._is_running else None


def call_headers() -> dict[str, str]:
    """`ctx.headers` of the handler that this code runs in. Empty outside a handler."""
    return served.headers if (served := current()) else {}


@contextlib.contextmanager
def detached() -> Iterator[None]:
    """Calls that a client makes within this are not the running handler's, and outlast its deadline."""
    before = variable.set(None)
    try:
        yield
    finally:
        variable.reset(before)
