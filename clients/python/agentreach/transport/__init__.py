"""Connections: finding the services, TLS, tokens and framing."""
