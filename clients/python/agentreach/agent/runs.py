"""One execution of a handler, and the deliveries that wait for it."""

import asyncio
import contextlib
import logging
from typing import Any

from agentreach import tracing
from agentreach.agent.call_context import Host, unheard
from agentreach.agent.handlers import Handler
from agentreach.agent.run_table import Answer, RunTable
from agentreach.agent.threads import Pool
from agentreach.client import serving
from agentreach.errors import InputRequired, ReachError, Rejected, Retryable
from agentreach.transport.framing import CHUNK_OVERHEAD, WINDOW
from agentreach.transport.framing.serving import ServingLink
from agentreach.v1.frame_pb2 import RAN_NO, RAN_UNKNOWN, RAN_YES, WAIT_NOTHING, WAIT_THREAD, Progress, Ran
from agentreach.wire import payloads

log = logging.getLogger("agentreach")

# A call that has no thread yet is handed back this long before its deadline, while a router still listens.
_LAST_SHARE, _LAST_SECONDS = 0.2, 0.25


class Subscriber:
    """One call on one router's stream. Several share a run when they carry the same key."""

    __slots__ = ("call_id", "link", "replayed", "run", "unread")

    def __init__(self, link: ServingLink, call_id: int, run: "Run", replayed: bool = False) -> None:
        self.link = link
        self.call_id = call_id
        self.run = run
        self.replayed = replayed
        self.unread = 0
        link.calls[call_id] = self
        run.deliveries.append(self)

    def send(self, payload: bytes, content_type: str) -> None:
        self.unread += len(payload) + CHUNK_OVERHEAD
        self.link.data(self.call_id, payload, content_type)

    def on_credit(self, size: int) -> None:
        self.unread -= size
        self.run.resume()

    def on_cancel(self) -> None:
        self.run.leave(self, deliberate=True)

    def on_lost(self) -> None:
        self.run.leave(self, deliberate=False)


class Run:
    __slots__ = (
        "_context", "_credit", "_handler", "_key", "_sent", "_span", "_started", "_streams", "_table", "_timer",
        "chunks", "deliveries", "task",
    )  # fmt: skip

    def __init__(self, handler: Handler, head: bytes, host: Host, table: "RunTable[Run]", key: str) -> None:
        self._handler = handler
        self._context = handler.context_type(head, host, self._report)
        self._table = table
        self._key = key
        self._sent = 0
        self._started, self._streams = False, handler.streams
        self._span: Any = None
        self._credit: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        # Kept for a repeat while they fit one window; None once they do not.
        self.chunks: list[tuple[bytes, str]] | None = []
        self.deliveries: list[Subscriber] = []
        self.task: asyncio.Task[None] | None = None

    async def execute_in_span(self, value: Any, pool: Pool | None) -> None:
        with tracing.handler_span(self._context.envelope) as self._span:
            await self.execute(value, pool)

    async def execute(self, value: Any, pool: Pool | None) -> None:
        handler, context = self._handler, self._context
        serving.variable.set(context)
        context._is_in_task = True
        try:
            if pool is None:
                work = handler.start(value, context)
            else:
                await self._take_thread(pool)
                work = handler.result_from_thread(value, context, pool)
            self._started = True
            del value
            if not handler.streams:
                work = await work
                if handler.may_stream and (chunks := handler.chunks_in(work, context)):
                    work, self._streams = chunks, True
            if self._streams:
                await self._stream(work)
                self._finish(b"", "", None, RAN_YES)
            else:
                payload, content_type = payloads.encode(work)
                self._finish(payload, content_type, None, RAN_YES)
        except (Exception, asyncio.CancelledError, SystemExit) as error:
            if self.task is not None:
                self._fail(error)
        finally:
            context._is_in_task = False

    async def _take_thread(self, pool: Pool) -> None:
        if not pool.free.locked():
            await pool.free.acquire()
            return
        self._report(Progress(wait=WAIT_THREAD))
        left = self._context.remaining
        timer = asyncio.get_running_loop().call_later(left - max(left * _LAST_SHARE, _LAST_SECONDS), self.cancel)
        try:
            await pool.free.acquire()
        finally:
            timer.cancel()
        self._report(Progress(wait=WAIT_NOTHING))

    async def _stream(self, chunks: Any) -> None:
        context = self._context
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                payload, content_type = payloads.encode(chunk)
                context._extended = True
                self._sent += len(payload) + CHUNK_OVERHEAD
                if self.chunks is not None and self._key and self._sent < WINDOW:
                    self.chunks.append((payload, content_type))
                else:
                    self.chunks = None
                for delivery in self.deliveries:
                    delivery.send(payload, content_type)
                if not self.deliveries:
                    self.cancel()
                    return
                while self._is_ahead():
                    self._credit = asyncio.get_running_loop().create_future()
                    await self._credit

    def _is_ahead(self) -> bool:
        for delivery in self.deliveries:  # noqa: SIM110 - runs for each chunk
            if delivery.unread >= WINDOW:
                return True
        return False

    def resume(self) -> None:
        if self._credit is not None and not self._credit.done():
            self._credit.set_result(None)

    def _report(self, progress: Progress) -> None:
        for delivery in self.deliveries:
            delivery.link.progress(delivery.call_id, progress)

    def leave(self, delivery: Subscriber, *, deliberate: bool) -> None:
        self.deliveries.remove(delivery)
        self.resume()
        if self.deliveries:
            return
        if deliberate or not self._key or self._sent:
            self.cancel()
        elif self._timer is None:
            # A write whose link broke goes on, since a router may come back for its answer.
            self._expire()

    def _expire(self) -> None:
        self._timer = None
        if (remaining := self._context.remaining) > 0:
            self._timer = asyncio.get_running_loop().call_later(remaining + 0.01, self._expire)
        elif not self.deliveries:
            self.cancel()

    def cancel(self) -> None:
        if (task := self.task) is not None:
            self._context._cancel()
            if self._started:
                error, ran = ReachError("OUTCOME_UNKNOWN", "the run was cancelled before it finished"), RAN_UNKNOWN
            else:
                error, ran = ReachError("UNAVAILABLE", "no thread came free in time: add instances"), RAN_NO
            self._finish(b"", "", error, ran)
            task.cancel()

    def _fail(self, cause: BaseException) -> None:
        payload, content_type = b"", ""
        ran = RAN_YES
        if isinstance(cause, Rejected | InputRequired):
            error = (
                InputRequired(cause.prompt) if isinstance(cause, InputRequired) else ReachError("REJECTED", str(cause))
            )
            try:
                payload, content_type = payloads.encode(cause.payload)
            except ReachError as unsendable:
                return self._fail(unsendable.with_traceback(None))
        elif isinstance(cause, Retryable) and not self._sent:
            error, ran = ReachError("UNAVAILABLE", str(cause) or "the handler asked for a retry"), RAN_NO
        elif isinstance(cause, ReachError) and cause.code in ("LOOP", "TOO_LARGE"):
            # Trying again cannot help these, and would multiply a loop at every hop.
            error = ReachError(cause.code, cause.message)
        else:
            context = self._context
            log.error("%s failed in trace %s", context.capability, context.trace_id, exc_info=cause)
            # The text of an arbitrary exception may hold secrets, so it stays in this process.
            detail = cause if isinstance(cause, ReachError) else f"{type(cause).__name__}; see the agent's log"
            if self._handler.input_schema is None and not payloads.is_json(sent_as := context.envelope.content_type):
                detail = f"{detail}. It got bytes, since the payload came as {sent_as}"
            error = ReachError("AGENT_ERROR", f"the handler raised {detail}")
            if self._span is not None:
                tracing.mark_failed(self._span, type(cause).__name__)
            if nested := _nested_failures(cause):
                error.retryable = not any(map(_forbids_retry, nested))
                # A nested write that is in doubt may yet run.
                ran = RAN_UNKNOWN if any(each.code == "OUTCOME_UNKNOWN" for each in nested) else ran
                return self._finish(payload, content_type, error, ran, passed_on=True)
        return self._finish(payload, content_type, error, ran)

    def _finish(
        self, payload: bytes, content_type: str, error: ReachError | None, ran: Ran.ValueType, passed_on: bool = False
    ) -> None:
        if self.task is None:
            return
        self.task = None
        if self._timer is not None:
            self._timer.cancel()
        answer = Answer(payload, content_type, error, ran, self._streams, self.chunks, passed_on)
        for delivery in self.deliveries:
            answer.send(delivery.link, delivery.call_id, delivery.replayed)
        self.deliveries.clear()
        # Ends the cycle between run and context, so that neither waits for the garbage collector.
        self._context._report = unheard
        if (nested := self._context._nested) is not None:
            nested.withdraw()
            if error is not None and not isinstance(error, InputRequired):
                nested.cancel()  # What still waits must not start after the caller has been told of a failure.
        self._table.finish(self, self._key, answer, self._sent)


def _forbids_retry(nested: ReachError) -> bool:
    """Another attempt would ask the same person again, or repeat a write, here or further down."""
    return nested.code in ("DENIED", "EXPIRED", "CANCELLED") or (nested.code == "AGENT_ERROR" and not nested.retryable)


def _nested_failures(cause: BaseException) -> list[ReachError]:
    """Empty unless nested calls are all that went wrong."""
    # Python 3.10 has exception groups only from a library.
    if any(kind.__name__ == "BaseExceptionGroup" for kind in type(cause).__mro__):
        found = [_nested_failures(each) for each in getattr(cause, "exceptions", ())]
        return [error for errors in found for error in errors] if all(found) else []
    return [cause] if isinstance(cause, ReachError) and cause.trace_id else []
