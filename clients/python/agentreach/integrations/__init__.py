"""Capabilities as a framework's tools, and its agents as capabilities. Only a framework's own module loads it."""

from agentreach.integrations.conversations import Memory as Memory
