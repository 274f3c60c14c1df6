"""Delivers to an A2A agent: the payload is a message, and the artifacts of its task are the reply.

Routers keep nothing between calls. A conversation's contextId follows from its caller and session, and the
agent is asked which of that context's tasks waits for input.
"""

import asyncio
import contextlib
import uuid
from collections.abc import Sequence
from time import monotonic

from a2a import types
from a2a.client import A2ACardResolver, AgentCardResolutionError, Client, ClientConfig, ClientFactory
from a2a.types import TaskState
from a2a.utils import errors
from pydantic_core import to_json
from yarl import URL

from agentreach.errors import ReachError
from agentreach.v1.agent_pb2 import Capability
from agentreach.v1.frame_pb2 import RAN_UNKNOWN
from agentreach.v1.store_pb2 import InstanceRecord
from agentreach.wire import exact_json, payloads, sessions
from reach_common.policy.protocols.a2a import Options
from reach_common.wire import a2a_parts, capability_json
from reach_router.adapters.base import Attempt, Delivery
from reach_router.adapters.context import Context, UrlAdapter
from reach_router.adapters.httpx_transport import HttpxExchange, Transport, rejection
from reach_router.adapters.statuses import within_limit
from reach_router.failures import Failed, Failure, Fault

_CARD_SECONDS = 60
_CANCEL_SECONDS = 5
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.02, 1.0
_RUNNING = (TaskState.TASK_STATE_UNSPECIFIED, TaskState.TASK_STATE_SUBMITTED, TaskState.TASK_STATE_WORKING)
_REFUSALS = (
    errors.InvalidParamsError,
    errors.ContentTypeNotSupportedError,
    errors.UnsupportedOperationError,
    errors.ExtensionSupportRequiredError,
)


class A2aAdapter(UrlAdapter):
    def __init__(self, record: InstanceRecord, context: Context) -> None:
        super().__init__(record, context)
        self.capabilities = self.options(Options)
        self.own_name = ""
        """What the agent calls itself, known after `describe`."""
        self.card_expires_at = 0.0
        self._card = types.AgentCard()

    def deliver(self, attempt: Attempt) -> Delivery:
        return _Turn(attempt, self)

    async def describe(self) -> Sequence[Capability]:
        """Ids are the skills' as they are. A card cannot say that a skill is idempotent. Raises Failed."""
        transport = Transport(self.context)
        try:
            card = await self._read_card(transport)
        except Exception as error:
            raise transport.undescribed(error) from None
        self.own_name = card.name
        offered = []
        for skill in card.skills or [types.AgentSkill(id=card.name, description=card.description)]:
            description = skill.description or skill.name
            offered.append(Capability(id=skill.id, description=description, examples=skill.examples, labels=skill.tags))
            offered[-1].options_json = capability_json.as_text({"skill": skill.id})
        return offered

    async def client(self, transport: Transport) -> Client:
        if monotonic() >= self.card_expires_at:
            self._card, self.card_expires_at = await self._read_card(transport), monotonic() + _CARD_SECONDS
        # Without streaming, only an answer that comes at once gives the task's id in time to cancel it.
        config = ClientConfig(
            httpx_client=transport.client,
            polling=not self._card.capabilities.streaming,
            supported_protocol_bindings=["JSONRPC", "HTTP+JSON"],
        )
        return ClientFactory(config).create(self._card)

    async def _read_card(self, transport: Transport) -> types.AgentCard:
        try:
            card = await A2ACardResolver(transport.client, str(self.url.with_query(None))).get_agent_card()
        except AgentCardResolutionError:
            if transport.status not in (404, 405) or self.url.path == "/":
                raise
            card = await A2ACardResolver(transport.client, str(self.url.origin())).get_agent_card()
        for interface in card.supported_interfaces:
            # Calls and credentials go to the endpoint and below it, whatever address the card gives.
            path = URL(interface.url).path
            is_below = f"{path}/".startswith(f"{self.url.path.rstrip('/')}/")
            is_longer = is_below and path != self.url.path
            interface.url = str(self.url.with_path(path, keep_query=True) if is_longer else self.url)
        return card


class _Turn(HttpxExchange):
    def __init__(self, attempt: Attempt, adapter: A2aAdapter) -> None:
        super().__init__(attempt, adapter.context)
        header, meta = self.envelope.header, self.envelope.meta
        self._adapter, self._options = adapter, adapter.capabilities[header.target_capability]
        self._skill = self._options.skill or header.target_capability
        session = meta.session_id or sessions.opened_by(header.target_instance, meta.idempotency_key)
        conversation = f"{header.target_instance}/{header.source_agent}/{session}"
        self._context_id = str(uuid.uuid5(uuid.NAMESPACE_URL, conversation))
        self._task_id = ""
        self._status = types.TaskStatus()
        self._question: types.TaskStatus | None = None
        # How many parts of each artifact have been taken.
        self._taken: dict[str, int] = {}
        self._streaming = self._options.stream
        self._held: tuple[bytes, str] | None = None

    async def outcome(self) -> tuple[bytes, str] | Failure | None:
        try:
            message = self._message()
            client = await self._adapter.client(self.transport)
            message.task_id = await self._waiting_task(client)
            if self.envelope.header.type == a2a_parts.CANCEL:
                return await self._withdraw(client, message.task_id)
            conversation = asyncio.create_task(self._converse(client, message))
            try:
                await asyncio.shield(conversation)
            finally:
                await self._cancel_if_abandoned(client, conversation)
            return self._final_result()
        except Failed:
            raise
        except ReachError as error:
            return Failure(Fault.FINAL, f"in the agent's reply, {error.message}", "AGENT_ERROR")
        except Exception as error:
            self._adapter.card_expires_at = 0
            return self._failure(error)

    def _message(self) -> types.Message:
        try:
            if self._options.json_text and payloads.is_json(self.envelope.content_type):
                value = payloads.decode(self.attempt.payload, payloads.JSON, as_written=True)
                parts = [types.Part(text=exact_json.dumps(value).decode(), media_type=payloads.JSON)]
            else:
                parts = a2a_parts.to_parts(self.attempt.payload, self.envelope.content_type)
        except ReachError as error:
            raise Failed.invalid(error.message) from None
        # The key is the same for each repeat of a call, and never the same for two callers.
        message = types.Message(
            message_id=self.envelope.meta.idempotency_key,
            context_id=self._context_id,
            role=types.Role.ROLE_USER,
            parts=parts,
        )
        message.metadata.update({"skill": self._skill})
        return message

    async def _waiting_task(self, client: Client) -> str:
        if not self.envelope.meta.session_id:
            return ""
        asking = TaskState.TASK_STATE_INPUT_REQUIRED
        try:
            listed = await client.list_tasks(
                types.ListTasksRequest(context_id=self._context_id, status=asking, include_artifacts=True)
            )
        except (NotImplementedError, errors.A2AError):
            if self.transport.failure:
                raise
            return ""  # It cannot list tasks, so the context alone carries the conversation.
        for task in listed.tasks:
            skills = [each.metadata["skill"] for each in task.history if "skill" in each.metadata]
            if (task.context_id, task.status.state) == (self._context_id, asking) and skills[:1] in ([], [self._skill]):
                self._question = task.status
                self._taken = {artifact.artifact_id: len(artifact.parts) for artifact in task.artifacts}
                return task.id
        return ""

    async def _withdraw(self, client: Client, task_id: str) -> tuple[bytes, str]:
        if task_id:
            self.transport.armed = True
            await client.cancel_task(types.CancelTaskRequest(id=task_id))
        return to_json({"cancelled": bool(task_id)}), payloads.JSON

    async def _converse(self, client: Client, message: types.Message) -> None:
        self.transport.armed, self._task_id = True, message.task_id
        events = client.send_message(types.SendMessageRequest(message=message))
        async with contextlib.aclosing(events):  # type: ignore[type-var]
            async for event in events:
                match event.WhichOneof("payload"):
                    case "message":
                        self._status.state = TaskState.TASK_STATE_COMPLETED
                        await self._take(event.message.parts)
                    case "task":
                        await self._on_task(event.task)
                    case "artifact_update":
                        self._task_id = event.artifact_update.task_id
                        artifact = event.artifact_update.artifact
                        earlier = self._taken.get(artifact.artifact_id, 0) if event.artifact_update.append else 0
                        self._taken[artifact.artifact_id] = earlier + len(artifact.parts)
                        await self._take(artifact.parts)
                    case "status_update":
                        self._task_id = event.status_update.task_id
                        self._on_status(event.status_update.status)
                if self._status.state not in _RUNNING:
                    return
        pause = _FIRST_POLL_SECONDS
        while self._task_id and self._status.state in _RUNNING:
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_POLL_SECONDS)
            await self._on_task(await client.get_task(types.GetTaskRequest(id=self._task_id)))

    async def _on_task(self, task: types.Task) -> None:
        self._task_id = task.id
        if task.status == self._question:
            return  # The agent has yet to act on the answer.
        for artifact in task.artifacts:
            earlier, self._taken[artifact.artifact_id] = self._taken.get(artifact.artifact_id, 0), len(artifact.parts)
            await self._take(artifact.parts[earlier:])
        self._on_status(task.status)

    def _on_status(self, status: types.TaskStatus) -> None:
        if status != self._status and status.state in _RUNNING and status.HasField("message"):
            self.progress(a2a_parts.text_of(status.message.parts))
        self._status = status

    async def _take(self, parts: Sequence[types.Part]) -> None:
        """One piece is a plain reply, so the first waits to see whether it is alone."""
        if not parts:
            return
        piece = self._reply(parts)
        if self._held is None and not self._streaming:
            self._held = piece
            return
        held, self._held, self._streaming = self._held, None, True
        for each in filter(None, (held, piece)):
            await self.send(*each)

    def _reply(self, parts: Sequence[types.Part]) -> tuple[bytes, str]:
        if self._options.json_text and len(parts) == 1 and parts[0].text:
            with contextlib.suppress(ReachError):
                payloads.decode(text := parts[0].text.encode(), payloads.JSON)
                return within_limit((text, payloads.JSON))
        return within_limit(a2a_parts.to_payload(parts))

    async def _cancel_if_abandoned(self, client: Client, conversation: asyncio.Task[None]) -> None:
        """An A2A task outlives its connection, and its id may still be on its way here."""
        give_up_at = monotonic() + _CANCEL_SECONDS
        while not (conversation.done() or self._task_id) and self.transport.sent and monotonic() < give_up_at:
            await asyncio.wait([conversation], timeout=0.01)
        conversation.cancel()
        await asyncio.gather(conversation, return_exceptions=True)
        if self._cancelled and self._task_id and self._status.state in _RUNNING:
            with contextlib.suppress(Exception):
                async with asyncio.timeout(_CANCEL_SECONDS):
                    await client.cancel_task(types.CancelTaskRequest(id=self._task_id))

    def _final_result(self) -> tuple[bytes, str] | Failure | None:
        state, parts = self._status.state, self._status.message.parts
        name, words = TaskState.Name(state).removeprefix("TASK_STATE_"), a2a_parts.text_of(parts)
        if state == TaskState.TASK_STATE_COMPLETED:
            return None if self._streaming else self._held or self._reply(parts)
        if state in _RUNNING:
            return Failure(Fault.LOST, "ended its stream without an answer")
        payload, content_type = body = within_limit(a2a_parts.to_payload([p for p in parts if not p.HasField("text")]))
        if state == TaskState.TASK_STATE_INPUT_REQUIRED:
            return Failure(Fault.FINAL, words[:10_000], name, payload=payload, content_type=content_type)
        if state == TaskState.TASK_STATE_REJECTED:
            return rejection(words, name, body)
        if state == TaskState.TASK_STATE_AUTH_REQUIRED:
            # It may go on once someone authorises it, so it may not be retried or replaced by a fallback.
            message = f"the agent's task {self._task_id:.100} waits for authorisation: {words}"
            return Failure(Fault.FINAL, message, "OUTCOME_UNKNOWN", RAN_UNKNOWN, own_code=name)
        return Failure(Fault.FAILED, f"ended its task as {name}", own_code=name, detail=to_json({"message": words}))

    def _failure(self, error: Exception) -> Failure:
        code = next((code for kind, code in errors.JSON_RPC_ERROR_CODE_MAP.items() if type(error) is kind), None)
        if self.transport.failure or not self.transport.sent or code is None:
            return self.transport.explain(error)
        body = to_json({"code": code, "message": str(error)})
        if isinstance(error, _REFUSALS):
            return rejection(str(error), str(code), (body, payloads.JSON))
        return Failure(Fault.FAILED, f"answered with the error {code}", own_code=str(code), detail=body)
