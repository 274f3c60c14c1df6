"""A chat-completions server. The contract's objects travel as the text of a message."""

import json

from aiohttp import web

from tests.openai_style.server import DONE, chunk, completion, start_events
from tests.router.adapters.contract.driver import BEHAVIOURS, Crash, Driver, Rejection


class OpenAi(Driver):
    protocol = "openai"

    def options(self, behaviour):
        return {"model": behaviour, "stream": behaviour == "count"}

    def carried(self, value):
        return {"text": json.dumps(value, sort_keys=True)}

    async def serve(self):
        self.endpoint = f"http://{self.relay.address}/v1"
        application = web.Application()
        application.add_routes([web.post("/v1/chat/completions", self._complete)])
        runner = web.AppRunner(application, handler_cancellation=True, shutdown_timeout=0.05)
        await runner.setup()
        self.exits.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", self.port).start()
        await self.stack.apply(
            {"capabilities": {self.id(each): {"map_request": "to_string(@)"} for each in BEHAVIOURS}}
        )

    async def _complete(self, request):
        body, trace, self.tenant = await request.json(), request.headers["traceparent"], request.headers["Reach-Tenant"]
        if body.get("stream"):
            response = await start_events(request)
            async for each in self.count(trace):
                await response.write(f"data: {chunk(json.dumps(each, sort_keys=True))}\n\n".encode())
            await response.write(f"data: {chunk(finish_reason='stop')}\n\ndata: {DONE}\n\n".encode())
            return response
        try:
            reply = await self.answer(body["model"], json.loads(body["messages"][0]["content"]), trace)
        except Rejection as rejection:
            return web.json_response({"error": {"message": str(rejection)}}, status=400)
        except Crash:
            return web.json_response({"error": {"message": "crashed"}}, status=500)
        return web.json_response(text=completion(json.dumps(reply, sort_keys=True)))


DRIVERS = [OpenAi]
