"""Requests to addresses that users name: health checks, callbacks and chat messages."""
