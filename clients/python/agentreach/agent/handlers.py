"""Adapts a user's function, whatever its shape, to the one shape that a run drives."""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any

from pydantic_core import ValidationError

from agentreach.agent import decorators
from agentreach.agent.call_context import CallContext, HandlerContext, SyncCallContext
from agentreach.agent.signatures import Signature
from agentreach.agent.threads import Pool
from agentreach.errors import InputRequired, ReachError
from agentreach.wire import exact_json, payloads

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
        # Gives an async generator of chunks if the handler streams, else an awaitable of its result.
        self.start: Callable[[Any, HandlerContext], Any] = signature.call if is_async else self._start_generator
        self.input_schema: dict[str, Any] | None = None
        self._parse: Callable[[bytes, str], Any] = payloads.decode
        if signature.payload_type is bytes:
            self._parse = lambda payload, _: payload
        elif signature.payload_type is not None:
            from agentreach.agent.typed_payloads import TypedPayloads  # Pydantic is slow to import.

            with _naming_unfit_types(function):
                self._typed = TypedPayloads(signature.payload_type)
                self.input_schema = self._typed.adapter.json_schema()
            if signature.payload_name not in ("", "payload") and not _objects_in(self.input_schema):
                self.input_schema |= _named(signature)
            self._ignores_own_name = _ignores_field(self.input_schema, signature.payload_name)
            self._parse = self._parse_fields if signature.takes_fields else self._parse_whole

    def output_schema(self) -> dict[str, Any] | None:
        """Replies are not checked against it, so an annotation that JSON Schema cannot say is no error."""
        with contextlib.suppress(NameError, TypeError, RuntimeError):
            if (annotation := self._signature.reply_type(self.streams or self.may_stream)) is not None:
                from pydantic import TypeAdapter

                return TypeAdapter(annotation).json_schema(mode="serialization")
        return None

    def parse(self, payload: bytes, content_type: str) -> Any:
        try:
            return self._parse(payload, content_type)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc'])) or 'payload'}: {e['msg']}" for e in error.errors()[:5])
            sent_as = "" if payloads.is_json(content_type) else f" (it must be JSON, and was sent as {content_type})"
            raise ReachError("INVALID", f"the payload does not fit: {'; '.join(problems)}{sent_as}") from None

    def _parse_fields(self, payload: bytes, _: str) -> Any:
        return self._typed.parse(b"{}" if payload in (b"", b"null") else payload)

    def _parse_whole(self, payload: bytes, _: str) -> Any:
        """`search(query: str)` takes {"query": …} too, as it would with a second parameter."""
        if not (self._ignores_own_name and (field := self._only_field(payload))):
            try:
                return self._typed.parse(payload or b"null")
            except ValidationError:
                default = self._signature.payload_default
                if payload in (b"", b"null", b"{}") and default is not inspect.Parameter.empty:
                    return default
                if not (field := self._only_field(payload)):
                    raise
        return self._typed.parse(field)

    def _only_field(self, payload: bytes) -> bytes:
        """The value in `{"NAME": value}`, where NAME is the parameter's. Empty for any other payload."""
        name = self._signature.payload_name
        value = payloads.as_value(payload, payloads.JSON) if f'"{name}"'.encode() in payload else None
        if not (isinstance(value, dict) and list(value) == [name]):
            return b""
        return exact_json.dumps(exact_json.loads(payload, as_written=True)[name])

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


def _named(signature: Signature) -> dict[str, Any]:
    """So that a model which is given `get(id: int)` reads `id`."""
    has_default = isinstance(signature.payload_default, str | int | float | None)
    return {"title": signature.payload_name} | ({"default": signature.payload_default} if has_default else {})


def _ignores_field(schema: dict[str, Any], name: str) -> bool:
    """Whether it would take an object with that field alone, and fill every field of its own with a default."""
    objects = _objects_in(schema)
    is_a_field = any(name in each.get("properties", [name]) for each in objects)
    return not is_a_field and any(not each.get("required") for each in objects)


def _objects_in(schema: dict[str, Any]) -> list[dict[str, Any]]:
    """The kinds of object that it takes as the whole payload."""
    choices = schema.get("anyOf") or schema.get("oneOf") or [schema]
    shapes = [schema.get("$defs", {}).get(each.get("$ref", "").rpartition("/")[2], each) for each in choices]
    return [each for each in shapes if each.get("type") == "object"]
