"""The calling half of the SDK."""
