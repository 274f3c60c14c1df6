"""Which tokens hold now. Expiry goes by this process's own clock, so it needs no etcd and costs a call nothing."""

import asyncio
import math
import time
from collections.abc import Callable, Mapping

from agentreach.v1.admin_pb2 import Token
from reach_common.identity.principals import Principal

_REVOKED = "the token is unknown or revoked"
_EXPIRED = "the token has expired"
_ROTATED = "the token has been revoked by a rotation"
# A timer does not notice the clock being set, or the machine having slept.
_LONGEST_SLEEP_SECONDS = 0.5


class Keyring:
    """A token keeps its identity through rotations, while each of its secrets holds for a time of its own."""

    def __init__(self) -> None:
        # The stored records, expired or not, by the hash of the newest secret. `refresh` must follow a change.
        self.records: dict[str, Token] = {}
        # For requests, by the hash of a secret.
        self.bearers: dict[str, Principal] = {}
        # For what a token has left running, such as tasks and instances, by `Principal.digest`.
        self.principals: dict[str, Principal] = {}
        # Each is called once tokens have come or gone.
        self.listeners: list[Callable[[], None]] = []
        self._digests: dict[str, list[str]] = {}
        self._reasons: dict[str, str] = {}
        self._timer: asyncio.TimerHandle | None = None

    def digests(self, token_id: str) -> list[str]:
        """The hashes of the token's secrets that hold."""
        return self._digests.get(token_id, [])

    def why_not(self, digest: str) -> str:
        return self._reasons.get(digest, _REVOKED)

    def refresh(self) -> None:
        now, due = time.time(), math.inf
        bearers: dict[str, str] = {}
        principals: dict[str, str] = {}
        self._digests, self._reasons = {}, {}
        for newest, token in self.records.items():
            first, expires_at = token.first_digest or newest, token.expires_at or math.inf
            if now < expires_at:
                principals[first] = newest
            for digest, until in ((newest, expires_at), *((old.digest, old.until) for old in token.earlier)):
                if now < min(until, expires_at):
                    bearers[digest], due = newest, min(due, until)
                    self._digests.setdefault(token.id, []).append(digest)
                else:
                    self._reasons[digest] = _ROTATED if now < expires_at else _EXPIRED
            if now >= expires_at:
                self._reasons[first] = _EXPIRED
        self._keep_only(self.bearers, bearers)
        self._keep_only(self.principals, principals)
        for listener in self.listeners:
            listener()
        self._refresh_at(due)

    def _keep_only(self, held: dict[str, Principal], wanted: Mapping[str, str]) -> None:
        for digest in held.keys() - wanted.keys():
            held.pop(digest).revoke(self.why_not(digest))
        for digest in wanted.keys() - held.keys():
            token = self.records[wanted[digest]]
            held[digest] = Principal(token, token.first_digest or wanted[digest])

    def _refresh_at(self, due: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if (left := due - time.time()) <= 0:
            self.refresh()
        elif due < math.inf:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(min(left, _LONGEST_SLEEP_SECONDS), self._refresh_at, due)
