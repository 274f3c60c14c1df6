"""Stands between an attempt and its adapter where policy has `errors` or `map_reply`. Other calls never meet it."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from agentreach.errors import ReachError
from agentreach.transport.framing import CHUNK_OVERHEAD, WINDOW
from agentreach.v1.frame_pb2 import RAN_YES
from agentreach.wire import payloads
from reach_router.adapters.base import Attempt
from reach_router.failures import Failed, Failure, Fault
from reach_router.payloads import error_rules, mappings
from reach_router.routing.instance import Instance


class ReplyTransform:
    """To the adapter it is the attempt, and to the attempt, the delivery.

    A mapped chunk has another size, so each side has a window of its own, and chunks wait here in between.
    """

    def __init__(self, instance: Instance, map_reply: Sequence[str], attempt: Attempt) -> None:
        self.payload, self.idempotent = attempt.payload, attempt.idempotent
        self.head, self.stamp, self.on_progress = attempt.head, attempt.stamp, attempt.on_progress
        self._rules, self._map_reply, self._attempt = instance.overrides.errors, map_reply, attempt
        self._chunks: deque[tuple[bytes, str]] = deque()
        self._finish_later: Callable[[], None] | None = None
        self._unread = self._uncredited = 0
        self._over = False
        self._delivery = instance.adapter.deliver(self)

    # The adapter's side

    def on_data(self, payload: bytes, content_type: str) -> None:
        if self._uncredited >= WINDOW:
            return self._break_off(Failure(Fault.FAILED, "sent chunks without credit"))
        self._uncredited += len(payload) + CHUNK_OVERHEAD
        self._chunks.append((payload, content_type))
        return self._pass_on()

    def on_success(self, payload: bytes, content_type: str, streamed: bool = False, replayed: bool = False) -> None:
        try:
            reply = (payload, content_type) if streamed else self._translate(payload, content_type)
        except Failed as failed:
            failed.failure.replayed = replayed
            self._finish_later = partial(self._attempt.on_failure, failed.failure)
        else:
            self._finish_later = partial(self._attempt.on_success, *reply, streamed, replayed)
        self._pass_on()

    def on_failure(self, failure: Failure) -> None:
        self._finish_later = partial(self._attempt.on_failure, error_rules.judge_failure(self._rules, failure))
        self._pass_on()

    # The attempt's side

    def credit(self, size: int) -> None:
        self._unread -= size
        if self._chunks:
            # Whoever gives credit does not expect the call to end meanwhile.
            asyncio.get_running_loop().call_soon(self._pass_on)

    def cancel(self) -> bool:
        self._over = True
        return self._finish_later is not None or self._delivery.cancel()

    def _pass_on(self) -> None:
        while self._chunks and self._unread < WINDOW and not self._over:
            original, content_type = self._chunks.popleft()
            try:
                payload, content_type = self._translate(original, content_type)
            except Failed as failed:
                return self._break_off(failed.failure)
            self._uncredited -= len(original) + CHUNK_OVERHEAD
            if self._finish_later is None:
                self._delivery.credit(len(original) + CHUNK_OVERHEAD)
            self._unread += len(payload) + CHUNK_OVERHEAD
            self._attempt.on_data(payload, content_type)
        if self._finish_later is not None and not (self._chunks or self._over):
            self._over = True
            self._finish_later()
        return None

    def _break_off(self, failure: Failure) -> None:
        self.cancel()
        self._attempt.on_failure(failure)

    def _translate(self, payload: bytes, content_type: str) -> tuple[bytes, str]:
        if failure := error_rules.judge_reply(self._rules, payload, content_type):
            raise Failed(failure)
        if not self._map_reply:
            return payload, content_type
        try:
            return mappings.apply("map_reply", self._map_reply, payload, content_type), payloads.JSON
        except ReachError as error:
            message = f"the call ran, but {error.message}"
            raise Failed(Failure(Fault.FINAL, message, "AGENT_ERROR", RAN_YES, indirect=True)) from None
