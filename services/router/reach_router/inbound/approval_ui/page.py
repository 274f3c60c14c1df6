"""The page behind an approval's link: who is signed in, and what each request may do.

The cookie holds the approver's token sealed, so any router can serve the page and revoking the token signs them out.
"""

import asyncio
import hmac
import secrets
from urllib.parse import parse_qsl, urlsplit

from aiohttp import web

from agentreach.errors import ReachError
from agentreach.v1.tasks_pb2 import DecideRequest, GetApprovalRequest
from reach_common.identity.principals import Principal
from reach_common.store.sign_ins import SignIns
from reach_router.inbound.approval_ui import approval_views as views
from reach_router.inbound.approval_ui.approval_views import PageView
from reach_router.router import Router

_SCOPE = "approve"
_TOKEN_COOKIE = "reach_approver"
# Gives the sign-in form something to be checked against before there is a token.
_NONCE_COOKIE = "reach_visit"
_SIGNED_IN_SECONDS = 30 * 86400
_COPIES_REMAIN = (
    "This browser is signed out, but that could not be recorded. If its cookie was copied, revoke the token."
)
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; style-src '{views.STYLE_HASH}'; form-action 'self'; "
        "base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class ApprovalPage:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._sign_ins = SignIns(router.cluster, _SIGNED_IN_SECONDS)
        public = urlsplit(router.public_url)
        self._cookie_path = f"{public.path}/approve"
        self._secure = public.scheme == "https"

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/approve/{link:.*}", self._serve), web.post("/approve/{link:.*}", self._serve)]

    async def _serve(self, request: web.Request) -> web.Response:
        link, cookie = request.match_info["link"], request.cookies.get(_TOKEN_COOKIE, "")
        if cookie:
            await self._router.cluster.etcd_cache.catch_up()
        token = self._sign_ins.unseal(cookie, _SCOPE)
        if not (link.isascii() and link.isalnum()):
            return _page(views.unknown_link(None), 404)
        nonce = request.cookies.get(_NONCE_COOKIE) or secrets.token_hex(16)
        view = PageView(
            link, check=hmac.new((cookie or nonce).encode(errors="replace"), link.encode(), "sha256").hexdigest()
        )
        try:
            response = await (self._act if request.method == "POST" else self._look)(request, view, token)
        except ReachError as error:
            response = _refusal(view, error)
        if _NONCE_COOKIE not in request.cookies:
            self._set_cookie(response, _NONCE_COOKIE, nonce, None)
        return response

    async def _look(self, request: web.Request, view: PageView, token: str) -> web.Response:
        if not request.cookies.get(_TOKEN_COOKIE):
            return _page(views.sign_in(view))
        await self._admit(view, token)
        return await self._show(view, token)

    async def _act(self, request: web.Request, view: PageView, token: str) -> web.Response:
        form = dict(parse_qsl((await request.read()).decode(errors="replace")))
        # The Origin header is of no use here: under `no-referrer` a browser sends "null".
        from_here = request.headers.get("Sec-Fetch-Site", "same-origin") == "same-origin"
        if not (from_here and hmac.compare_digest(form.get("check", "").encode(), view.check.encode())):
            return _page(views.stale_form(view), 403)
        response = _back_to(view)
        match action := form.get("action", ""):
            case "sign-in":
                approver = await self._admit(view, pasted := form.get("token", "").strip())
                cookie = self._sign_ins.seal(pasted, approver, _SCOPE)
                self._set_cookie(response, _TOKEN_COOKIE, cookie, _SIGNED_IN_SECONDS)
            case "sign-out":
                try:
                    await self._sign_ins.end(request.cookies.get(_TOKEN_COOKIE, ""), _SCOPE)
                except ReachError:
                    response = _page(views.sign_in(view, _COPIES_REMAIN), 503)
                self._set_cookie(response, _TOKEN_COOKIE, "", 0)
            case _:
                view.comment = form.get("comment", "").replace("\r\n", "\n").strip()
                return await self._decide(view, token, action)
        return response

    async def _decide(self, view: PageView, token: str, decision: str) -> web.Response:
        approver = await self._admit(view, token)
        # A second press repeats the id, and so gets the first one's answer. A change of mind does not.
        request_id = decision + hmac.new(approver.digest.encode(), view.comment.encode(), "sha256").hexdigest()
        wanted = DecideRequest(token=view.link, decision=decision, comment=view.comment, request_id=request_id)
        try:
            await self._router.ledger.forward("Decide", wanted, token)
        except ReachError as error:
            if error.code == "UNAVAILABLE":
                return _page(views.unconfirmed(view, decision), 503)
            return await self._show(view, token, f"That changed nothing: {error.message}.", error.http_status)
        return _back_to(view)

    async def _admit(self, view: PageView, token: str) -> Principal:
        principal = await self._router.cluster.authenticate(token)
        principal.require("approver")
        view.approver = principal.name
        return principal

    async def _show(self, view: PageView, token: str, problem: str = "", status: int = 200) -> web.Response:
        found = await self._router.ledger.forward("GetApproval", GetApprovalRequest(token=view.link), token)
        # A payload may have 16 MiB, and calls must go on meanwhile.
        return _page(await asyncio.to_thread(views.request, view, found.approval, problem), status)

    def _set_cookie(self, response: web.Response, name: str, value: str, seconds: int | None) -> None:
        # Lax, since a link that is opened from a chat comes from another site.
        response.set_cookie(
            name, value, max_age=seconds, path=self._cookie_path, secure=self._secure, httponly=True, samesite="Lax"
        )


def _refusal(view: PageView, error: ReachError) -> web.Response:
    match error.code:
        case "UNAUTHENTICATED":
            html = views.sign_in(view, "That token is unknown, or has been revoked or has expired.")
        case "FORBIDDEN":
            html = views.sign_in(view, f"Not an approver: {error.message}.")
        case "NOT_FOUND":
            html = views.unknown_link(view)
        case _:
            html = views.unavailable(view)
    return _page(html, error.http_status)


def _back_to(view: PageView) -> web.Response:
    """The address is relative, so that it holds behind any proxy."""
    return web.Response(status=303, headers={**_HEADERS, "Location": view.link})


def _page(html: str, status: int = 200) -> web.Response:
    return web.Response(text=html, status=status, content_type="text/html", headers=_HEADERS)
