"""A plain HTTP agent, which registers, heartbeats and drains through the routers' HTTP API."""

import asyncio
import contextlib
import json
import os
import signal
from typing import Any

import aiohttp
import uvloop
from aiohttp import web

from tests.faults.agents.work import HEARTBEAT_SECONDS, Setup, Worker, is_held, reply_to

_QUIET_SECONDS = 0.5


class HttpAgent:
    def __init__(self, setup: Setup, session: aiohttp.ClientSession) -> None:
        self._setup = setup
        self._session = session
        self._worker = Worker(setup.journal)
        self._routers = os.environ["ROUTER_URLS"].split(",")
        self._path = ""
        self._calls = 0

    async def serve(self) -> None:
        stopping = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
        application = web.Application()
        application.router.add_post("/", self._answer)
        runner = web.AppRunner(application, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", self._setup.port, backlog=1024).start()
        while not stopping.is_set():
            await self._beat()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), HEARTBEAT_SECONDS)
        await self._ask("POST", f"{self._path}/drain")
        # Each router hears of the drain in its own time.
        seen = -1
        while seen != self._calls:
            seen = self._calls
            await asyncio.sleep(_QUIET_SECONDS)
        await runner.cleanup()
        await self._ask("DELETE", self._path)

    async def _answer(self, request: web.Request) -> web.StreamResponse:
        self._calls += 1
        payload = await request.json()
        if payload["act"] == "throttle" and is_held(payload):
            return web.Response(status=429)
        await self._worker.run(payload, request.headers)
        if not payload["chunks"]:
            return web.json_response(reply_to(payload), status={"reject": 400, "fail": 500}.get(payload["act"], 200))
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            async for chunk in self._worker.chunks(payload):
                await response.write(f"{json.dumps(chunk)}\n".encode())
        return response

    async def _beat(self) -> None:
        if self._path and (await self._ask("POST", f"{self._path}/heartbeat"))[0] != 404:
            return
        setup = self._setup
        description = {
            "name": setup.name,
            "version": setup.version,
            "endpoint": f"http://{setup.advertise}/",
            "heartbeat_seconds": HEARTBEAT_SECONDS,
            **({"max_concurrency": setup.max_concurrency} if setup.max_concurrency else {}),
            "capabilities": [{"id": name, "idempotent": name in setup.reads} for name in (*setup.reads, *setup.writes)],
        }
        status, answer = await self._ask("POST", "/v1/agents", description)
        if status == 200:
            self._path = f"/v1/agents/{answer['instance_id']}"

    async def _ask(self, method: str, path: str, document: object = None) -> tuple[int, Any]:
        for _ in self._routers:
            with contextlib.suppress(aiohttp.ClientError, TimeoutError):
                async with self._session.request(method, self._routers[0] + path, json=document) as response:
                    if response.status < 500:
                        return response.status, await response.json()
            self._routers = [*self._routers[1:], self._routers[0]]
        return 503, None


async def main(setup: Setup) -> None:
    headers = {"Authorization": f"Bearer {os.environ['REACH_TOKEN']}"}
    # A silent router must be given up on well before the lease runs out.
    async with aiohttp.ClientSession(
        headers=headers, timeout=aiohttp.ClientTimeout(total=HEARTBEAT_SECONDS)
    ) as session:
        await HttpAgent(setup, session).serve()


if __name__ == "__main__":
    uvloop.run(main(Setup.from_argv()))
