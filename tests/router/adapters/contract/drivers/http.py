"""A plain HTTP server that speaks JSON, and one that speaks XML."""

import json
from xml.etree import ElementTree

from aiohttp import web

from tests.router.adapters.contract.driver import Crash, Driver, Rejection


class HttpJson(Driver):
    protocol = "http+json"
    media_type = "application/json"
    parse = staticmethod(json.loads)
    write = staticmethod(json.dumps)

    def options(self, behaviour):
        return {"path": f"/{behaviour}"}

    async def serve(self):
        self.endpoint = f"http://{self.relay.address}"
        application = web.Application(client_max_size=32 << 20)
        application.add_routes([web.post("/count", self._count), web.post("/{behaviour}", self._answer)])
        runner = web.AppRunner(application, handler_cancellation=True, shutdown_timeout=0.05)
        await runner.setup()
        self.exits.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", self.port).start()

    async def _answer(self, request):
        behaviour, payload = request.match_info["behaviour"], self.parse(await request.read())
        self.tenant = request.headers["Reach-Tenant"]
        try:
            status, reply = 200, await self.answer(behaviour, payload, request.headers["traceparent"])
        except Rejection as rejection:
            status, reply = 422, {"error": str(rejection)}
        except Crash:
            status, reply = 500, {}
        return web.Response(status=status, text=self.write(reply), content_type=self.media_type)

    async def _count(self, request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        async for chunk in self.count(request.headers["traceparent"]):
            await response.write(f"data: {self.write(chunk)}\n\n".encode())
        return response


class SpeaksXml:
    """For the driver of any transport with XML bodies. The contract's objects are flat."""

    media_type = "application/xml"

    def carried(self, value):
        return {key: item if isinstance(item, str) else json.dumps(item) for key, item in value.items()}

    def parse(self, body):
        return {child.tag: child.text or "" for child in ElementTree.fromstring(body)}

    def write(self, value):
        root = ElementTree.Element("reply")
        for key, text in self.carried(value).items():
            ElementTree.SubElement(root, key).text = text
        return ElementTree.tostring(root, encoding="unicode")


class HttpXml(SpeaksXml, HttpJson):
    protocol = "http+xml"


DRIVERS = [HttpJson, HttpXml]
