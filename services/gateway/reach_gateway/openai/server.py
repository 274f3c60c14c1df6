"""`/v1/chat/completions` and `/v1/models`, straight on ASGI."""

import asyncio
import logging

import msgspec
from starlette.types import Receive, Scope, Send

from agentreach import ReachError
from reach_gateway.inbound import RequestInfo
from reach_gateway.openai import errors, models
from reach_gateway.openai.chats import Chat
from reach_gateway.openai.completions import Completion
from reach_gateway.openai.responses import Line, read_body, send_json
from reach_gateway.openai.retries import Retries, Try
from reach_gateway.openai.turns import Turn

log = logging.getLogger(__name__)


class OpenAiServer:
    def __init__(self) -> None:
        self._retries = Retries()
        self.routes = {
            "POST /v1/chat/completions": self._complete,
            "GET /v1/models": _list_models,
            "GET /v1/models/{model}": _describe_model,
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """It raises ReachError for the inbound checks to send."""
        path = scope["path"].rstrip("/")
        pattern = "/v1/models/{model}" if path.startswith("/v1/models/") else path
        if (route := self.routes.get(f"{scope['method']} {pattern}")) is None:
            raise ReachError("NOT_FOUND", f"of OpenAI's API, this gateway serves only {', '.join(self.routes)}")
        await route(scope, receive, send)

    async def _complete(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (body := await read_body(receive)) is None:
            return
        info: RequestInfo = scope["info"]
        count = info.headers.get("x-stainless-retry-count", "")
        tried = Try(info, body, int(count) if count.isdecimal() and len(count) < 9 else -1, Line(send))
        earlier = tried.number < 1 or self._retries.account_for(tried)
        if isinstance(earlier, Try):
            earlier.number, tried = tried.number, earlier
            tried.line.replace(send)
        else:
            tried.task = asyncio.create_task(self._answer(tried, may_have_run=not earlier))
        is_held = False
        try:
            # That comes when the client has left, and also when the response is complete.
            while (await receive())["type"] != "http.disconnect":
                pass
            is_held = self._retries.hold(tried)
        finally:
            if not is_held:
                tried.task.cancel()

    async def _answer(self, tried: Try, may_have_run: bool) -> None:
        line = tried.line
        try:
            chat = Chat(tried.body)
            completion = Completion(line, chat)
            await Turn(tried.info.caller, tried.info.options, chat, completion).run(may_have_run)
            return await completion.finish()
        except ReachError as failure:
            error = failure
        except Exception:
            log.exception("a chat completion failed in the gateway")
            error = ReachError("OUTCOME_UNKNOWN", "the gateway failed to handle this request; its log has the cause")
        await line.connected()
        may_retry = error.retryable and not line.has_started
        if may_retry and not may_have_run:
            may_retry = self._retries.allow(tried, errors.retry_seconds(error))
        return await errors.send_error(error, line.send, line.has_started, may_retry=may_retry)


async def _list_models(scope: Scope, receive: Receive, send: Send) -> None:
    await send_json(send, msgspec.json.encode(await models.listing(scope["info"].caller)))


async def _describe_model(scope: Scope, receive: Receive, send: Send) -> None:
    model = scope["path"].removeprefix("/v1/models/").rstrip("/")
    await send_json(send, msgspec.json.encode(await models.described(scope["info"].caller, model)))
