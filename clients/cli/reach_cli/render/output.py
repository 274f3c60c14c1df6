"""All that commands print. Text from users and agents stays text: no markup, no terminal escapes."""

import base64
import re
import sys
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from reach_cli.render import yaml_text

if TYPE_CHECKING:
    from agentreach.v1.tasks_pb2 import Receipt

Rows = Iterable[Sequence[str]]
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One line, with control characters escaped as JSON escapes them."""
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def line(text: str = "", style: str = "") -> None:
    if style and sys.stdout.isatty():
        from rich.console import Console
        from rich.text import Text

        Console().print(Text(printable(text), style), soft_wrap=True)
    else:
        print(printable(text), flush=True)


def lines(text: str) -> None:
    print("\n".join(map(printable, text.removesuffix("\n").split("\n"))), flush=True)


def note(text: str) -> None:
    """One line on stderr."""
    print(printable(text.replace("\n", " ")), file=sys.stderr, flush=True)


def as_json(value: object, indent: int | None = 2) -> None:
    """Bytes become `{"base64": ...}`, and numbers keep their digits."""
    from agentreach.wire import exact_json

    lines(exact_json.formatted(value, indent=indent, default=lambda data: {"base64": base64.b64encode(data).decode()}))


def result(document: object, sentence: str, for_scripts: bool) -> None:
    if for_scripts:
        as_json(document)
    else:
        line(sentence)


def facts(*pairs: tuple[str, str]) -> None:
    """Names and values, one pair a line. Empty values are left out."""
    width = max(len(name) for name, _ in pairs)
    for name, value in pairs:
        if value:
            line(f"{name:<{width}}  {value}")


def as_yaml(value: object) -> str:
    return "\n".join(yaml_text.lines(value)) + "\n"


def policy(document: object, for_scripts: bool) -> None:
    if for_scripts:
        as_json(document)
    else:
        lines(as_yaml(document))


def table(headings: Sequence[str], rows: Rows) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    grid = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
    for row in rows:
        grid.add_row(*(Text(printable(cell) or "-") for cell in row))
    # In a pipe each row stays one line, for grep.
    Console(width=None if sys.stdout.isatty() else 1_000_000).print(grid)


def listing(
    name: str, documents: Iterable[object], headings: Sequence[str], rows: Rows, for_scripts: bool, empty: str = ""
) -> None:
    """A table, or for scripts the documents under `name`. `empty` is said in place of a table without rows."""
    if for_scripts:
        as_json({name: list(documents)})
    elif (rows := list(rows)) or not empty:
        table(headings, rows)
    else:
        note(empty)


def moment(unix_time: float, *, seconds: bool = False) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S" if seconds else "%Y-%m-%d %H:%M", time.localtime(unix_time))


def decision(receipt: "Receipt") -> str:
    verb = {"approve": "approved", "reject": "rejected"}.get(receipt.decision, receipt.decision)
    who, why = receipt.decided_by and f" by {receipt.decided_by}", receipt.comment and f": {receipt.comment}"
    return f"{verb}{who} on {moment(receipt.decided_at)}{why}"
