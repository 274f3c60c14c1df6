"""Formats that two services must read alike."""
