"""Tells the sweep for slow clients what one of uvicorn's connections waits for."""

from uvicorn.protocols.http.h11_impl import H11Protocol

from agentreach.transport.framing import STEP_BYTES
from reach_common.runtime.connections import Wait, Waiting, Watched


class WatchedConnection(Watched, H11Protocol):
    _received = 0

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        super().data_received(data)

    def request_wait(self) -> Waiting | None:
        if not self.cycle:
            return Wait.FIRST_REQUEST, None
        if self.cycle.response_complete:
            return Wait.NEXT_REQUEST, self.cycle
        return (Wait.BODY, (self.cycle, self._received // STEP_BYTES)) if self.cycle.more_body else None
