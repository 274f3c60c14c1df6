"""The JSON of payloads that the router reshapes, whose numbers are written back with the digits that they came with."""

import json
from typing import Any, NoReturn

from agentreach.wire import exact_json


def loads(payload: bytes) -> Any:
    """Raises ValueError or RecursionError. No JSON at all is null."""
    return json.loads(payload, parse_float=exact_json.ExactFloat, parse_constant=_refuse) if payload else None


def dumps(value: Any) -> str:
    return exact_json.dumps(value).decode()


def as_text(value: Any) -> str:
    """A string as itself, and anything else as its JSON."""
    return value if isinstance(value, str) else dumps(value)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")
