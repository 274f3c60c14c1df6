"""The demo's step with a person in it, and a webhook in place of their chat."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator
from typing import Any

import aiohttp
from aiohttp import web

from agentreach import ApprovalPending
from reach_cli.demo.shop import MAX_WAIT_SECONDS, NotShown, Shop, expect, say

_RULE = {"channel": "risk-desk", "when": "amount > `500`", "expires": "24h"}
_SMALL, _LARGE = {"order": "O-1", "amount": 40}, {"order": "O-2", "amount": 900}
_KEY = "refund-O-2"


async def refund(shop: Shop) -> None:
    """A person in the loop: a refund above 500 needs approval, and is paid once"""
    agent = await shop.start("refund-service", "refund_agent.py", offer=["refund"])

    def payments() -> list[str]:
        return [line for line in agent.log.read_text().splitlines() if line.startswith("paid ")]

    async with _webhook() as (url, notices), asyncio.timeout(MAX_WAIT_SECONDS):
        channels = {"risk-desk": {"type": "webhook", "url": url}}
        await shop.stack.apply({"channels": channels, "capabilities": {"refund": {"approval": _RULE}}})
        say(f"{json.dumps(_SMALL)} passes: {json.dumps((await shop.client.call('refund', _SMALL)).payload)}")

        task = await _held(shop)
        say(f"{json.dumps(_LARGE)} waits as task {task.id}")
        expect((await _held(shop)).id == task.id, "a repeat to join the waiting task")
        say("repeated with the same key, it joins that task")
        notice = await notices.get()
        say(f"risk-desk is told: {notice['source']} asks for {notice['capability']}, {notice['url']}")
        expect(len(payments()) == 1, "no payment before the approval")

        receipt = await _approve(shop, notice["token"])
        say(f"{receipt['decided_by']} approves, with a token of their own: {receipt['comment']}")
        say(f"the task ends: {json.dumps((await task).payload)}")
        repeats = await asyncio.gather(*(shop.client.call("refund", _LARGE, idempotency_key=_KEY) for _ in range(10)))
    say(f"{len(repeats)} more repeats, {sum(each.replayed for each in repeats)} answered from the ledger")
    say(f"the agent's own log: {'; '.join(payments())}")
    expect(payments() == ["paid 40 for O-1", "paid 900 for O-2"], "each refund to be paid exactly once")


async def _held(shop: Shop) -> Any:
    try:
        await shop.client.call("refund", _LARGE, idempotency_key=_KEY)
    except ApprovalPending as pending:
        return pending.task
    raise NotShown("the large refund to wait for approval")


async def _approve(shop: Shop, approval: str) -> Any:
    token = await shop.stack.create_token("mei", roles=["approver"])
    decision = {"decision": "approve", "comment": "the goods came back"}
    async with (
        aiohttp.ClientSession(shop.stack.http[0], headers={"Authorization": f"Bearer {token}"}) as session,
        session.post(f"/v1/approvals/{approval}", json=decision) as response,
    ):
        expect(response.ok, f"the approval to be taken, but got {await response.text()}")
        return await response.json()


@contextlib.asynccontextmanager
async def _webhook() -> AsyncIterator[tuple[str, asyncio.Queue[Any]]]:
    notices: asyncio.Queue[Any] = asyncio.Queue()

    async def receive(request: web.BaseRequest) -> web.Response:
        notices.put_nowait(await request.json())
        return web.Response()

    runner = web.ServerRunner(web.Server(receive))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/", notices
    finally:
        await runner.cleanup()
