"""Writes what an agent says as one chat completion, or as a stream of chunks."""

import base64
import secrets
from time import time
from typing import Any

import msgspec

from agentreach.wire import exact_json, payloads
from reach_common.wire.chat_completions import DONE, EVENT_STREAM, VERBATIM
from reach_gateway.openai.chats import Chat
from reach_gateway.openai.responses import Line, event, send_json, start

# A reply's fields that have a place of their own in a completion.
_KNOWN = {"text": str, "tool_calls": list, "refusal": str, "finish_reason": str, "usage": dict}
_STREAM_HEADERS = {"Content-Type": EVENT_STREAM, "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
_MAX_UNSENT_REPORTS = 256


class Completion:
    """Its methods only collect. `flush` sends what a stream has so far, and `finish` the rest."""

    def __init__(self, line: Line, chat: Chat) -> None:
        self.model = chat.model
        self.headers: dict[str, str] = {}
        self._line, self._chat = line, chat
        self._id, self._created = f"chatcmpl-{secrets.token_hex(12)}", int(time())
        # A stream keeps only the events that are not sent yet.
        self._events: list[bytes] = []
        self._texts: list[str] = []
        self._tool_calls: list[Any] = []
        self._tool_call_count = 0
        self._verbatim: bytes | None = None
        self._rest: dict[str, Any] = {}
        self._has_role = self._has_text = self._needs_break = False

    def add(self, value: Any, content_type: str) -> None:
        """A reply, or one chunk of it."""
        if content_type == VERBATIM:
            self._verbatim = value
            if self._chat.stream:
                self._events.append(event(value))
        elif isinstance(value, bytes):
            media = payloads.media_type(content_type)
            if media.startswith("text/"):
                self._write(value.decode(errors="replace"))
            else:
                link = f"[{media}](data:{media};base64,{base64.b64encode(value).decode()})"
                self.paragraph(f"!{link}" if media.startswith("image/") else link)
        elif isinstance(value, str):
            self._write(value)
        elif isinstance(value, dict) and (isinstance(value.get("text"), str) or value.get("tool_calls")):
            self._add_fields(value)
        elif value is not None:
            self.paragraph(exact_json.dumps(value).decode())

    def paragraph(self, text: str) -> None:
        self._needs_break = True
        self._write(text)
        self._needs_break = True

    def report(self, progress: str) -> None:
        """Front ends show this field apart from the answer, and clients that do not know it ignore it."""
        if self._chat.stream and progress and len(self._events) < _MAX_UNSENT_REPORTS:
            self._delta({"reasoning_content": f"{progress}\n"})

    async def flush(self, *, or_keep_alive: bool = False, is_last: bool = False) -> None:
        if self._events or or_keep_alive:
            if not self._line.has_started:
                await start(self._line.send, 200, _STREAM_HEADERS | self.headers)
            events, self._events = self._events, []
            body = b"".join(events) or b": waiting\n\n"
            await self._line.send({"type": "http.response.body", "body": body, "more_body": not is_last})

    async def finish(self) -> None:
        if not self._chat.stream:
            return await send_json(self._line.send, self._verbatim or self._whole(), 200, self.headers)
        if self._verbatim is None:
            self._end_stream()
        self._events.append(event(DONE))
        return await self.flush(is_last=True)

    def _add_fields(self, reply: dict[str, Any]) -> None:
        known: dict[str, Any] = {
            name: value for name, value in reply.items() if isinstance(value, _KNOWN.get(name, ()))
        }
        others = {name: value for name, value in reply.items() if name not in known and value is not None}
        self._write(known.pop("text", ""))
        calls = known.pop("tool_calls", [])
        if not all(isinstance(call, dict) and "type" in call for call in calls):
            others["tool_calls"] = calls
        elif calls:
            self._call_tools(calls)
        self._rest |= known
        if others:
            self.paragraph(exact_json.dumps(others).decode())

    def _call_tools(self, calls: list[dict[str, Any]]) -> None:
        first, self._tool_call_count = self._tool_call_count, self._tool_call_count + len(calls)
        if self._chat.stream:
            self._delta({"tool_calls": [call | {"index": index} for index, call in enumerate(calls, first)]})
        else:
            self._tool_calls += calls

    def _write(self, text: str) -> None:
        if text:
            text = f"\n\n{text}" if self._needs_break and self._has_text else text
            self._has_text, self._needs_break = True, False
            if self._chat.stream:
                self._delta({"content": text})
            else:
                self._texts.append(text)

    def _whole(self) -> bytes:
        content = "".join(self._texts) or (None if self._tool_calls or "refusal" in self._rest else "")
        message = {"role": "assistant", "content": content, "refusal": self._rest.get("refusal")}
        message |= {"tool_calls": self._tool_calls} if self._tool_calls else {}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": self._finish_reason()}
        usage = {"usage": self._rest["usage"]} if "usage" in self._rest else {}
        return self._document("chat.completion", [choice], **usage)

    def _end_stream(self) -> None:
        if "refusal" in self._rest:
            self._delta({"refusal": self._rest["refusal"]})
        self._delta({}, self._finish_reason())
        if "usage" in self._rest and self._chat.wants_usage:
            self._events.append(event(self._document("chat.completion.chunk", [], usage=self._rest["usage"])))

    def _finish_reason(self) -> str:
        return str(self._rest.get("finish_reason") or ("tool_calls" if self._tool_call_count else "stop"))

    def _delta(self, delta: dict[str, Any], finish_reason: str | None = None) -> None:
        if not self._has_role:
            self._has_role, delta = True, {"role": "assistant", **delta}
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        self._events.append(b"data: %b\n\n" % self._document("chat.completion.chunk", [choice]))

    def _document(self, kind: str, choices: list[Any], **more: Any) -> bytes:
        document = {"id": self._id, "object": kind, "created": self._created, "model": self.model}
        # Only what an agent has given as JSON can hold a number whose digits must be kept.
        write = exact_json.dumps if more or self._tool_call_count else msgspec.json.encode
        return write(document | {"choices": choices, **more})
