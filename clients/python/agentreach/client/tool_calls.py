"""A model's call of a tool. It stays within the patterns, and no retry repeats a write by accident."""

import asyncio
import hashlib
import secrets
from collections.abc import Sequence
from time import monotonic
from typing import Any, NamedTuple, Protocol

from typing_extensions import Unpack

from agentreach.client import catalog, serving, tool_results
from agentreach.client.catalog import Capability
from agentreach.client.options import CallOptions
from agentreach.client.tasks import Task
from agentreach.client.tool_results import Ticket
from agentreach.client.tool_schemas import RESUME, Arguments
from agentreach.errors import ApprovalPending, ReachError
from agentreach.v1.reach_pb2 import RouteResponse
from agentreach.wire import exact_json
from agentreach.wire.replies import Reply

# A model can do nothing about these, and one that tried again after LOOP would multiply the loop at every hop.
_END_THE_RUN = ("LOOP", "UNAUTHENTICATED")
_UNSETTLED = ("AWAITING_APPROVAL", "OUTCOME_UNKNOWN")
_NO_LEDGER = "need a ledger, and none is deployed"
_NOT_SENT = "this was not sent, since the same call was made before and may have run"
_COLLECT_SECONDS = 5
_MAX_UNSETTLED = 4096
_UNSETTLED_SECONDS = 3600


class Caller(Protocol):
    """What tools need of a Client."""

    async def call(self, capability: str, payload: Any, **options: Unpack[CallOptions]) -> Reply: ...

    async def capabilities(self, *patterns: str) -> list[Capability]: ...

    async def route(self, *, description: str) -> RouteResponse: ...

    def task(self, id: str) -> Task: ...


class _Unsettled(NamedTuple):
    """A write whose outcome the model has not had. For a while, the same arguments mean the same write."""

    key: str = ""
    until: float = 0
    task: str = ""


class Toolbox:
    def __init__(
        self, client: Caller, patterns: Sequence[str], exclude: Sequence[str], options: CallOptions, limit: int
    ) -> None:
        self.client = client
        self.max_characters = limit
        self._patterns = patterns
        self._exclude = exclude
        self._options = options
        self._unsettled: dict[str, _Unsettled] = {}

    def offers(self, capability: str) -> bool:
        """An agent gets the capability that it is serving only by naming it in full."""
        if (served := serving.current()) and served.capability == capability and capability not in self._patterns:
            return False
        return catalog.matches(capability, self._patterns or ["*"]) and not catalog.matches(capability, self._exclude)

    async def capabilities(self) -> list[Capability]:
        return [each for each in await self.client.capabilities(*self._patterns) if self.offers(each.id)]

    async def call(
        self, capability: Capability, form: Arguments, arguments: dict[str, Any], call_id: str | None
    ) -> str:
        try:
            if not self.offers(capability.id):
                raise ReachError("FORBIDDEN", "this tool is you. Do the work yourself")
            ticket = Ticket.read(arguments.pop(RESUME, None), capability.id)
            if ticket.task:
                return self._text(await self._collect(capability, ticket.task), capability)
            options = self._options.copy()
            options["session_id"] = ticket.session or options.get("session_id")
            if capability.idempotent:
                return self._text(await self.client.call(capability.id, form.payload(arguments), **options), capability)
            return await self._write(capability, form.payload(arguments), options, call_id)
        except ReachError as error:
            return self.failure(error, capability.id)

    def failure(self, error: ReachError, capability: str) -> str:
        if error.code in _END_THE_RUN or ((served := serving.current()) and served.cancelled):
            raise error
        return tool_results.of_error(error, capability, self.max_characters)

    def _text(self, reply: Reply, capability: Capability) -> str:
        return tool_results.of_reply(reply, capability.output_schema, self.max_characters)

    async def _write(self, capability: Capability, payload: Any, options: CallOptions, call_id: str | None) -> str:
        """A framework's retry has the same `call_id`. A model's has a new one, and is known by its arguments."""
        served = serving.current()
        write = _digest(served and served.conversation, capability.id, options.get("session_id"), _sorted(payload))
        earlier = self._unsettled.get(write, _Unsettled())
        is_repeat = monotonic() < earlier.until
        key = earlier.key if is_repeat else _digest(call_id, write) if call_id else secrets.token_hex(16)
        try:
            reply = await self._send(capability.id, payload, options, key, is_repeat)
        except (ReachError, asyncio.CancelledError) as error:
            if is_repeat and isinstance(error, ReachError) and error.code == "KEY_CONFLICT":
                raise ReachError("OUTCOME_UNKNOWN", f"{_NOT_SENT}; that had its fields in another order") from None
            if not isinstance(error, ReachError) or error.code in _UNSETTLED:
                self._remember(write, key, error.task.id if isinstance(error, ApprovalPending) else "")
            elif not error.retryable and error.code != "TIMEOUT":
                self._unsettled.pop(write, None)
            raise
        self._unsettled.pop(write, None)
        return (tool_results.REPEATED if is_repeat and reply.replayed else "") + self._text(reply, capability)

    async def _send(self, capability: str, payload: Any, options: CallOptions, key: str, is_repeat: bool) -> Reply:
        keyed = options.copy()
        keyed["idempotency_key"] = key
        try:
            return await self.client.call(capability, payload, **keyed)
        except ReachError as error:
            if error.code != "UNAVAILABLE" or _NO_LEDGER not in error.message:
                raise
        if is_repeat:
            raise ReachError("OUTCOME_UNKNOWN", _NOT_SENT)
        return await self.client.call(capability, payload, **options)

    def _remember(self, write: str, key: str, task: str) -> None:
        self._unsettled[write] = _Unsettled(key, monotonic() + _UNSETTLED_SECONDS, task)
        if len(self._unsettled) > _MAX_UNSETTLED:
            del self._unsettled[next(iter(self._unsettled))]

    async def _collect(self, capability: Capability, task_id: str) -> Reply:
        task = self.client.task(task_id)
        if (await task.status())["capability"] != capability.id:
            raise ReachError("INVALID", f"this {RESUME} belongs to another tool")
        try:
            reply = await asyncio.wait_for(task.result(), _COLLECT_SECONDS)
        except asyncio.TimeoutError:
            pending = ApprovalPending("AWAITING_APPROVAL", f"task {task_id} has not ended yet")
            pending.task = task
            raise pending from None
        self._unsettled = {write: each for write, each in self._unsettled.items() if each.task != task_id}
        return reply


def _sorted(value: Any) -> Any:
    """A model may write the same fields in another order."""
    if isinstance(value, dict):
        return {name: _sorted(value[name]) for name in sorted(value)}
    return list(map(_sorted, value)) if isinstance(value, list) else value


def _digest(*parts: Any) -> str:
    return hashlib.sha256(exact_json.dumps(parts, bytes_mode="base64")).hexdigest()[:32]
