"""Keeps a session in the browser as two halves, neither of which opens anything alone.

One is a cookie, which no script can read. The other is a key that the page sends as a header, which no other site
has: not even a server on another port of this host, to which a browser does send the cookie.
"""

import secrets

from aiohttp import web

from agentreach.errors import ReachError
from reach_common.store.cluster_state import ClusterState
from reach_common.store.sign_ins import SignIns

KEY_HEADER = "Reach-Console-Key"
_SECONDS = 12 * 3600


class BrowserSessions:
    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster
        self._sign_ins = SignIns(cluster, _SECONDS)

    async def begin(self, request: web.Request, token: str) -> web.Response:
        user, key = await self._cluster.authenticate(token), secrets.token_hex(16)
        response = web.json_response({"key": key})
        _set_cookie(request, response, self._sign_ins.seal(token, user, _scope(key)), _SECONDS)
        return response

    async def end(self, request: web.Request) -> web.Response:
        await self._sign_ins.end(*self._halves(request))
        response = web.json_response({})
        _set_cookie(request, response, "", 0)
        return response

    def token_of(self, request: web.Request) -> str:
        if not (token := self._sign_ins.unseal(*self._halves(request))):
            raise ReachError("UNAUTHENTICATED", "the session has ended, or its token was revoked or has expired")
        return token

    def _halves(self, request: web.Request) -> tuple[str, str]:
        if not self._cluster.etcd_cache.loaded.is_set():
            raise ReachError("UNAVAILABLE", "the observer is still starting: etcd has not been read yet")
        return request.cookies.get(_cookie_name(request), ""), _scope(request.headers.get(KEY_HEADER, ""))


def _scope(key: str) -> str:
    return f"console {key}"


def _cookie_name(request: web.Request) -> str:
    """Two consoles on one host must not replace each other's cookie."""
    return "reach_console_" + "".join(filter(str.isdecimal, request.host.rpartition(":")[2]))


def _set_cookie(request: web.Request, response: web.Response, value: str, seconds: int) -> None:
    # Behind a proxy that ends TLS, only the browser knows the scheme.
    secure = request.secure or request.headers.get("Origin", "").startswith("https:")
    response.set_cookie(_cookie_name(request), value, max_age=seconds, secure=secure, httponly=True, samesite="Strict")
