"""The stage that shows a payload, and then its reply, to the checks that policy names. Each may replace or deny it."""

import asyncio
import base64
import contextlib
import math
from collections import deque
from collections.abc import Sequence
from typing import Any

import msgspec

from agentreach.errors import ReachError
from agentreach.transport.framing import CHUNK_OVERHEAD, WINDOW
from agentreach.v1.envelope_pb2 import Envelope, Header
from agentreach.v1.frame_pb2 import RAN_UNKNOWN, RAN_YES, End, Progress
from agentreach.wire import exact_json, payloads
from reach_router.pipeline import validate
from reach_router.pipeline.call import Call
from reach_router.pipeline.result import Proceed, Result
from reach_router.request import Mode
from reach_router.routing.target import Target


class _CheckReply(msgspec.Struct, forbid_unknown_fields=True):
    """A misspelt key must not read as a pass."""

    deny: str | None = None
    payload: msgspec.Raw = msgspec.Raw()


class _Words(msgspec.Struct):
    """What an agent says in a rejection, a question or an error with a body."""

    message: str
    payload: msgspec.Raw


def applies(target: Target, mode: Mode) -> bool:
    # A task is checked when it is dispatched.
    return bool(target.checks.before or target.checks.after) and mode != "submission"


async def run(call: Call, proceed: Proceed) -> Result:
    checks = call.routed.checks
    payload = await _check(call, "before", checks.before, call.payload, call.request.content_type)
    if payload is not call.payload and not call.payload_is_final:
        call.payload = payload
        validate.require_fit(call)
    if not checks.after:
        return await proceed()
    call.relay = stream = _Stream(call, checks.after)
    try:
        result = await proceed()
        if not call.ended:
            call.router.timers.set(call, call.deadline)
            await stream.drained()
        return result if call.ended else await _check_result(call, checks.after, result)
    finally:
        stream.close()


async def _check_result(call: Call, checks: Sequence[str], result: Result) -> Result:
    end = End.FromString(result.head)
    if result.code == "OK" and not end.streamed:
        result.payload = await _check(call, "after", checks, result.payload, result.content_type)
    elif result.code in ("REJECTED", "INPUT_REQUIRED") or (result.payload and end.HasField("error") and end.attempts):
        said = _Words(end.error.message, _as_json(result.payload, result.content_type))
        checked = await _check(call, "after", checks, shown := msgspec.json.encode(said), payloads.JSON)
        if checked != shown:
            said = _read(call, "after", "a check", checked, _Words)
            end.error.message, result.payload, result.content_type = said.message, bytes(said.payload), payloads.JSON
            result.head = end.SerializeToString()
    return result


async def _check(call: Call, stage: str, checks: Sequence[str], payload: bytes, content_type: str) -> bytes:
    """Returns the payload as the checks leave it."""
    for check in checks:
        facts = {"capability": call.routed.entry.capability, "source": call.caller.name, "user": None, "stage": stage}
        try:
            body = msgspec.json.encode(facts | {"payload": _as_json(payload, content_type)})
            answer = await _ask(call, check, body)
        except ReachError as error:
            code = error.code if error.code in ("LOOP", "TOO_LARGE") else ""
            raise _stopped(call, stage, code, f"the check {check} failed: {error}") from None
        reply = _read(call, stage, f"the check {check}", answer, _CheckReply)
        if reply.deny is not None:
            raise _stopped(call, stage, "DENIED", f"the check {check} denied it: {reply.deny}")
        if reply.payload:
            try:
                payload = _from_json(bytes(reply.payload), content_type)
            except (ValueError, KeyError, TypeError):
                raise _stopped(call, stage, "", f"the check {check} gave no payload of type {content_type}") from None
    return payload


def _read(call: Call, stage: str, who: str, answer: bytes, kind: type[Any]) -> Any:
    try:
        return msgspec.json.decode(answer, type=kind)
    except (ValueError, RecursionError) as error:
        raise _stopped(call, stage, "", f"{who} gave an answer that cannot be used: {error}") from None


def _stopped(call: Call, stage: str, code: str, message: str) -> ReachError:
    if stage == "before":
        return ReachError(code or "UNAVAILABLE", message)
    call.ran, call.degradable = RAN_UNKNOWN if call.ran == RAN_UNKNOWN else RAN_YES, False
    return ReachError(code or "AGENT_ERROR", f"the call ran, but {message}")


def _as_json(payload: bytes, content_type: str) -> msgspec.Raw:
    """JSON goes as it is written, so that a check sees what the agent would."""
    if payloads.is_json(content_type):
        with contextlib.suppress(ValueError, RecursionError):
            return msgspec.json.decode(payload, type=msgspec.Raw)
    return msgspec.Raw(exact_json.dumps(payloads.as_value(payload, content_type)))


def _from_json(text: bytes, content_type: str) -> bytes:
    """The reverse of `_as_json`."""
    if payloads.is_json(content_type):
        return text
    value = exact_json.loads(text)
    return value.encode() if isinstance(value, str) else base64.b64decode(value["base64"], validate=True)


async def _ask(call: Call, check: str, payload: bytes) -> bytes:
    """Calls the check on policy's authority, beneath this call in its trace."""
    if len(payload) > payloads.MAX_PAYLOAD:
        raise payloads.too_large("its request")
    request, sink = call.request, _Answer(call)
    meta = call.hop_context()
    meta.call_path.append(check)
    meta.timeout_ms = max(1, math.ceil((call.deadline - call.router.clock()) * 1000))
    meta.timeout_extends = request.default_idle_timeout < math.inf
    header = Header(target_capability=check, priority=Envelope.FromString(request.head).header.priority)
    nested = Call(call.driver, call.caller.on_policy(), sink, 0, payload)
    call.waiting_for = f"the check {check}"
    try:
        call.driver.start(nested, Envelope(header=header, meta=meta).SerializeToString())
        end = await sink.ended
    finally:
        nested.on_cancel()
    call.waiting_for = ""
    if end.HasField("error"):
        raise ReachError.from_proto(end.error)
    return end.payload


class _Answer:
    """The sink of a call to a check."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self.ended: asyncio.Future[End] = asyncio.get_running_loop().create_future()

    def data(self, call_id: int, payload: bytes, content_type: str, idempotent: bool = False) -> None:
        if not self.ended.done():
            self.ended.set_exception(ReachError("AGENT_ERROR", "it streams, where one answer is needed"))

    def progress(self, call_id: int, progress: Progress) -> None:
        if progress.wait:
            self._call.extend_deadline()
            self._call.send_progress(progress)

    def end(self, call_id: int, payload: bytes) -> End:
        end = End(payload=payload)
        if not self.ended.done():
            self.ended.set_result(end)
        return end


class _Stream:
    """Checks a reply's chunks in order. A checked chunk has another size, so each side has a window of its own."""

    def __init__(self, call: Call, checks: Sequence[str]) -> None:
        self._call, self._checks = call, checks
        self._chunks: deque[tuple[bytes, str]] = deque()
        self._unread = 0
        self._room = asyncio.Event()
        self._checking: asyncio.Task[None] | None = None

    def on_chunk(self, payload: bytes, content_type: str) -> None:
        self._chunks.append((payload, content_type))
        if self._checking is None:
            self._checking = asyncio.create_task(self._check_all())

    def on_credit(self, size: int) -> None:
        self._unread -= size
        self._room.set()

    async def drained(self) -> None:
        if self._checking is not None:
            await asyncio.wait([self._checking])

    def close(self) -> None:
        if self._checking is not None:
            self._checking.cancel()

    async def _check_all(self) -> None:
        call = self._call
        try:
            while self._chunks and not call.ended:
                original, content_type = self._chunks.popleft()
                payload = await _check(call, "after", self._checks, original, content_type)
                while self._unread >= WINDOW and not call.ended:
                    self._room.clear()
                    await self._room.wait()
                self._unread += len(payload) + CHUNK_OVERHEAD
                call.write_chunk(payload, content_type)
                call.grant(len(original) + CHUNK_OVERHEAD)
        except ReachError as error:
            call.abort(error)
        except Exception:
            call.crash()
        self._checking = None
