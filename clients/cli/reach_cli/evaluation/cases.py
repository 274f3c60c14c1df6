"""Reads labelled requests from JSON Lines or CSV, or says on which line the file is wrong."""

import csv
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass

from agentreach import ReachError
from reach_cli import inputs

_MAX_BYTES = 64 * 1024 * 1024
_ANSWERS = ("agent", "capability")


@dataclass(frozen=True, slots=True)
class Case:
    """With neither an agent nor a capability, the right answer is to refuse."""

    line: int
    text: str
    agent: str
    capability: str

    @property
    def expected(self) -> str:
        return self.capability or self.agent


def load(path: str) -> list[Case]:
    name, data = inputs.name_of(path), inputs.read(path, _MAX_BYTES)
    try:
        text = data.decode(json.detect_encoding(data))
        records = _csv_records(text) if path.lower().endswith(".csv") else _json_records(text)
        cases = [_case(line, record) for line, record in records]
    except UnicodeError as error:
        raise ReachError("INVALID", f"{name}: save it as UTF-8: {error}") from None
    except inputs.Mistake as mistake:
        raise ReachError("INVALID", f"{name}:{mistake.line}: {mistake.problem}") from None
    if not cases:
        raise ReachError("INVALID", f"{name} holds no request")
    return cases


def _json_records(text: str) -> Iterator[tuple[int, object]]:
    for line, content in enumerate(io.StringIO(text, newline=None), 1):
        if content.strip():
            try:
                yield line, json.loads(content, strict=False)
            except (ValueError, RecursionError):
                raise inputs.Mistake(line, "expected one JSON object a line, or a file named *.csv") from None


def _csv_records(text: str) -> Iterator[tuple[int, object]]:
    # Spreadsheets in many countries save with semicolons.
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    filled = (row for row in rows if any(map(str.strip, row)))
    try:
        headings = [heading.strip().lower() for heading in next(filled, [])]
        if headings and "text" not in headings:
            raise inputs.Mistake(rows.line_num, "the first row must name the columns: text, and agent or capability")
        for row in filled:
            if len(row) != len(headings):
                raise inputs.Mistake(rows.line_num, f"expected {len(headings)} cells, not {len(row)}")
            yield rows.line_num, dict(zip(headings, row, strict=True))
    except csv.Error as error:
        raise inputs.Mistake(rows.line_num, str(error)) from None


def _case(line: int, record: object) -> Case:
    if not isinstance(record, dict) or not isinstance(text := record.get("text"), str) or not text.strip():
        raise inputs.Mistake(line, "expected a request with a `text`")
    if not any(key in record for key in _ANSWERS):
        raise inputs.Mistake(line, "give the right `agent` or `capability`; null or an empty cell if none is right")
    if not all(isinstance(record.get(key), str | None) for key in _ANSWERS):
        raise inputs.Mistake(line, "`agent` and `capability` must be text or null")
    agent, capability = ((record.get(key) or "").strip() for key in _ANSWERS)
    # JSON can carry half of a surrogate pair, and protobuf cannot.
    return Case(line, text.encode(errors="replace").decode(), agent, capability)
