"""Adapts a user's function, whatever its shape, to the one shape that a run drives."""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any

from pydantic_core import ValidationError

from agentreach.agent.call_context import CallContext, HandlerContext, SyncCallContext
from agentreach.agent.signatures import Signature
from agentreach.agent.threads import Pool
from agentreach.errors import InputRequired, ReachError
from agentreach.wire import exact_json, payloads

_DONE = object()


class Handler:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = body = function
        while isinstance(body, partial):
            body = body.func
        body = body if inspect.isroutine(body) else type(body).__call__
        is_async = inspect.iscoroutinefunction(body) or inspect.isasyncgenfunction(body)
        self.streams = inspect.isasyncgenfunction(body) or inspect.isgeneratorfunction(body)
        self.context_type: type[HandlerContext] = CallContext if is_async else SyncCallContext
        self.needs_pool = not (is_async or self.streams)
        self._signature = signature = Signature(function, body)
        # Gives an async generator of chunks if the handler streams, else an awaitable of its result.
        self.start: Callable[[Any, HandlerContext], Any] = signature.call if is_async else self._chunks_from_thread
        self.input_schema: dict[str, Any] | None = None
        self._parse: Callable[[bytes, str], Any] = payloads.decode
        if signature.payload_type is bytes:
            self._parse = lambda payload, _: payload
        elif signature.payload_type is not None:
            from agentreach.agent.typed_payloads import TypedPayloads  # Pydantic is slow to import.

            self._typed = TypedPayloads(signature.payload_type)
            self.input_schema = self._typed.adapter.json_schema()
            self._parse = self._parse_fields if signature.takes_fields else self._parse_whole

    def output_schema(self) -> dict[str, Any] | None:
        """Replies are not checked against it, so an annotation that JSON Schema cannot say is no error."""
        with contextlib.suppress(NameError, TypeError, RuntimeError):
            if (annotation := self._signature.reply_type(self.streams)) is not None:
                from pydantic import TypeAdapter

                return TypeAdapter(annotation).json_schema(mode="serialization")
        return None

    def parse(self, payload: bytes, content_type: str) -> Any:
        try:
            return self._parse(payload, content_type)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc'])) or 'payload'}: {e['msg']}" for e in error.errors()[:5])
            raise ReachError("INVALID", f"the payload does not fit: {'; '.join(problems)}") from None

    def _parse_fields(self, payload: bytes, _: str) -> Any:
        return self._typed.parse(b"{}" if payload in (b"", b"null") else payload)

    def _parse_whole(self, payload: bytes, _: str) -> Any:
        try:
            return self._typed.parse(payload or b"null")
        except ValidationError:
            # `search(query: str)` takes {"query": …} too, as it would with a second parameter.
            name, value = self._signature.payload_name, payloads.as_value(payload, payloads.JSON)
            if not (isinstance(value, dict) and list(value) == [name]):
                raise
        return self._typed.parse(exact_json.dumps(value[name]))

    async def result_from_thread(self, value: Any, context: HandlerContext, pool: Pool) -> Any:
        result = await pool.run(self._call_blocking, value, context)
        # A plain function may wrap an async one.
        return await result if inspect.isawaitable(result) else result

    def _call_blocking(self, value: Any, context: HandlerContext) -> Any:
        context._is_in_thread = True
        try:
            return self._signature.call(value, context)
        except StopIteration as error:
            # A future cannot hold this one, and would never complete.
            raise RuntimeError("the handler raised StopIteration") from error
        finally:
            context._is_in_thread = False

    async def _chunks_from_thread(self, value: Any, context: HandlerContext) -> AsyncGenerator[Any, None]:
        # One thread for all its steps, since it may hold things that belong to a thread.
        thread = ThreadPoolExecutor(1, thread_name_prefix="agentreach-stream")
        chunks, loop, variables = self._chunks(value, context), asyncio.get_running_loop(), copy_context()
        step = partial(next, chunks, _DONE)
        try:
            while (chunk := await loop.run_in_executor(thread, variables.run, step)) is not _DONE:
                yield chunk
        finally:
            thread.submit(variables.run, chunks.close)
            thread.shutdown(wait=False)

    def _chunks(self, value: Any, context: HandlerContext) -> Generator[Any, None, None]:
        context._is_in_thread = True
        try:
            if isinstance(result := (yield from self._signature.call(value, context)), InputRequired):
                raise result
        finally:
            context._is_in_thread = False
