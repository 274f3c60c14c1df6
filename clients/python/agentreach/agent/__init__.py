"""The serving half of the SDK."""
