"""Figures and lists as they read in a sentence or a cell."""

from collections.abc import Collection

_MAX_NAMED = 6


def duration(seconds: float) -> str:
    for least, size, unit in ((172_800, 86_400, "d"), (3600, 3600, "h"), (120, 60, "min"), (0.9995, 1, "s")):
        if seconds >= least:
            return f"{round(seconds / size, 2 if seconds < 10 else 1):g} {unit}"
    return f"{round(seconds * 1000, 1 if seconds < 0.01 else None):g} ms"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Collection[str]) -> str:
    *first, last = sorted(names)
    if len(names) > _MAX_NAMED:
        first, last = first[: _MAX_NAMED - 1], f"{len(names) - _MAX_NAMED + 1:,} more"
    return f"{', '.join(first)} and {last}" if first else last


def times(number: int) -> str:
    return f"×{number}" if number > 1 else ""


def words(*parts: str) -> str:
    """Those that are not empty, such as an agent and its version."""
    return " ".join(filter(None, parts))
