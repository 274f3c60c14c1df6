"""The options of a capability that is a tool of an MCP server."""

from reach_common.policy.sections import Section


class Options(Section):
    tool: str = ""
    """The tool's name, if that is not the capability's id."""
