"""Lists the tools for a framework's agent, which is usually built where no event loop runs."""

import asyncio
import weakref
from collections.abc import Sequence

from agentreach.client import catalog
from agentreach.client.routers import Routers
from agentreach.client.sync_client import SyncClient
from agentreach.client.tools import BaseTool, ToolOptions
from agentreach.errors import ReachError


def list_tools(patterns: Sequence[str], client: SyncClient | None, options: ToolOptions) -> Sequence[BaseTool]:
    """The list is made once, so an agent must not start without tools that it was meant to have."""
    if client is not None and not isinstance(client, SyncClient):
        raise TypeError("`client` must be a SyncClient. With a Client or a context, use adapt(await reach.tools(…))")
    client = client or _default_client()
    if not options.get("search"):
        try:
            offered = [each.id for each in client.capabilities(*patterns)]
        except ReachError as error:
            hint = "tools() lists the running agents at once, so in a test import this module inside the Fake or Stack"
            raise ReachError(error.code, f"{error.message}. {hint}") from None
        for pattern in patterns or ["*"]:
            if not any(catalog.matches(each, [pattern]) for each in offered):
                cure = "check the name and the token, start its agent first, or pass search=True to find it later"
                raise ReachError("UNMATCHED", f"nothing that this token may call matches {pattern!r}: {cure}")
    return client.tools(*patterns, **options)


def _default_client() -> SyncClient:
    """It closes when its tools are dropped, since a program may build an agent for each request."""
    client = SyncClient()
    if (routers := client._client._own) is not None:
        weakref.finalize(client._client, _close, routers).atexit = False
    return client


def _close(routers: Routers) -> None:
    if routers.loop is not None:
        asyncio.run_coroutine_threadsafe(routers.close(), routers.loop)
