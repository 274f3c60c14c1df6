"""A2A tasks, kept in the ledger so that any gateway can go on with them.

Each message is one turn, and each turn one task of the ledger. The A2A task has the id of its first turn.
The answer to a turn's question is submitted with a key made from that turn's id, by which it is found again.
"""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncGenerator
from typing import Any

from a2a import types
from a2a.server.events import Event
from a2a.utils import errors

from agentreach import ApprovalPending, CallOptions, ReachError
from agentreach.v1 import tasks_pb2 as wire
from agentreach.v1.frame_pb2 import STATE_AWAITING_APPROVAL
from reach_common.wire import a2a_parts
from reach_gateway.a2a import a2a_views as views
from reach_gateway.inbound import RequestInfo

# The ledger wakes a reader for an event or the end, but not for another change of state.
_POLL_SECONDS = 0.5
_WITHDRAW_SECONDS = 5
_NOBODY = "(cancelled)"


class AgentTasks:
    """One caller's tasks with one agent. Methods raise ReachError or A2A's own errors."""

    def __init__(self, info: RequestInfo, agent: str) -> None:
        self._caller, self._options, self._agent = info.caller, info.options, agent

    async def send(self, request: types.SendMessageRequest) -> tuple[str, wire.Task]:
        """The A2A task's id, and the turn that the message began, now or when it was first sent."""
        message = request.message
        if not message.message_id or not message.parts:
            raise ReachError("INVALID", "a message needs a messageId and at least one part")
        if request.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        if message.task_id:
            return message.task_id, await self._answer(message)
        skill = next((each["skill"] for each in (message.metadata, request.metadata) if "skill" in each), None)
        if not isinstance(skill, str | None):
            raise ReachError("INVALID", "metadata.skill must be the id of one of the card's skills")
        # Deciding first refuses at once what would otherwise wait in the ledger for an agent to appear.
        description = a2a_parts.text_of(message.parts)[:1000]
        route = await self._caller.client.route(skill, agent=self._agent, description=None if skill else description)
        key = hashlib.sha256(f"{self._agent}\n{message.message_id}".encode()).hexdigest()[:32]
        session = message.context_id or self._options.get("session_id") or key
        turn = await self._submit(route.capability, message, session, f"a2a:{key}")
        return turn.id, turn

    async def turns(self, task_id: str) -> list[wire.Task]:
        turns = [await self._get(id=task_id)]
        if turns[0].header.target_agent != self._agent:
            raise errors.TaskNotFoundError
        while views.asks(last := turns[-1]):
            try:
                turns.append(await self._get(capability=last.capability, idempotency_key=_after(last)))
            except ReachError as error:
                if error.code != "NOT_FOUND":
                    raise
                break
        return turns

    async def settled(self, turn: wire.Task) -> wire.Task:
        """The turn once it has ended or waits for a person."""
        while not _is_settled(turn):
            turn = (await self._poll("GetTask", wire.GetTaskRequest(id=turn.id, wait_seconds=_POLL_SECONDS))).task
        return turn

    async def follow(self, task_id: str, turn: wire.Task, *, past_approval: bool) -> AsyncGenerator[Event]:
        """The task as it stands, then each change until the turn has ended."""
        yield views.task_of(task_id, turn)
        after, append = 0, False
        while not (turn.HasField("end") if past_approval else _is_settled(turn)):
            request = wire.ReadEventsRequest(id=turn.id, after=after, wait_seconds=_POLL_SECONDS)
            news = await self._poll("ReadEvents", request)
            for event in news.events:
                after = event.id
                if event.HasField("data"):
                    yield views.artifact_update(task_id, turn, event.data, append=append)
                    append = True
                else:
                    append &= not event.HasField("restart")  # After a restart, the next chunk replaces the artifact.
                    yield views.event_update(task_id, turn, event)
            if news.HasField("task"):
                if views.has_plain_reply(turn := news.task):
                    yield views.artifact_update(task_id, turn, turn.end)
                yield views.status_update(task_id, turn)
            elif not news.events:
                now = (await self._poll("GetTask", wire.GetTaskRequest(id=turn.id))).task
                # A final result is left to the next read, which has the last events too.
                if now.state != turn.state and not now.HasField("end"):
                    yield views.status_update(task_id, turn := now)

    async def cancel(self, task_id: str) -> wire.Task:
        last = (await self.turns(task_id))[-1]
        if not views.asks(last):
            return await self._cancel(last.id)
        # Nothing runs, so the cancellation is recorded as the question's answer: a turn that no agent can get.
        options = CallOptions(agent=_NOBODY, session_id=last.session_id, idempotency_key=_after(last))
        cancelled = await self._cancel((await self._caller.client.submit(last.capability, **options)).id)
        entries = await self._caller.catalog(agent=self._agent, capability=last.capability)
        if {agent.protocol for entry in entries for agent in entry.agents} == {"a2a"}:
            # Such an agent holds a task of its own open.
            options = CallOptions(agent=self._agent, session_id=last.session_id, type=a2a_parts.CANCEL)
            with contextlib.suppress(ReachError, TimeoutError):
                async with asyncio.timeout(_WITHDRAW_SECONDS):
                    try:
                        await self._caller.client.call(last.capability, **options)
                    except ApprovalPending as pending:
                        await pending.task.cancel()  # It is not worth a person's decision.
        return cancelled

    async def _cancel(self, turn_id: str) -> wire.Task:
        turn: wire.Task = (await self._caller.ask_ledger("CancelTask", wire.CancelTaskRequest(id=turn_id))).task
        if turn.end.error.code != "CANCELLED":
            raise errors.TaskNotCancelableError("the task has already ended")
        return turn

    async def _answer(self, message: types.Message) -> wire.Task:
        *_, last = turns = await self.turns(message.task_id)
        if message.context_id not in ("", last.session_id):
            raise ReachError("INVALID", "the task belongs to another contextId")
        if any(turn.header.msg_id == message.message_id for turn in turns):
            return last
        if not views.asks(last):
            raise errors.UnsupportedOperationError("the task is not waiting for input")
        return await self._submit(last.capability, message, last.session_id, _after(last))

    async def _submit(self, capability: str, message: types.Message, session: str, key: str) -> wire.Task:
        # Words beside one piece of data or one file say what to do with it.
        content = [part for part in message.parts if not a2a_parts.text_of([part])]
        words = a2a_parts.text_of(message.parts) if len(content) == 1 else None
        payload, content_type = a2a_parts.to_payload(content if words else message.parts)
        options = self._options | CallOptions(
            agent=self._agent,
            description=words,
            msg_id=message.message_id,
            session_id=session,
            idempotency_key=key,
            content_type=content_type,
        )
        task = await self._caller.client.submit(capability, payload, **options)
        return await self._get(id=task.id)

    async def _poll(self, method: str, request: wire.GetTaskRequest | wire.ReadEventsRequest) -> Any:
        """The task outlasts a restart of a router or the ledger, so its reader does too."""
        while True:
            try:
                return await self._caller.ask_ledger(method, request)
            except ReachError as error:
                if error.code != "UNAVAILABLE":
                    raise
            await asyncio.sleep(_POLL_SECONDS)

    async def _get(self, **fields: Any) -> wire.Task:
        turn: wire.Task = (await self._caller.ask_ledger("GetTask", wire.GetTaskRequest(**fields))).task
        return turn


def _after(turn: wire.Task) -> str:
    return f"a2a-answer:{turn.id}"


def _is_settled(turn: wire.Task) -> bool:
    return turn.HasField("end") or turn.state == STATE_AWAITING_APPROVAL
