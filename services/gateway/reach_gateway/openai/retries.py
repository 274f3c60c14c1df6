"""Keeps the retries of OpenAI's clients from repeating a write.

These clients send no idempotency key, only the number of the retry. A key made from the body would give an old answer
to a person who asks the same again. So a first try always runs, and a retry runs only if this process knows that the
try before it did not. Whatever is forgotten, or happened at another replica, makes a retry fail and never run twice.
"""

import asyncio
import hashlib
from dataclasses import dataclass, field

from reach_gateway.inbound import RequestInfo
from reach_gateway.openai.responses import Line

# The clients pause for half a second before their first retry, and double that up to 8 s.
_FIRST_PAUSE_SECONDS, _MAX_DOUBLINGS = 0.5, 4
_MARGIN_SECONDS = 2
_MAX_PAUSE_SECONDS = 120
_MAX_REMEMBERED = 10_000


@dataclass(slots=True)
class Try:
    info: RequestInfo
    body: bytes
    number: int
    """0 for the first, and -1 for a client that does not count."""
    line: Line
    task: asyncio.Task[None] = field(init=False)

    def key(self, ahead: int = 0) -> object:
        options = self.info.options
        return self.info.caller, options.get("session_id"), self.number + ahead, hashlib.sha256(self.body).digest()


class Retries:
    """A request that succeeds at its first try costs nothing here."""

    def __init__(self) -> None:
        # For each retry that is expected: the try that its client left, or None if the last one did not run.
        self._expected: dict[object, dict[asyncio.TimerHandle, Try | None]] = {}
        self._count = 0

    def allow(self, refused: Try, pause: float) -> bool:
        """The try did not run. Whether its retry will be let through."""
        return refused.number < 0 or self._expect(refused, None, min(pause, _MAX_PAUSE_SECONDS))

    def hold(self, abandoned: Try) -> bool:
        """Its client has left, perhaps at its own timeout. Whether it goes on until the retry is due."""
        if abandoned.number < 0 or abandoned.line.has_started:
            return False
        abandoned.line.hold()
        return self._expect(abandoned, abandoned, 0)

    def account_for(self, retry: Try) -> Try | bool:
        """The earlier try that it takes over, or else whether it may run."""
        if not (expected := self._expected.get(key := retry.key())):
            return False
        # Equal requests cannot be told apart. One that may have run goes first.
        timer = next((timer for timer, held in expected.items() if held), next(iter(expected)))
        return self._forget(key, timer) or True

    def _expect(self, last: Try, held: Try | None, pause: float) -> bool:
        if self._count >= _MAX_REMEMBERED:
            return False

        def expire() -> None:
            if abandoned := self._forget(key, timer):
                abandoned.task.cancel()

        seconds = max(pause, _FIRST_PAUSE_SECONDS * 2 ** min(last.number, _MAX_DOUBLINGS)) + _MARGIN_SECONDS
        key, timer = last.key(ahead=1), asyncio.get_running_loop().call_later(seconds, expire)
        self._expected.setdefault(key, {})[timer] = held
        self._count += 1
        return True

    def _forget(self, key: object, timer: asyncio.TimerHandle) -> Try | None:
        timer.cancel()
        self._count -= 1
        held = self._expected[key].pop(timer)
        if not self._expected[key]:
            del self._expected[key]
        return held
