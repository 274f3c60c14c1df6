"""Lists the tools for a framework's agent, which is usually built where no event loop runs."""

from collections.abc import Sequence

from agentreach.client.sync_client import SyncClient
from agentreach.client.tools import BaseTool, ToolOptions
from agentreach.errors import ReachError


def list_tools(patterns: Sequence[str], client: SyncClient | None, options: ToolOptions) -> Sequence[BaseTool]:
    """The list is made once, so an agent must not start without tools that it was meant to have."""
    if client is not None and not isinstance(client, SyncClient):
        raise TypeError("`client` must be a SyncClient. With a Client or a context, use adapt(await reach.tools(…))")
    client = client or SyncClient()
    if not options.get("search"):
        for pattern in patterns or ["*"]:
            if not client.capabilities(pattern):
                cure = "check the name and the token, start its agent first, or pass search=True to find it later"
                raise ReachError("UNMATCHED", f"nothing that this token may call matches {pattern!r}: {cure}")
    return client.tools(*patterns, **options)
