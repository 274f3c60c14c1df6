"""Lengths of time as flags take them."""

import re
from typing import Annotated

from typer import BadParameter, Option

from reach_common.policy import durations

_MAX_DAYS = 3650

Since = Annotated[str, Option(metavar="TIME", help="How far back to look, such as 90s, 15m, 6h or 7d.")]


def parse_duration(text: str) -> float:
    """In seconds. A bare number other than 0 is refused, since 30 could as well mean days."""
    if text == "0":
        return 0.0
    if not re.fullmatch(durations.PATTERN, text):
        raise BadParameter("expected a duration such as 90s, 30m, 24h or 7d")
    return durations.seconds(text)


def window_seconds(since: str) -> float:
    if not (re.fullmatch(durations.PATTERN, since) and 1 <= durations.seconds(since) <= _MAX_DAYS * 86400):
        expected = f"a time from 1s to {_MAX_DAYS}d, such as 90s, 15m, 6h or 7d"
        raise BadParameter(f"expected {expected}, not {since!r}", param_hint="--since")
    return durations.seconds(since)
