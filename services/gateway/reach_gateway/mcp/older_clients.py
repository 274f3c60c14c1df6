"""Before 2026-07-28, a client cancels a call or answers a question by a second request, which a stateless server drops.

Each client is given a session id. It is a label that tells clients apart and says what they can be asked: nothing is
stored under it.
"""

import asyncio
import secrets
from typing import Any, cast

from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic_core import from_json, to_json
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentreach import ReachError
from reach_gateway.inbound import RequestInfo, refusal

_ANSWER_SECONDS = 600
_FEATURES = {"elicitation": ("form", "url"), "sampling": ("context", "tools"), "roots": ()}


class OpenRequest:
    """A client's request, on whose event stream the gateway can make requests of its own."""

    def __init__(self, session: str, send: Send) -> None:
        self.capabilities = _capabilities_in(session)
        self.cancelled, self.started = asyncio.Event(), asyncio.Event()
        self.awaited: dict[str, asyncio.Future[dict[str, Any]]] = {}
        self._send = send

    @staticmethod
    def of(request: Request | None) -> "OpenRequest | None":
        """None for a client of 2026-07-28 or later."""
        assert request is not None
        return cast(OpenRequest | None, request.scope.get("open_request"))

    async def ask(self, request: dict[str, Any]) -> Any:
        """The client's result, or None if it gives an error or no answer in time."""
        id = secrets.token_hex(16)
        self.awaited[id] = asyncio.get_running_loop().create_future()
        event = b"event: message\r\ndata: %b\r\n\r\n" % to_json(request | {"jsonrpc": "2.0", "id": id})
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                await self.started.wait()
                await self._send({"type": "http.response.body", "body": event, "more_body": True})
                return (await self.awaited[id]).get("result")
        except TimeoutError:
            return None
        finally:
            del self.awaited[id]


class OlderClients:
    def __init__(self) -> None:
        self._open: dict[OpenRequest, tuple[object, str]] = {}

    async def serve(self, server: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        if request.headers.get("MCP-Protocol-Version") in MODERN_PROTOCOL_VERSIONS:
            return await server(scope, receive, send)
        try:
            unread: list[Message] = [{"type": "http.request", "body": await request.body()}]
        except ClientDisconnect:
            return None
        message, session = _message(unread[0]["body"]), request.headers.get("Mcp-Session-Id", "")
        client = (RequestInfo.of(request).caller, session)
        this = scope["open_request"] = OpenRequest(session, send)

        async def receive_until_cancelled() -> Message:
            """The server stops a call whose client has left, so a cancellation is made to look like that."""
            if unread:
                return unread.pop()
            leaving = asyncio.ensure_future(receive())
            leaving.add_done_callback(lambda _: this.cancelled.set())
            try:
                await this.cancelled.wait()
            finally:
                leaving.cancel()
            return {"type": "http.disconnect"}

        async def send_labelled(event: Message) -> None:
            if event["type"] == "http.response.start" and message.get("method") == "initialize":
                event["headers"] = [*event["headers"], (b"mcp-session-id", _label(message).encode())]
            await send(event)
            this.started.set()

        match message:
            case {"method": "notifications/cancelled", "params": {"requestId": request_id}} if session:
                for each, owner in self._open.items():
                    if owner == (client, repr(request_id)):
                        each.cancelled.set()
            case {"id": str(id)} if "method" not in message and not self._hand_over(client, id, message):
                problem = "no question waits for this answer here: it came late, or to another replica"
                return await refusal(ReachError("INVALID", problem))(scope, receive, send)
        self._open[this] = (client, repr(message.get("id")))
        try:
            return await server(scope, receive_until_cancelled, send_labelled)
        finally:
            del self._open[this]

    def _hand_over(self, client: object, id: str, answer: dict[str, Any]) -> bool:
        for each, (owner, _) in self._open.items():
            if owner == client and id in each.awaited and not each.awaited[id].done():
                each.awaited[id].set_result(answer)
                return True
        return False


def _label(initialize: dict[str, Any]) -> str:
    words = [secrets.token_hex(16)]
    match initialize:
        case {"params": {"capabilities": dict(declared)}}:
            for name, features in _FEATURES.items():
                if isinstance(declared.get(name), dict):
                    words.append("-".join([name, *(each for each in features if each in declared[name])]))
    return ".".join(words)


def _capabilities_in(label: str) -> dict[str, Any]:
    words = (word.split("-") for word in label.split(".")[1:])
    return {name: {each: {} for each in features} for name, *features in words}


def _message(body: bytes) -> dict[str, Any]:
    try:
        message = from_json(body)
    except ValueError:
        return {}  # The server says what is wrong with it.
    return message if isinstance(message, dict) else {}
