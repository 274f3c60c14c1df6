"""The calls that one handler has open. Its router hears what they wait for, and they end with the handler's call."""

import asyncio
from collections.abc import Callable

from agentreach.client.calls import Call
from agentreach.errors import ReachError
from agentreach.v1.frame_pb2 import WAIT_APPROVAL, WAIT_NESTED_CALL, WAIT_NOTHING, Progress, Wait

# A quicker call is not worth telling the router about.
_SLOW_SECONDS = 0.1


class NestedCalls:
    def __init__(self, report: Callable[[Progress], None], trace_id: str) -> None:
        self._report = report
        self._trace_id = trace_id
        self._open: set[Call] = set()
        # Those that wait for a person.
        self._awaiting_approval: set[Call] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._is_slow = self._is_over = False
        self._reported: Wait.ValueType = WAIT_NOTHING

    def add(self, call: Call) -> None:
        if call.outcome is None:
            call.watcher = self
            self._open.add(call)
            if self._timer is None:
                self._timer = asyncio.get_running_loop().call_later(_SLOW_SECONDS, self._on_slow)

    def on_wait(self, call: Call, progress: Progress) -> None:
        if progress.wait != WAIT_APPROVAL:
            self._awaiting_approval.discard(call)
        elif self._is_over:
            return call.abort(_withdrawn())
        else:
            self._awaiting_approval.add(call)
        return self._tell(progress.message)

    def on_finish(self, call: Call) -> None:
        if isinstance(call.outcome, ReachError):
            # By this a failure that the handler lets through is told from its own.
            call.outcome.trace_id = call.outcome.trace_id or self._trace_id
        self._open.remove(call)
        self._awaiting_approval.discard(call)
        if not self._open and self._timer is not None:
            self._timer.cancel()
            self._timer, self._is_slow = None, False
        self._tell("")

    def cancel(self) -> None:
        """Reaches calls made from other tasks and threads too."""
        for call in list(self._open):
            call.abort(ReachError("CANCELLED", "the call that this handler serves was cancelled"))

    def withdraw(self) -> None:
        """The handler has ended. What it has left waiting for a person must not run later."""
        self._is_over = True
        for call in list(self._awaiting_approval):
            call.abort(_withdrawn())

    def _on_slow(self) -> None:
        self._is_slow = True
        self._tell("")

    def _tell(self, message: str) -> None:
        wait = WAIT_APPROVAL if self._awaiting_approval else WAIT_NESTED_CALL if self._is_slow else WAIT_NOTHING
        if wait != self._reported and not self._is_over:
            self._reported = wait
            self._report(Progress(message=message, wait=wait))


def _withdrawn() -> ReachError:
    return ReachError("CANCELLED", "the handler ended before a person had decided; use ctx.submit to detach a call")
