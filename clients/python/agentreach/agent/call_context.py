"""The `ctx` that a handler gets: who is calling, how long is left, and how to call on."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from time import monotonic
from typing import TYPE_CHECKING, Any

from typing_extensions import Unpack

from agentreach.agent.nested_calls import NestedCalls
from agentreach.client import loops
from agentreach.client.async_client import Client
from agentreach.client.calls import Call, Stream
from agentreach.client.options import CallOptions
from agentreach.client.sync_client import SyncStream, SyncTask, wait_on
from agentreach.client.tasks import Task
from agentreach.errors import ReachError
from agentreach.transport.framing import EXTENDED_DEADLINE_SECONDS
from agentreach.v1.envelope_pb2 import Envelope, Meta
from agentreach.v1.frame_pb2 import WAIT_APPROVAL, Progress
from agentreach.wire import hops, sessions
from agentreach.wire.replies import Reply

if TYPE_CHECKING:
    from agentreach.client.catalog import Capability
    from agentreach.client.tools import SyncTool, Tool, ToolOptions

_MAX_PROGRESS_CHARACTERS = 4096


@dataclass(frozen=True, slots=True)
class Host:
    """What all of an agent's calls share."""

    loop: asyncio.AbstractEventLoop
    client: Callable[[], Client]


def unheard(progress: Progress) -> None:
    """Where progress goes once the call has ended."""


class HandlerContext:
    """What async and blocking handlers alike can learn about their call."""

    cancelled = False
    """True once nobody waits for the answer. An async handler is also cancelled; a blocking one must look."""
    _extended = False
    _nested: NestedCalls | None = None
    # Either may go on for a while after the call was cancelled.
    _is_in_task = _is_in_thread = False

    def __init__(self, head: bytes, host: Host, report: Callable[[Progress], None]) -> None:
        self._head = head
        self._host = host
        self._report = report
        self._started = monotonic()

    @cached_property
    def envelope(self) -> Envelope:
        """The whole header and meta, without the payload."""
        return Envelope.FromString(self._head)

    @property
    def source(self) -> str:
        return self.envelope.header.source_agent

    @property
    def tenant(self) -> str:
        return self.envelope.header.tenant

    @property
    def capability(self) -> str:
        return self.envelope.header.target_capability

    @property
    def session_id(self) -> str | None:
        return self.envelope.meta.session_id or None

    @property
    def conversation(self) -> str:
        """A key for the state of this conversation, such as a thread id.

        Unlike `session_id` it is never shared by two callers, and is there on a first turn without a session.
        """
        header, meta = self.envelope.header, self.envelope.meta
        return f"{self.source}/{meta.session_id or sessions.opened_by(header.target_instance, meta.idempotency_key)}"

    @property
    def idempotency_key(self) -> str | None:
        """The same for every attempt at a write: the caller's key, scoped, or else one the router made."""
        return self.envelope.meta.idempotency_key or None

    @property
    def trace_id(self) -> str:
        return self.envelope.meta.traceparent[3:35]

    @property
    def remaining(self) -> float:
        """Seconds until the call's deadline."""
        meta = self.envelope.meta
        seconds = meta.timeout_ms / 1000
        if self._extended and meta.timeout_extends:
            seconds = max(seconds, EXTENDED_DEADLINE_SECONDS)
        return self._started + seconds - monotonic()

    @property
    def headers(self) -> dict[str, str]:
        """For a call that is made over HTTP, as to the MCP gateway: they carry on the trace, deadline and path."""
        return hops.to_headers(self._inheritance())

    @property
    def _is_running(self) -> bool:
        return self._is_in_task or self._is_in_thread

    def progress(self, message: str = "", fraction: float | None = None) -> None:
        """Tells the caller how the work goes, and restarts the idle timeout. Any thread may call it."""
        self._extended = True
        progress = Progress(message=message[:_MAX_PROGRESS_CHARACTERS], fraction=fraction)
        loops.run_on(self._host.loop, self._report, progress)

    def _inheritance(self) -> Meta:
        if self.cancelled:
            raise ReachError("CANCELLED", "the call that this handler serves was cancelled")
        meta = self.envelope.meta
        passed_on = hops.inherited(meta, self.source)
        passed_on.timeout_ms, passed_on.timeout_extends = max(1, math.ceil(self.remaining * 1000)), meta.timeout_extends
        return passed_on

    async def _submit(self, capability: str | None, payload: Any, options: CallOptions, callback: str | None) -> Task:
        return await self._host.client()._submit(capability, payload, options, callback, self)

    def _start(self, capability: str | None, payload: Any, options: CallOptions) -> Call:
        return self._host.client()._start(capability, payload, options, self)

    def _adopt(self, call: Call) -> None:
        """On the call's loop, which may not be the agent's."""
        if call.outcome is None:
            # Two threads may both get here first.
            nested = self._nested or vars(self).setdefault(
                "_nested", NestedCalls(self._report_wait, self.trace_id, self._host.loop)
            )
            call.watcher = nested
            loops.run_on(self._host.loop, self._watch, nested, call, asyncio.get_running_loop())

    def _watch(self, nested: NestedCalls, call: Call, loop: asyncio.AbstractEventLoop) -> None:
        nested.add(call, loop)
        if self._report is unheard:
            nested.withdraw()
        if self.cancelled:
            nested.cancel()

    def _stream(self, capability: str | None, payload: Any, options: CallOptions) -> Stream:
        return Stream(lambda: self._start(capability, payload, options))

    async def _call(self, capability: str | None, payload: Any, options: CallOptions) -> Reply:
        return await self._start(capability, payload, options).reply()

    def _cancel(self) -> None:
        self.cancelled = True
        if self._nested is not None:
            self._nested.cancel()

    def _report_wait(self, progress: Progress) -> None:
        self._extended |= progress.wait == WAIT_APPROVAL
        self._report(progress)


class CallContext(HandlerContext):
    """The context of an `async def` handler. Its calls carry on the trace, deadline, path and cancellation."""

    async def call(self, capability: str | None = None, payload: Any = None, **options: Unpack[CallOptions]) -> Reply:
        return await self._call(capability, payload, options)

    def stream(self, capability: str | None = None, payload: Any = None, **options: Unpack[CallOptions]) -> Stream:
        return self._stream(capability, payload, options)

    async def submit(
        self,
        capability: str | None = None,
        payload: Any = None,
        *,
        callback: str | None = None,
        **options: Unpack[CallOptions],
    ) -> Task:
        """The task carries on the trace and the path, but has a deadline of its own."""
        return await self._submit(capability, payload, options, callback)

    async def capabilities(self, *patterns: str) -> "list[Capability]":
        return await self._host.client().capabilities(*patterns)

    async def tools(self, *patterns: str, **options: "Unpack[ToolOptions]") -> "list[Tool]":
        return await self._host.client().tools(*patterns, **options)


class SyncCallContext(HandlerContext):
    """The context of a plain `def` handler, which runs in a thread: CallContext's methods, blocking."""

    @property
    def _loop(self) -> asyncio.AbstractEventLoop:
        return self._host.loop

    def call(self, capability: str | None = None, payload: Any = None, **options: Unpack[CallOptions]) -> Reply:
        return wait_on(self._loop, self._call(capability, payload, options))

    def stream(self, capability: str | None = None, payload: Any = None, **options: Unpack[CallOptions]) -> SyncStream:
        return SyncStream(self._stream(capability, payload, options), self._loop)

    def submit(
        self,
        capability: str | None = None,
        payload: Any = None,
        *,
        callback: str | None = None,
        **options: Unpack[CallOptions],
    ) -> SyncTask:
        return SyncTask(wait_on(self._loop, self._submit(capability, payload, options, callback)), self._loop)

    def capabilities(self, *patterns: str) -> "list[Capability]":
        return wait_on(self._loop, self._host.client().capabilities(*patterns))

    def tools(self, *patterns: str, **options: "Unpack[ToolOptions]") -> "list[SyncTool]":
        from agentreach.client import tools

        return wait_on(self._loop, tools.offer_sync(self._host.client(), patterns, **options))
