"""The holder of one token, who knocks at any door as that door's own clients do."""

import contextlib
import hmac
import json
import re

import aiohttp
import grpc
from google.protobuf import json_format
from google.protobuf.message_factory import GetMessageClass

from agentreach import ReachError
from agentreach.transport import dial
from reach_observer.console.sessions import KEY_HEADER

UNSERVED = "not served here"
_CODES = {401: "UNAUTHENTICATED", 403: "FORBIDDEN", 404: "NOT_FOUND"}
_IN_BODY = re.compile("FORBIDDEN|UNMATCHED|NOT_FOUND|Unknown tool|$")


class Visitor(contextlib.AsyncExitStack):
    """Each knock gives OK or the refusal's code, and all that was said."""

    def __init__(self, token, ids):
        super().__init__()
        self.token, self._ids = token, ids
        headers = {"Accept": "application/json", "A2A-Version": "1.0", KEY_HEADER: "none"}
        self._web = aiohttp.ClientSession(headers=headers, cookie_jar=aiohttp.CookieJar(unsafe=True))
        self.push_async_callback(self._web.close)
        self._check = ""

    async def sign_in(self, router, console):
        """To the approval page and the console, as far as they let it."""
        page = self._filled(f"{router}/approve/{{approval}}")
        self._check = re.search(r'name=check value="(\w+)"', await (await self._web.get(page)).text())[1]
        form = {"action": "sign-in", "check": self._check, "token": self.token}
        await (await self._web.post(page, data=form)).read()
        # The check follows from the cookie, so it can be had even where the page shows no form.
        if cookie := next((each.value for each in self._web.cookie_jar if each.key == "reach_approver"), None):
            self._check = hmac.new(cookie.encode(), self._ids["approval"].encode(), "sha256").hexdigest()
        await self.http("POST", f"{console}/api/session", {"token": self.token})

    async def rpc(self, channel, method, fields):
        request = json_format.Parse(self._filled(json.dumps(fields)), GetMessageClass(method.input_type)())
        # One request and any number of replies fits every kind of method.
        call = channel.unary_stream(
            f"/{method.containing_service.full_name}/{method.name}",
            response_deserializer=GetMessageClass(method.output_type).FromString,
        )
        metadata = (*(dial.bearer(self.token) if self.token else ()), ("reach-secret", "s" * 32))
        try:
            replies = [each async for each in call(request.SerializeToString(), metadata=metadata, timeout=60)]
        except grpc.RpcError as failure:
            if failure.code() == grpc.StatusCode.UNIMPLEMENTED:
                return UNSERVED, ""
            return ReachError.from_rpc(failure, "it").code, failure.details()
        frames = (frame for reply in replies for frame in getattr(reply, "frames", ()))
        return next((frame.end.error.code for frame in frames if frame.end.error.code), "OK"), repr(replies)

    async def http(self, verb, url, fields, in_body=False):
        url, fields = self._filled(url), json.loads(self._filled(json.dumps(fields)))
        options = {"headers": {"Authorization": f"Bearer {self.token}"} if self.token else {}}
        if url.endswith("/mcp"):
            options["headers"]["Accept"] = "application/json, text/event-stream"
        if verb == "POST":
            options |= {"data": fields | {"check": self._check}} if "/approve/" in url else {"json": fields}
        async with self._web.request(verb, url, **options) as response:
            text = await response.text()
        said = f"{text} {response.headers}"
        if response.status >= 400:
            code = re.search(r'"code": ?"(\w+)"', text)
            return code[1] if code else _CODES.get(response.status, str(response.status)), said
        if verb == "POST" and url.endswith("/api/session"):
            self._web.headers[KEY_HEADER] = json.loads(text)["key"]
        if "value=sign-in" in text:
            return "UNAUTHENTICATED", said
        return (in_body and _IN_BODY.search(text)[0]) or "OK", said

    def _filled(self, text):
        ids = self._ids | {"own_token": self.token}
        return re.sub(r"\{(\w+)\}", lambda found: ids[found[1]], text)
