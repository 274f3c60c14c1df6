"""Callers that need the ledger: they repeat writes under one key, and submit tasks and wait for their endings."""

import asyncio
from collections.abc import Mapping, Sequence
from time import monotonic

import aiohttp

from agentreach import ApprovalPending, ReachError
from tests.faults.callers import Callers, end, key_of, payload_of, receive
from tests.faults.desk import Desk
from tests.faults.history import Call

_PAGE = 1000


class DurableCallers(Callers):
    def __init__(
        self, routers: Sequence[str], urls: Sequence[str], tokens: Mapping[tuple[str, str], str], desk: Desk
    ) -> None:
        super().__init__(routers, urls, tokens)
        self._desk = desk

    async def make(self, call: Call) -> None:
        order = call.order
        if not (order.repeats or order.task):
            return await super().make(call)
        await asyncio.gather(*(self.send(call, after=number * order.gap) for number in range(order.repeats or 1)))
        try:
            if call.task_id:
                await self._await_task(call)
            elif failed := next((send for send in call.sends if send.code != "OK"), None):
                raise ReachError(failed.code, failed.message, retryable=failed.retryable)
            else:
                call.parts = 1
        except ReachError as error:
            return end(call, error)
        return end(call)

    async def send(self, call: Call, *, after: float = 0, altered: bool = False) -> Call:
        """Sends the call once more, if `altered` with another payload under the same key."""
        await asyncio.sleep(after)
        order = call.order
        send = Call(call.id, order, monotonic(), repeat=len(call.sends), altered=altered)
        call.sends += (send,)
        if not order.task:
            await super().make(send)
            return send
        callback = self._desk.callback_url if order.task == "callback" else None
        try:
            task = await self._client(order).submit(
                order.capability,
                payload_of(send),
                callback=callback,
                timeout=order.timeout,
                idempotency_key=key_of(send),
            )
        except ReachError as error:
            end(send, error)
        else:
            send.answer = call.task_id = task.id
            end(send)
        return send

    async def _by_sdk(self, call: Call, payload: object) -> None:
        try:
            await super()._by_sdk(call, payload)
        except ApprovalPending as pending:
            call.task_id = pending.task.id
            await self._await_task(call)
            end(call)

    async def _await_task(self, call: Call) -> None:
        order = call.order
        task = self._client(order).task(call.task_id)
        if order.task == "stream":
            async for chunk in task.stream():
                receive(call, chunk)
            return
        if order.task == "callback":
            document = await self._desk.callbacks[call.task_id]
            if error := document["error"]:
                raise ReachError(error["code"], error["message"], retryable=error["retryable"])
            reply = document["payload"]
        else:
            reply = (await task).payload
        for part in reply if order.chunks else [reply]:
            receive(call, part)


async def stored_tasks(session: aiohttp.ClientSession, router: str, accepted: Sequence[Call]) -> dict[str, str]:
    """The state of each task that the ledger has. Listing is quicker, but only a task's own page says it is gone."""
    states, paging = {}, {"limit": _PAGE}
    while page := (await (await session.get(f"{router}/v1/tasks", params=paging)).json())["tasks"]:
        states |= {task["task_id"]: task["state"] for task in page}
        paging["before"] = page[-1]["created_at"]
    for task_id in {call.task_id for call in accepted} - states.keys():
        async with session.get(f"{router}/v1/tasks/{task_id}") as response:
            if response.status != 404:
                states[task_id] = (await response.json())["state"]
    return states
