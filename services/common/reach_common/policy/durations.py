"""Lengths of time as people write them, in policy and on the command line."""

PATTERN = r"^[0-9]+(\.[0-9]+)? ?[smhd]$"
UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def seconds(duration: str | float) -> float:
    """Text must fit PATTERN."""
    return float(duration[:-1]) * UNITS[duration[-1]] if isinstance(duration, str) else duration
