"""Adapts a user's function, whatever its shape, to the one shape that a run drives."""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any

from agentreach.agent import decorators
from agentreach.agent.call_context import CallContext, HandlerContext, SyncCallContext
from agentreach.agent.inputs import Inputs
from agentreach.agent.signatures import Signature
from agentreach.agent.threads import Pool
from agentreach.errors import InputRequired

_DONE = object()


class Handler:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, body = function, decorators.body_of(function)
        is_async, self.streams = decorators.is_async(body), decorators.yields(body)
        # Its decorator may return the generator, or a reply that it has made of the chunks.
        self.may_stream = decorators.yields(decorators.innermost(function))
        awaits = decorators.awaits_context(function)
        self.context_type: type[HandlerContext] = CallContext if awaits else SyncCallContext
        self.needs_pool = not (is_async or self.streams)
        with _naming_unfit_types(function):
            self._signature = signature = Signature(function)
            inputs = Inputs(signature)
        self.parse, self.input_schema = inputs.parse, inputs.schema
        # Gives an async generator of chunks if the handler streams, else an awaitable of its result.
        self.start: Callable[[Any, HandlerContext], Any] = signature.call if is_async else self._start_generator

    def output_schema(self) -> dict[str, Any] | None:
        """Replies are not checked against it, so an annotation that JSON Schema cannot say is no error."""
        with contextlib.suppress(NameError, TypeError, RuntimeError):
            if (annotation := self._signature.reply_type(self.streams or self.may_stream)) is not None:
                from pydantic import TypeAdapter

                return TypeAdapter(annotation).json_schema(mode="serialization")
        return None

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

    def chunks_in(self, result: Any, context: HandlerContext) -> Any:
        """An async generator, if a handler that `may_stream` has returned a generator of either kind."""
        if inspect.isgenerator(result):
            return self._chunks_from_thread(lambda: result, context)
        return result if inspect.isasyncgen(result) else None

    def _start_generator(self, value: Any, context: HandlerContext) -> AsyncGenerator[Any, None]:
        return self._chunks_from_thread(partial(self._signature.call, value, context), context)

    async def _chunks_from_thread(self, start: Callable[[], Any], context: HandlerContext) -> AsyncGenerator[Any, None]:
        # One thread for all its steps, since it may hold things that belong to a thread.
        thread = ThreadPoolExecutor(1, thread_name_prefix="agentreach-stream")
        chunks, loop, variables = self._chunks(start, context), asyncio.get_running_loop(), copy_context()
        step = partial(next, chunks, _DONE)
        try:
            while (chunk := await loop.run_in_executor(thread, variables.run, step)) is not _DONE:
                yield chunk
        finally:
            thread.submit(variables.run, chunks.close)
            thread.shutdown(wait=False)

    def _chunks(self, start: Callable[[], Any], context: HandlerContext) -> Generator[Any, None, None]:
        context._is_in_thread = True
        try:
            if isinstance(result := (yield from start()), InputRequired):
                raise result
        finally:
            context._is_in_thread = False


@contextlib.contextmanager
def _naming_unfit_types(function: Callable[..., Any]) -> Iterator[None]:
    """Pydantic's own advice, to allow arbitrary types, cannot be followed here."""
    try:
        yield
    except Exception as error:
        if getattr(error, "code", None) not in ("schema-for-unknown-type", "invalid-for-json-schema"):
            raise
        raise TypeError(
            f"{getattr(function, '__name__', function)} has a parameter that JSON cannot fill. Name the context `ctx`, "
            f"and bind what is not the caller's to send with functools.partial. {str(error).partition('. Set ')[0]}"
        ) from None
