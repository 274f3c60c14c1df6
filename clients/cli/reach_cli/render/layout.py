"""Fits wide rows to a terminal without breaking a name or an id in two."""

import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from reach_cli.render.output import printable

_GAP = "  "

Row = tuple[Sequence[str], str]
"""Cells, and a style."""


@dataclass(frozen=True)
class Columns:
    headings: Sequence[str]
    figures: Collection[str] = ()
    """Aligned right."""
    spare: Sequence[str] = ()
    """These leave the table in turn, until it fits."""

    def lines(self, rows: Iterable[Row], *, keep_spare: bool = True) -> Iterator[Text]:
        """With `keep_spare`, the cells that left follow each row on a line of their own."""
        named = [(dict(zip(self.headings, map(printable, cells), strict=True)), style) for cells, style in rows]
        widths = {name: max(1, *map(cell_len, (name, *(row[name] for row, _ in named)))) for name in self.headings}
        room = _width()
        for name in self.spare:
            if sum(widths.values()) + len(_GAP) * (len(widths) - 1) > room:
                del widths[name]
        for row, style in (({name: name for name in widths}, "bold"), *named):
            cells = (self._aligned(row[name] or "-", name, width) for name, width in widths.items())
            yield Text(_GAP.join(cells).rstrip(), style)
            left = [f"{name.lower()}: {cell}" for name, cell in row.items() if cell and name not in widths]
            if left and keep_spare:
                yield Text(_GAP + _GAP.join(left), "dim")

    def _aligned(self, cell: str, name: str, width: int) -> str:
        padding = " " * (width - cell_len(cell))
        return padding + cell if name in self.figures else cell + padding


def show(lines: Iterable[Text]) -> None:
    Console().print(Text("\n").join(lines), soft_wrap=True)


def paragraph(text: str) -> None:
    """Indented, and wrapped between words."""
    for line in Text(printable(text)).wrap(Console(), _width() - len(_GAP)):
        print(_GAP + line.plain.rstrip(), flush=True)


def _width() -> int:
    # In a pipe each row stays one line, for grep.
    return Console().width if sys.stdout.isatty() else sys.maxsize
