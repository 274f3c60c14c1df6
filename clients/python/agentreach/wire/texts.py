"""A reply that is one text, streamed in pieces. A model should read the text, and not a list of tokens."""

from typing import Any

PIECE = {"type": "string", "contentMediaType": "text/plain"}
"""The output schema of such a stream. Other strings in a stream, such as names of files, must stay apart."""


def is_in_pieces(payload: Any) -> bool:
    return isinstance(payload, list) and all(isinstance(each, str) for each in payload)


def is_one_text(output_schema: dict[str, Any] | None) -> bool:
    return output_schema == PIECE
