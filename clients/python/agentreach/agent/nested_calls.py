"""The calls that one handler has open. Its router hears what they wait for, and they end with the handler's call."""

import asyncio
from collections.abc import Callable

from agentreach.client import loops
from agentreach.client.calls import Call
from agentreach.errors import ReachError
from agentreach.v1.frame_pb2 import WAIT_APPROVAL, WAIT_NESTED_CALL, WAIT_NOTHING, Progress, Wait

# A quicker call is not worth telling the router about.
_SLOW_SECONDS = 0.1
_WITHDRAWN = "the handler ended before a person had decided; use ctx.submit to detach a call"


class NestedCalls:
    """It lives on the agent's loop. A call may be on another, as a SyncClient's is."""

    def __init__(self, report: Callable[[Progress], None], trace_id: str, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._report = report
        self._trace_id = trace_id
        self._open: dict[Call, asyncio.AbstractEventLoop] = {}
        # Those that wait for a person.
        self._awaiting_approval: set[Call] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._is_slow = self._is_over = False
        self._reported: Wait.ValueType = WAIT_NOTHING

    def add(self, call: Call, loop: asyncio.AbstractEventLoop) -> None:
        self._open[call] = loop
        if self._timer is None:
            self._timer = self._loop.call_later(_SLOW_SECONDS, self._on_slow)

    def on_wait(self, call: Call, progress: Progress) -> None:
        loops.run_on(self._loop, self._on_wait, call, progress.wait, progress.message)

    def on_finish(self, call: Call) -> None:
        if isinstance(call.outcome, ReachError):
            # By this a failure that the handler lets through is told from its own.
            call.outcome.trace_id = call.outcome.trace_id or self._trace_id
        loops.run_on(self._loop, self._on_finish, call)

    def cancel(self) -> None:
        """Reaches calls made from other tasks and threads too."""
        for call in list(self._open):
            self._abort(call, "the call that this handler serves was cancelled")

    def withdraw(self) -> None:
        """The handler has ended. What it has left waiting for a person must not run later."""
        self._is_over = True
        for call in list(self._awaiting_approval):
            self._abort(call, _WITHDRAWN)

    def _on_wait(self, call: Call, wait: Wait.ValueType, message: str) -> None:
        if wait != WAIT_APPROVAL:
            self._awaiting_approval.discard(call)
        elif self._is_over:
            return self._abort(call, _WITHDRAWN)
        else:
            self._awaiting_approval.add(call)
        return self._tell(message)

    def _on_finish(self, call: Call) -> None:
        del self._open[call]
        self._awaiting_approval.discard(call)
        if not self._open and self._timer is not None:
            self._timer.cancel()
            self._timer, self._is_slow = None, False
        self._tell("")

    def _abort(self, call: Call, why: str) -> None:
        loops.run_on(self._open[call], call.abort, ReachError("CANCELLED", why))

    def _on_slow(self) -> None:
        self._is_slow = True
        self._tell("")

    def _tell(self, message: str) -> None:
        wait = WAIT_APPROVAL if self._awaiting_approval else WAIT_NESTED_CALL if self._is_slow else WAIT_NOTHING
        if wait != self._reported and not self._is_over:
            self._reported = wait
            self._report(Progress(message=message, wait=wait))
