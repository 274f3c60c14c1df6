"""Protobuf's JSON parser looks for half surrogate pairs at 20 ns a character, which is most of a long text's cost."""

import re

from google.protobuf import json_format


class _Surrogates:
    """In a Python string even a whole pair cannot be encoded, so any will do."""

    _any = re.compile("[\ud800-\udfff]")

    def search(self, text: str) -> re.Match[str] | None:
        return None if text.isascii() else self._any.search(text)


def speed_up() -> None:
    """It holds for the whole process, the A2A library included. Protobuf has no public switch."""
    json_format._UNPAIRED_SURROGATE_PATTERN = _Surrogates()  # type: ignore[attr-defined]
