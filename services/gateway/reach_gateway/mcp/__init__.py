"""Capabilities as MCP tools."""
