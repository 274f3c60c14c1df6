"""Capabilities as callables that a model can be given: one for each, or a search where there are many."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypedDict

from typing_extensions import Unpack

from agentreach.client import tool_search
from agentreach.client.catalog import Capability
from agentreach.client.options import CallOptions, envelope_for
from agentreach.client.tool_calls import Caller, Toolbox
from agentreach.client.tool_schemas import Arguments, tool_names
from agentreach.wire import exact_json

# Models choose badly among more, and some vendors refuse more than 128.
_MAX_LISTED = 40


class ToolOptions(TypedDict, total=False):
    exclude: Sequence[str]
    """Patterns to leave out."""
    search: bool
    """Whether to offer a search in place of a tool for each capability. By default, if there are more than 40."""
    max_characters: int
    """Where a reply is cut. By default 30,000."""
    call_options: CallOptions
    """For every call, such as a `timeout`."""


@dataclass(frozen=True, eq=False)
class BaseTool:
    """Its result is text for a model, also when the call fails. It raises only what must end the run, such as LOOP."""

    name: str
    description: str
    input_schema: dict[str, Any]
    is_offered: Callable[[], bool] = field(repr=False)
    """False inside the handler of its own capability."""
    _call: Callable[[dict[str, Any], str | None], Awaitable[str]] = field(repr=False)
    _loop: asyncio.AbstractEventLoop = field(repr=False)

    async def run(self, arguments: Mapping[str, Any] | str, *, call_id: str | None = None) -> str:
        """From any loop. `arguments` may be JSON as the model wrote it.

        A write runs at most once for one `call_id`, which must therefore be unique among all runs.
        """
        if asyncio.get_running_loop() is self._loop:
            return await self._run(arguments, call_id)
        return await asyncio.wrap_future(self._start(arguments, call_id))

    def run_sync(self, arguments: Mapping[str, Any] | str, *, call_id: str | None = None) -> str:
        if asyncio._get_running_loop() is self._loop:
            raise RuntimeError(f"{self.name} would block the loop that it needs: await it, or run the agent as async")
        future = self._start(arguments, call_id)
        try:
            return future.result()
        finally:
            future.cancel()

    def _start(self, arguments: Mapping[str, Any] | str, call_id: str | None) -> "Future[str]":
        if not self._loop.is_running():
            raise RuntimeError(f"the loop of {self.name}'s Client has stopped; a SyncClient's tools work anywhere")
        return asyncio.run_coroutine_threadsafe(self._run(arguments, call_id), self._loop)

    async def _run(self, arguments: Mapping[str, Any] | str, call_id: str | None) -> str:
        try:
            given = exact_json.loads(arguments or "{}", as_written=True) if isinstance(arguments, str) else arguments
        except ValueError as error:
            return f"INVALID: the arguments are not JSON: {error}"
        if not isinstance(given, Mapping):
            return "INVALID: the arguments must be a JSON object"
        return await self._call(dict(given), call_id)


class Tool(BaseTool):
    async def __call__(self, /, **arguments: Any) -> str:
        return await self.run(arguments)


class SyncTool(BaseTool):
    def __call__(self, /, **arguments: Any) -> str:
        return self.run_sync(arguments)


async def offer(client: Caller, patterns: Sequence[str], **options: Unpack[ToolOptions]) -> list[Tool]:
    return [Tool(*each, asyncio.get_running_loop()) for each in await _parts(client, patterns, options)]


async def offer_sync(client: Caller, patterns: Sequence[str], **options: Unpack[ToolOptions]) -> list[SyncTool]:
    return [SyncTool(*each, asyncio.get_running_loop()) for each in await _parts(client, patterns, options)]


async def _parts(client: Caller, patterns: Sequence[str], options: ToolOptions) -> list[tuple[str, str, Any, Any, Any]]:
    if unknown := options.keys() - ToolOptions.__optional_keys__:
        raise TypeError(f"tools() takes no {min(unknown)!r}; put the options of a call in `call_options`")
    call_options, exclude = options.get("call_options", {}), options.get("exclude", ())
    if "idempotency_key" in call_options:
        raise TypeError("each call of a tool gets an idempotency key of its own, so `call_options` takes none")
    envelope_for(None, call_options)  # A mistake is the programmer's, and not for the model to read.
    exclude = [exclude] if isinstance(exclude, str) else exclude
    box = Toolbox(client, patterns, exclude, call_options, options.get("max_characters", 30_000))
    found = [] if options.get("search") else await box.capabilities()
    if options.get("search", len(found) > _MAX_LISTED):
        return [
            (*tool_search.SEARCH, lambda: True, partial(tool_search.search, box)),
            (*tool_search.CALL, lambda: True, partial(tool_search.call, box)),
        ]
    return [_of(box, each, name) for each, name in zip(found, tool_names([each.id for each in found]), strict=True)]


def _of(box: Toolbox, capability: Capability, name: str) -> tuple[str, str, Any, Any, Any]:
    arguments = Arguments(capability.input_schema)
    is_offered, call = partial(box.offers, capability.id), partial(box.call, capability, arguments)
    return name, tool_search.description_of(capability), arguments.schema, is_offered, call
