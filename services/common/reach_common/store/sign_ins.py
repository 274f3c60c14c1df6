"""What a browser keeps in place of a token, so that a stolen cookie opens one page for a while and nothing else.

The token is encrypted under a key that follows from its stored hash. So every replica can open the cookie with no
key to share, making one takes the token itself, and it is of no use once the token has gone.

A sign-in is known by the time at which it began. For each token, etcd lists the latest of those that were signed out.
"""

import base64
import hmac
import time

from cryptography.fernet import Fernet, InvalidToken, MultiFernet

from reach_common.identity.principals import Principal, digest
from reach_common.store import etcd, keys
from reach_common.store.cluster_state import ClusterState
from reach_common.store.durable import Durable, Step

# A full list also ends every older sign-in, so that one which drops off it stays ended.
_SIGN_OUTS_KEPT = 16


class SignIns:
    """Each lasts `seconds` or until it is ended, and opens only with the `scope` that it was sealed with."""

    def __init__(self, cluster: ClusterState, seconds: int) -> None:
        self._keyring, self._etcd_cache = cluster.keyring, cluster.etcd_cache
        self._durable = Durable(cluster.etcd_cache.etcd, cluster.etcd_cache)
        self._seconds = seconds

    def seal(self, token: str, principal: Principal, scope: str) -> str:
        sealed = _cipher(digest(token), scope).encrypt(f"{time.time_ns()} {token}".encode())
        return f"{principal.token.id}.{sealed.hex()}"

    def unseal(self, cookie: str, scope: str) -> str:
        """The token, which is yet to be authenticated, or nothing."""
        return opened[2] if (opened := self._open(cookie, scope)) else ""

    async def end(self, cookie: str, scope: str) -> None:
        """Ends every copy of the cookie. Raises ReachError if etcd does not take that."""

        async def plan() -> list[Step]:
            if (opened := self._open(cookie, scope)) is None:
                return []
            token_id, began, _ = opened
            ended = sorted([*self._ended(token_id), began])[-_SIGN_OUTS_KEPT:]
            return [etcd.put(keys.SIGN_OUTS + token_id, " ".join(map(str, ended)).encode())]

        if self._open(cookie, scope):
            await self._durable.change(plan)

    def _open(self, cookie: str, scope: str) -> tuple[str, int, str] | None:
        """The token's id, when the sign-in began, and the token."""
        token_id, _, sealed = cookie.partition(".")
        try:
            ciphers = MultiFernet(_cipher(each, scope) for each in self._keyring.digests(token_id))
            stamp, token = ciphers.decrypt(bytes.fromhex(sealed), self._seconds).decode().split(" ", 1)
            began = int(stamp)
        except (InvalidToken, ValueError):
            return None
        ended = self._ended(token_id)
        if began in ended or (len(ended) == _SIGN_OUTS_KEPT and began < ended[0]):
            return None
        return token_id, began, token

    def _ended(self, token_id: str) -> list[int]:
        return [int(each) for each in self._etcd_cache.durable.get(keys.SIGN_OUTS + token_id, b"").split()]


def _cipher(token_digest: str, scope: str) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(hmac.digest(token_digest.encode(), scope.encode(), "sha256")))
