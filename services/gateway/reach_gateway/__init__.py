"""The A2A and MCP APIs. It keeps nothing, and calls through the routers with its own caller's token."""
