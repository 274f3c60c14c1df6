"""Delivers to an OpenAI-style chat-completions endpoint."""

from typing import Any

import msgspec

from agentreach.v1.store_pb2 import InstanceRecord
from agentreach.wire import exact_json, payloads
from reach_common.policy.protocols.openai import Options, completions_url
from reach_common.wire import chat_completions as chat
from reach_router.adapters import formats, http_client, openai_requests, statuses
from reach_router.adapters.base import Attempt, Delivery, Exchange
from reach_router.adapters.codecs.http_requests import HttpRequest
from reach_router.adapters.context import Context, UrlAdapter
from reach_router.adapters.http_client import Reply, excerpt
from reach_router.failures import Failed, Failure, Fault

_HEADERS = {"Content-Type": payloads.JSON, "Accept": f"{payloads.JSON}, {chat.EVENT_STREAM}"}
# These are about the router's credentials, which a caller would take for its own.
_NOT_PASSED_ON = ("401", "403")


class OpenAiAdapter(UrlAdapter):
    def __init__(self, record: InstanceRecord, context: Context) -> None:
        super().__init__(record, context)
        self.url = completions_url(self.url)
        self.capabilities = self.options(Options)

    def deliver(self, attempt: Attempt) -> Delivery:
        return _Completion(attempt, self)


class _Completion(Exchange):
    def __init__(self, attempt: Attempt, adapter: OpenAiAdapter) -> None:
        super().__init__(attempt)
        self._adapter = adapter
        self._accept = accept = self.envelope.meta.accept
        self._wants_chunks, self._is_openai_client = chat.EVENT_STREAM in accept, chat.VERBATIM in accept
        # Policy's rules are written for {"text"}, and would miss what a completion has elsewhere.
        self._verbatim = self._is_openai_client and not self.envelope.meta.reply_is_read

    async def exchange(self) -> tuple[bytes, str] | Failure | None:
        request = HttpRequest("POST", self._adapter.url, _HEADERS, self._body())
        try:
            async with http_client.send(self, self._adapter.context, request) as reply:
                if reply.media_type == chat.EVENT_STREAM:
                    return await self._relay(reply)
                return await self._read(reply)
        except Failed as failed:
            return self._with_own_error(failed.failure)
        except (ValueError, RecursionError) as error:
            return Failure(Fault.FAILED, f"answered with a chat completion that cannot be read: {error}")

    def _body(self) -> bytes:
        capability = self.envelope.header.target_capability
        options = self._adapter.capabilities[capability]
        return openai_requests.write(
            self.attempt.payload,
            self.envelope.content_type,
            model=options.model or capability,
            stream=self._wants_chunks or (options.stream and not self._is_openai_client),
            accept=self._accept,
            verbatim=self._verbatim,
        )

    async def _read(self, reply: Reply) -> tuple[bytes, str]:
        body, _ = await reply.read(formats.JSON)
        completion = _checked(body, reply)
        if not (completion.choices and completion.choices[0].message):
            raise ValueError("it has no message")
        if self._verbatim and not self._wants_chunks:
            return body, chat.VERBATIM
        reading = chat.Reading()
        text = reading.text(completion)
        return statuses.within_limit((msgspec.json.encode({"text": text or "", **self._rest(reading)}), payloads.JSON))

    async def _relay(self, reply: Reply) -> Failure | None:
        reading, verbatim = chat.Reading(), self._verbatim and self._wants_chunks
        has_finished: dict[int | None, bool] = {}
        async for name, data in reply.events():
            if name == "error":
                raise _own_error(data, reply)
            if data.strip() == chat.DONE:
                break
            if not data or name not in ("", "message"):
                self.progress()
                continue
            chunk = _checked(data, reply)
            for choice in chunk.choices or ():
                has_finished[choice.index] = bool(choice.finish_reason or has_finished.get(choice.index))
            if verbatim:
                await self.send(data, chat.VERBATIM)
            elif text := reading.text(chunk):
                await self.send(b'{"text":%b}' % text, payloads.JSON)
            else:
                self.progress()  # It reasons, or writes a call to a tool.
        else:
            if not (has_finished and all(has_finished.values())):
                return Failure(Fault.LOST, "ended its stream before the completion had finished")
        if rest := self._rest(reading):
            await self.send(msgspec.json.encode({"text": "", **rest}), payloads.JSON)
        return None

    def _rest(self, reading: chat.Reading) -> dict[str, Any]:
        return reading.rest() | ({"usage": reading.usage} if reading.usage and self._is_openai_client else {})

    def _with_own_error(self, failure: Failure) -> Failure:
        if self._verbatim and failure.own_code and failure.own_code not in _NOT_PASSED_ON:
            own = {"status": failure.own_code, "body": payloads.as_value(failure.detail, payloads.JSON)}
            failure.payload, failure.content_type = exact_json.dumps({chat.OWN_ERROR: own}), payloads.JSON
        return failure


def _checked(data: bytes, reply: Reply) -> chat.Completion:
    if (completion := chat.read_completion(data)).error:
        raise _own_error(data, reply)
    return completion


def _own_error(data: bytes, reply: Reply) -> Failed:
    data = reply.without_secrets(data)
    return Failed(Failure(Fault.FAILED, f"sent an error: {excerpt(data)}", own_code="error", detail=data))
