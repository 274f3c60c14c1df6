"""Adapts a user's function, whatever its shape, to the one shape that a run drives."""

import asyncio
import inspect
import typing
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any

from pydantic_core import ValidationError

from agentreach.agent.call_context import CallContext, HandlerContext, SyncCallContext
from agentreach.errors import InputRequired, ReachError
from agentreach.wire import payloads

_DONE = object()


class Handler:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        body = function if inspect.isroutine(function) or hasattr(function, "func") else type(function).__call__
        is_async = inspect.iscoroutinefunction(body) or inspect.isasyncgenfunction(body)
        self.streams = inspect.isasyncgenfunction(body) or inspect.isgeneratorfunction(body)
        self.context_type: type[HandlerContext] = CallContext if is_async else SyncCallContext
        self._blocks = not is_async
        parameters = list(inspect.signature(function).parameters.values())
        if not parameters:
            raise TypeError(f"{function!r} must take (payload) or (payload, ctx)")
        self._takes_context = len(parameters) > 1
        self.input_schema: dict[str, Any] | None = None
        self._parse: Callable[[bytes, str], Any] = payloads.decode
        self._read_annotation(parameters[0].annotation, getattr(inspect.unwrap(body), "__globals__", {}))

    def _read_annotation(self, annotation: Any, namespace: dict[str, Any]) -> None:
        if isinstance(annotation, str):
            # Only this hint is resolved: the others may name types that are imported for checking alone.
            holder = type("Holder", (), {"__annotations__": {"payload": annotation}})
            annotation = typing.get_type_hints(holder, namespace, include_extras=True)["payload"]
        if annotation is bytes:
            self._parse = lambda payload, _: payload
        elif annotation not in (inspect.Parameter.empty, Any, object):
            from agentreach.agent.typed_payloads import TypedPayloads  # Pydantic is slow to import.

            typed = TypedPayloads(annotation)
            self.input_schema = typed.adapter.json_schema()
            self._parse = lambda payload, _: typed.parse(payload or b"null")

    def parse(self, payload: bytes, content_type: str) -> Any:
        try:
            return self._parse(payload, content_type)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc'])) or 'payload'}: {e['msg']}" for e in error.errors()[:5])
            raise ReachError("INVALID", f"the payload does not fit: {'; '.join(problems)}") from None

    def start(self, value: Any, context: HandlerContext, threads: Executor) -> Any:
        """An async generator of chunks if the handler streams, else an awaitable of its result."""
        arguments = (value, context) if self._takes_context else (value,)
        if not self._blocks:
            return self._function(*arguments)
        if self.streams:
            return self._chunks_from_thread(arguments)
        return self._result_from_thread(arguments, threads)

    async def _result_from_thread(self, arguments: tuple[Any, ...], threads: Executor) -> Any:
        result = await asyncio.get_running_loop().run_in_executor(
            threads, copy_context().run, self._call_blocking, arguments
        )
        # A plain function may wrap an async one.
        return await result if inspect.isawaitable(result) else result

    def _call_blocking(self, arguments: tuple[Any, ...]) -> Any:
        try:
            return self._function(*arguments)
        except StopIteration as error:
            # A future cannot hold this one, and would never complete.
            raise RuntimeError("the handler raised StopIteration") from error

    async def _chunks_from_thread(self, arguments: tuple[Any, ...]) -> AsyncGenerator[Any, None]:
        # One thread for all its steps, since it may hold things that belong to a thread.
        thread = ThreadPoolExecutor(1, thread_name_prefix="agentreach-stream")
        chunks, loop, variables = self._chunks(arguments), asyncio.get_running_loop(), copy_context()
        step = partial(next, chunks, _DONE)
        try:
            while (chunk := await loop.run_in_executor(thread, variables.run, step)) is not _DONE:
                yield chunk
        finally:
            thread.submit(variables.run, chunks.close)
            thread.shutdown(wait=False)

    def _chunks(self, arguments: tuple[Any, ...]) -> Generator[Any, None, None]:
        if isinstance(result := (yield from self._function(*arguments)), InputRequired):
            raise result
