"""The MCP, A2A and OpenAI-style APIs. It stores nothing, and calls through the routers with its own caller's token."""
