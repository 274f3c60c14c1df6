"""The flag that says how far back a command looks."""

import re
from typing import Annotated

from typer import BadParameter, Option

from reach_common.policy import durations

_MAX_DAYS = 3650

Since = Annotated[str, Option(metavar="TIME", help="How far back to look, such as 90s, 15m, 6h or 7d.")]


def seconds(since: str) -> float:
    if not (re.fullmatch(durations.PATTERN, since) and 1 <= durations.seconds(since) <= _MAX_DAYS * 86400):
        expected = f"a time from 1s to {_MAX_DAYS}d, such as 90s, 15m, 6h or 7d"
        raise BadParameter(f"expected {expected}, not {since!r}", param_hint="--since")
    return durations.seconds(since)
