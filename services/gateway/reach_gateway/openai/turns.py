"""One turn of a chat: a call to an agent, or a look at the task that waits for approval."""

import asyncio

from agentreach import ApprovalPending, CallOptions, InputRequired, Progress, ReachError, Reply
from agentreach.client.calls import Call
from agentreach.v1.frame_pb2 import RAN_NO
from agentreach.v1.reach_pb2 import CatalogEntry
from agentreach.v1.tasks_pb2 import CancelTaskRequest, GetTaskRequest, Task
from agentreach.wire import exact_json, payloads
from agentreach.wire.replies import decode_reply, outcome_of
from reach_common.wire import chat_completions
from reach_common.wire.chat_completions import EVENT_STREAM, VERBATIM
from reach_gateway.callers import Caller
from reach_gateway.openai import bookmarks, inputs, models
from reach_gateway.openai.bookmarks import Bookmark
from reach_gateway.openai.chats import Chat
from reach_gateway.openai.completions import Completion
from reach_gateway.openai.errors import BadField

_KEEP_ALIVE_SECONDS = 15.0
_COLLECT_SECONDS = 3
_CANCEL = "cancel"
_NOT_PASSED_ON = "Your last message was not passed on to the agent."
_LEFT = ReachError("CANCELLED", "the client left")


class Turn:
    def __init__(self, caller: Caller, options: CallOptions, chat: Chat, completion: Completion) -> None:
        self._caller, self._options, self._chat, self._completion = caller, options.copy(), chat, completion
        self._capability = chat.model

    async def run(self, may_have_run: bool) -> None:
        """Raises ReachError. `may_have_run` is for a retry whose earlier try is not accounted for."""
        caller, chat = self._caller, self._chat
        if bookmark := self._bookmark():
            self._capability = bookmark.capability
            if bookmark.task_id:
                return await self._collect(bookmark.task_id)
            self._options["session_id"] = bookmark.session_id
        elif chat.model == models.AUTO:
            self._capability = await models.matching(caller, chat)
        entry = await models.named(caller, self._capability)
        self._capability, is_write = entry.capability.id, not entry.capability.idempotent
        self._completion.model = self._capability
        if may_have_run and is_write and not self._options.get("idempotency_key"):
            cure = "To make retries safe, send an Idempotency-Key"
            raise ReachError("OUTCOME_UNKNOWN", f"this is a retry of a write whose first try may have run. {cure}")
        if chat.is_side_request:
            if is_write:
                problem = f"{self._capability} may act on the conversation that this request for a title or tags quotes"
                raise BadField("model", f"{problem}. Give the front end another model for such tasks")
            self._options["session_id"] = None
        return await self._call(entry)

    def _bookmark(self) -> Bookmark | None:
        if not self._chat.bookmark:
            return None
        if (bookmark := bookmarks.verified(self._caller, self._chat.bookmark)) is None:
            raise BadField("messages", "the last reply was edited, or was given to another token: begin a new chat")
        # A person who has chosen another model since is no longer talking to that agent.
        return bookmark if self._chat.model in (models.AUTO, bookmark.model, bookmark.capability) else None

    async def _call(self, entry: CatalogEntry) -> None:
        chat, options, completion = self._chat, self._options, self._completion
        accepted = [EVENT_STREAM, payloads.JSON, "*/*;q=0.8"] if chat.stream else []
        if any(agent.protocol == "openai" for agent in entry.agents):
            accepted = [*(accepted or [payloads.JSON]), chat_completions.accepting_verbatim(chat.text)]
        options["accept"], options["content_type"] = ", ".join(accepted) or None, payloads.JSON

        def report(progress: Progress) -> None:
            completion.report(progress.message)
            if progress.message and call.waiter is not None and not call.waiter.done():
                call.waiter.set_result(None)

        options["on_progress"] = report if chat.stream else None
        # A Stream would not say of which type each chunk is.
        call = self._caller.client._start(self._capability, inputs.payload_for(entry, chat), options, None)
        try:
            await self._read(call)
        finally:
            call.abort(_LEFT)
        if isinstance(outcome := call.outcome, Reply):
            self._note(outcome)
            if call.chunks is None:
                completion.add(outcome.payload, outcome.content_type)
        elif isinstance(outcome, ApprovalPending):
            self._wait_for(outcome.task.id, outcome.message)
        elif isinstance(outcome, InputRequired):
            self._ask(outcome)
        elif outcome is not None:
            await completion.flush()
            raise outcome

    async def _read(self, call: Call) -> None:
        loop, completion, size = asyncio.get_running_loop(), self._completion, 0
        while True:
            while call.chunks:
                content_type = call.chunks[0][1]
                chunk, cost = call.take()
                completion.add(chunk, content_type)
                if not self._chat.stream and (size := size + cost) > payloads.MAX_PAYLOAD:
                    raise payloads.too_large("the streamed reply, gathered into one,")
            if call.outcome is not None:
                return
            call.waiter = news = loop.create_future()
            if not self._chat.stream:
                await news
                continue
            await completion.flush()
            if not (news.done() or (await asyncio.wait([news], timeout=_KEEP_ALIVE_SECONDS))[0]):
                await completion.flush(or_keep_alive=True)

    def _note(self, reply: Reply) -> None:
        headers = self._completion.headers
        headers["X-Request-Id"] = headers["Reach-Trace-Id"] = reply.trace_id
        if reply.agent:
            headers |= {"Reach-Agent": reply.agent, "Reach-Version": reply.version, "Reach-Instance": reply.instance_id}
        if reply.replayed:
            headers["Reach-Replayed"] = "true"
        if reply.degraded:
            headers["Reach-Degraded"] = "true"
            self._completion.paragraph(f"This is a fallback, not the agent's answer ({reply.reason}): {reply.message}")

    def _ask(self, question: InputRequired) -> None:
        self._completion.headers |= {"Reach-Input-Required": "true", "Reach-Session": question.session_id}
        shown = exact_json.dumps(question.payload, bytes_mode="base64").decode() if question.payload else ""
        bookmark = Bookmark(self._chat.model, self._capability, session_id=question.session_id)
        self._completion.paragraph(f"{question.prompt}\n\n{shown}".strip() + bookmark.as_text(self._caller))

    def _wait_for(self, task_id: str, state: str) -> None:
        self._completion.headers["Reach-Task"] = task_id
        text = (
            f"This request needs approval: {state}. Do not ask again, since that would make a second request.\n\n"
            f'Send any message here to get the result, or "{_CANCEL}" to withdraw the request. '
            "Until it has ended, messages in this chat are not passed on to the agent."
        )
        bookmark = Bookmark(self._chat.model, self._capability, task_id=task_id)
        self._completion.paragraph(text + bookmark.as_text(self._caller))

    async def _collect(self, task_id: str) -> None:
        """Whatever has become of the task is a reply. After an error, the chat would still end with its bookmark."""
        ask, completion = self._caller.ask_ledger, self._completion
        try:
            if self._chat.text.strip(' \n".!').lower() == _CANCEL:
                await ask("CancelTask", CancelTaskRequest(id=task_id))
            task: Task = (await ask("GetTask", GetTaskRequest(id=task_id, wait_seconds=_COLLECT_SECONDS))).task
        except ReachError as error:
            if error.code != "NOT_FOUND":
                raise
            return completion.paragraph(f"The result of task {task_id} is no longer kept. {_NOT_PASSED_ON}")
        if not task.HasField("end"):
            return self._wait_for(task_id, f"task {task_id} waits for {task.note or 'its run to end'}")
        outcome = outcome_of(task.end, task.end.payload)
        if isinstance(outcome, ReachError) and not isinstance(outcome, InputRequired):
            fate = "It did not run." if task.end.ran == RAN_NO else "The agent may have acted on it."
            return completion.paragraph(f"The earlier request ended with {outcome}\n\n{fate} {_NOT_PASSED_ON}")
        if isinstance(outcome, Reply):
            self._note(outcome)
        self._show_result(task)
        return self._ask(outcome) if isinstance(outcome, InputRequired) else None

    def _show_result(self, task: Task) -> None:
        completion, end = self._completion, task.end
        said = [*task.chunks] if end.streamed or end.HasField("error") else [end]
        is_verbatim = any(each.content_type == VERBATIM for each in said)
        if not is_verbatim or end.streamed != self._chat.stream:
            completion.paragraph(f"{_NOT_PASSED_ON} This is the result of the earlier request:")
            if is_verbatim:
                return _add_as_text(completion, [each.payload for each in said])
        for each in said:
            completion.add(decode_reply(each.payload, each.content_type), each.content_type)
        return None


def _add_as_text(completion: Completion, verbatim: list[bytes]) -> None:
    """For chunks that a client wants as one completion, or the reverse."""
    reading = chat_completions.Reading()
    try:
        for each in verbatim:
            if text := reading.text(chat_completions.read_completion(each)):
                completion.add(chat_completions.read_text(text), payloads.JSON)
        completion.add({"text": "", **reading.rest()}, payloads.JSON)
    except ValueError as error:
        raise BadField("stream", f"set `stream` as in the request that was approved, since {error}") from None
