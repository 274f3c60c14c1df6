"""The official MCP server, as it is and as one that knows only the handshake of earlier versions."""

from mcp import MCPError
from mcp.server import Server
from mcp_types import INTERNAL_ERROR, CallToolResult, ListToolsResult, TextContent, Tool
from starlette.responses import Response

from tests.asgi import serving
from tests.router.adapters.contract.driver import BEHAVIOURS, Crash, Driver, Rejection


def before_2026(application):
    async def older(scope, receive, send):
        is_modern = (b"mcp-protocol-version", b"2026-07-28") in scope.get("headers", ())
        await (Response(status_code=400) if is_modern else application)(scope, receive, send)

    return older


class Mcp(Driver):
    protocol = "mcp"
    cannot = {"streaming": "a tool has one result"}  # noqa: RUF012

    def options(self, behaviour):
        return {"tool": behaviour}

    def application(self):
        return Server("contract", on_list_tools=self._list, on_call_tool=self._call).streamable_http_app()

    async def serve(self):
        self.endpoint = f"http://{self.relay.address}/mcp"
        await self.exits.enter_async_context(serving(self.application(), self.port))

    async def _list(self, context, params):
        return ListToolsResult(tools=[Tool(name=name, input_schema={"type": "object"}) for name in BEHAVIOURS])

    async def _call(self, context, params):
        self.tenant = context.request.headers["reach-tenant"]
        try:
            reply = await self.answer(params.name, params.arguments, context.meta["traceparent"])
        except Rejection as rejection:
            return CallToolResult(content=[TextContent(text=str(rejection))], is_error=True)
        except Crash:
            raise MCPError(INTERNAL_ERROR, "crashed") from None
        return CallToolResult(content=[], structured_content=reply)


class OlderMcp(Mcp):
    def application(self):
        return before_2026(super().application())


DRIVERS = [Mcp, OlderMcp]
