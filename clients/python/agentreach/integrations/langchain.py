"""LangChain and LangGraph: `create_agent(model, tools("crm.*"))`, and `serve(graph, "ask").run()`."""

from collections.abc import Iterable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from typing_extensions import Unpack

from agentreach.agent.agent import Agent
from agentreach.client.sync_client import SyncClient
from agentreach.client.tools import BaseTool, ToolOptions
from agentreach.integrations.installation import needs
from agentreach.integrations.listing import list_tools
from agentreach.integrations.serving import ServeOptions, offer

with needs("langchain"):
    import langchain_core.tools
    from langchain_core.runnables import ensure_config

if TYPE_CHECKING:
    from langgraph.pregel import Pregel

__all__ = ["adapt", "serve", "tools"]

# LangChain tells `run` the id of the model's call, and `_run` only its arguments.
_tool_call_id: ContextVar[str | None] = ContextVar("agentreach.tool_call_id", default=None)


def tools(
    *patterns: str, client: SyncClient | None = None, **options: Unpack[ToolOptions]
) -> list[langchain_core.tools.BaseTool]:
    """The capabilities that match and that the token may call, for `create_agent`, `ToolNode` or `bind_tools`."""
    return adapt(list_tools(patterns, client, options))


def adapt(tools: Iterable[BaseTool]) -> list[langchain_core.tools.BaseTool]:
    """The tools of a client or a context, as LangChain's."""
    return [
        _Tool(name=each.name, description=each.description, args_schema=each.input_schema, tool=each) for each in tools
    ]


def serve(
    graph: "Pregel[Any, Any, Any, Any]", capability: str, *, output_type: Any = str, **options: Unpack[ServeOptions]
) -> Agent:
    """Offers what `create_agent` gives, or any compiled graph with `messages`. Returns the agent to `run()`.

    A graph does not show its `response_format`, so give that again as `output_type`.
    """
    from agentreach.integrations.graphs import ServedGraph  # Tools alone need no LangGraph.

    return offer(ServedGraph(graph).run, capability, output_type, options)


class _Tool(langchain_core.tools.BaseTool):
    """Not a StructuredTool, which takes arguments named `config` or `run_manager` for its own."""

    tool: BaseTool

    def run(self, *arguments: Any, **options: Any) -> Any:
        _tool_call_id.set(options.get("tool_call_id"))
        return super().run(*arguments, **options)

    async def arun(self, *arguments: Any, **options: Any) -> Any:
        _tool_call_id.set(options.get("tool_call_id"))
        return await super().arun(*arguments, **options)

    def _run(self, /, **arguments: Any) -> str:
        return self.tool.run_sync(arguments, call_id=_call_id())

    async def _arun(self, /, **arguments: Any) -> str:
        return await self.tool.run(arguments, call_id=_call_id())


def _call_id() -> str | None:
    """A node's namespace is its own in each step, and stays when LangGraph retries or resumes the node."""
    node, call = ensure_config().get("configurable", {}).get("checkpoint_ns"), _tool_call_id.get()
    return f"{node}/{call}" if node and call else None
