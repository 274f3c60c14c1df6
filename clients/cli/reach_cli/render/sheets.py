"""Tables for other programs to read, in which every cell stays the text that it was."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from reach_cli.render.output import printable

# Where the list separator is a semicolon, Excel starts a new cell after one, even between quotes.
_BEFORE_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[=+\-@＝＋－＠])""")
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$@]|:(?=//)|(?<=www)\.", re.IGNORECASE)


def as_csv(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> bytes:
    """With a byte order mark, without which Excel reads UTF-8 in the system's own encoding."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [_BEFORE_FORMULA.sub(r"\1'", printable(cell)) for cell in row] for row in (headings, *rows)
    )
    return text.getvalue().encode("utf-8-sig")


def as_markdown(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    cells = ([_MARKUP.sub(r"\\\g<0>", printable(cell)) for cell in row] for row in rows)
    return "".join(f"| {' | '.join(row)} |\n" for row in (headings, ["---"] * len(headings), *cells))
