"""Lengths of time as flags take them."""

import re

from typer import BadParameter

from reach_common.policy import durations


def parse_duration(text: str) -> float:
    """In seconds. A bare number other than 0 is refused, since 30 could as well mean days."""
    if text == "0":
        return 0.0
    if not re.fullmatch(durations.PATTERN, text):
        raise BadParameter("expected a duration such as 90s, 30m, 24h or 7d")
    return durations.seconds(text)
