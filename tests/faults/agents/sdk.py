"""An SDK agent. A capability streams if its name ends in `stream`."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from agentreach import Agent, CallContext, ReachError, Rejected
from tests.faults.agents.work import HEARTBEAT_SECONDS, Setup, Worker, reply_to


def main(setup: Setup) -> None:
    worker = Worker(setup.journal)

    async def answer(payload: Any, ctx: CallContext) -> list[object]:
        if inner := payload.pop("nested", None):
            return await _pass_on(inner, payload, ctx)
        await worker.run(payload, ctx.envelope)
        if payload["act"] == "reject":
            raise Rejected("as asked")
        if payload["act"] == "fail":
            raise RuntimeError("as asked")
        return reply_to(payload)

    async def stream(payload: Any, ctx: CallContext) -> AsyncIterator[list[int]]:
        await answer(payload, ctx)
        async for chunk in worker.chunks(payload):
            yield chunk

    agent = Agent(
        setup.name,
        version=setup.version,
        drain_seconds=setup.drain_seconds,
        heartbeat_seconds=HEARTBEAT_SECONDS,
        max_concurrency=setup.max_concurrency or None,
        listen=f"127.0.0.1:{setup.port}",
        advertise=setup.advertise,
    )
    for name in (*setup.reads, *setup.writes):
        agent.capability(name, idempotent=name in setup.reads)(stream if name.endswith("stream") else answer)
    agent.run()


async def _pass_on(capability: str, payload: Any, ctx: CallContext) -> Any:
    try:
        return (await ctx.call(capability, payload)).payload
    except ReachError as error:
        if error.code == "DENIED":
            raise Rejected("the approver said no") from None
        if error.code == "TIMEOUT" and ctx.remaining < 1:
            # The two deadlines are one. The outer call is to end by it, whichever router notices first.
            await asyncio.Event().wait()
        raise


if __name__ == "__main__":
    main(Setup.from_argv())
