"""The far end of the ledger's messages: it takes callbacks, and decides approvals as each call's order says."""

import asyncio
import contextlib
import itertools
import random
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from time import monotonic
from typing import Any

import aiohttp
from aiohttp import web

from agentreach.testing.ports import free_port
from agentreach.transport import dial
from tests.faults.history import History

CHANNEL = "desk"
# So that some messages arrive only if they are sent again.
_REFUSED_SHARE = 0.03
# Time for the end of a call to reach whatever waits on its behalf.
_LATE_SECONDS = 2


class Desk:
    def __init__(self, history: History, routers: Sequence[str], seed: int) -> None:
        self._history = history
        self._routers = routers
        self._random = random.Random(seed)
        self._port = free_port()
        self.callback_url = f"http://127.0.0.1:{self._port}/callback"
        self.channel = {"type": "webhook", "url": f"http://127.0.0.1:{self._port}/notice"}
        self.callbacks: dict[str, asyncio.Future[Any]] = defaultdict(asyncio.Future)
        """The first to arrive, by task id."""
        self._decisions: dict[str, asyncio.Task[None]] = {}

    @contextlib.asynccontextmanager
    async def open(self, approver_tokens: Mapping[str, str]) -> AsyncIterator[None]:
        """The tokens are by tenant."""
        self._tokens = approver_tokens
        application = web.Application()
        application.router.add_post("/{kind}", self._take)
        runner = web.AppRunner(application, access_log=None)
        await runner.setup()
        connector = aiohttp.TCPConnector(keepalive_timeout=1)
        async with aiohttp.ClientSession(connector=connector) as self._session:
            try:
                await web.TCPSite(runner, "127.0.0.1", self._port).start()
                yield
            finally:
                await runner.cleanup()
                for decision in self._decisions.values():
                    decision.cancel()

    async def finish(self) -> None:
        """Waits for the decisions that are under way."""
        if self._decisions:
            await asyncio.wait(self._decisions.values(), timeout=5 * _LATE_SECONDS)

    async def _take(self, request: web.Request) -> web.Response:
        document = await request.json()
        if self._random.random() < _REFUSED_SHARE:
            return web.Response(status=503)
        if request.match_info["kind"] == "callback":
            self._history.callbacks[document["task_id"]].add(document["state"])
            if not (first := self.callbacks[document["task_id"]]).done():
                first.set_result(document)
        elif (token := document["token"]) not in self._decisions:
            self._decisions[token] = asyncio.create_task(self._decide(token, document["payload"]["id"]))
        return web.Response()

    async def _decide(self, token: str, call_id: int) -> None:
        """It stops at the first receipt, so a decision that is then forgotten leaves its task waiting."""
        call = self._history.calls[call_id]
        if call.order.decision == "ignore":
            return
        while call.order.decision == "approve late" and monotonic() < call.ended + _LATE_SECONDS:
            await asyncio.sleep(0.1)
        call.decided = min(call.decided, monotonic())
        decision = {"decision": call.order.decision.removesuffix(" late"), "request_id": token}
        headers = dict(dial.bearer(self._tokens[call.order.tenant]))
        for turn in itertools.count(call_id):
            url = f"{self._routers[turn % len(self._routers)]}/v1/approvals/{token}"
            with contextlib.suppress(aiohttp.ClientError):
                async with self._session.post(url, json=decision, headers=headers) as response:
                    if response.status < 500:
                        return
            await asyncio.sleep(0.5)
