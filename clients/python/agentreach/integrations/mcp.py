"""For a framework's MCP client that calls the gateway from within a handler: `auth=GatewayAuth()`."""

from collections.abc import Generator
from functools import cached_property

from agentreach.client.serving import call_headers
from agentreach.errors import ReachError
from agentreach.integrations.installation import needs
from agentreach.transport.context import ClientConfig
from agentreach.transport.tokens import Given, Token
from agentreach.v1.envelope_pb2 import Meta
from agentreach.wire import hops

with needs("mcp"):
    import httpx2


class GatewayAuth(httpx2.Auth):
    """Gives each request the token, and the trace, deadline and path of the handler that makes it.

    Fixed headers would not do: one connection serves many calls, and the time that is left keeps shrinking.
    """

    def __init__(self, token: Given | None = None) -> None:
        self._given = token

    @cached_property
    def _token(self) -> Token:
        """Not sooner, since a module must import where there is no deployment."""
        return ClientConfig(None).token_source(self._given)

    def auth_flow(self, request: httpx2.Request) -> Generator[httpx2.Request, httpx2.Response, None]:
        try:
            headers = call_headers()
        except ReachError:
            # The handler was cancelled. Its client must still be able to say so, and to close.
            headers = hops.to_headers(Meta(timeout_ms=1))
        request.headers.update(httpx2.Headers(headers | {"Authorization": f"Bearer {self._token()}"}, "utf-8"))
        yield request
