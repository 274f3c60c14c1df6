"""A plain WebSocket server that speaks JSON, and one that speaks XML."""

import asyncio
import json

from aiohttp import WSCloseCode, WSMsgType, web

from tests.router.adapters.contract.driver import Crash, Driver, Rejection
from tests.router.adapters.contract.drivers.http import SpeaksXml


class WebSocketJson(Driver):
    protocol = "websocket"
    parse = staticmethod(json.loads)
    write = staticmethod(json.dumps)

    def options(self, behaviour):
        return {"path": f"/{behaviour}", "stream": behaviour == "count"}

    async def serve(self):
        self.endpoint = f"ws://{self.relay.address}"
        application = web.Application()
        application.add_routes([web.get("/{behaviour}", self.accept)])
        runner = web.AppRunner(application, shutdown_timeout=0.05)
        await runner.setup()
        self.exits.push_async_callback(runner.cleanup)
        await self.listen(runner)

    async def listen(self, runner):
        await web.TCPSite(runner, "127.0.0.1", self.port).start()

    async def accept(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        work = asyncio.create_task(self.converse(socket, request, self.parse(await socket.receive_str())))
        # CLOSING says that it is the work that closes the connection.
        if (await socket.receive()).type is not WSMsgType.CLOSING:
            work.cancel()
        await asyncio.wait([work])
        return socket

    async def converse(self, socket, request, payload):
        behaviour, traceparent = request.match_info["behaviour"], request.headers["traceparent"]
        self.tenant = request.headers["Reach-Tenant"]
        try:
            if behaviour != "count":
                return await socket.send_str(self.write(await self.answer(behaviour, payload, traceparent)))
            async for chunk in self.count(traceparent):
                await socket.send_str(self.write(chunk))
            await socket.close()
        except Rejection as rejection:
            await socket.close(code=WSCloseCode.POLICY_VIOLATION, message=str(rejection))
        except Crash:
            await socket.close(code=WSCloseCode.INTERNAL_ERROR)
        except ConnectionError:
            pass


class WebSocketXml(SpeaksXml, WebSocketJson):
    def options(self, behaviour):
        return super().options(behaviour) | {"format": "xml"}


DRIVERS = [WebSocketJson, WebSocketXml]
