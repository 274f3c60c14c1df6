"""Capabilities as callables that a model can be given."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    input_schema: dict[str, Any]
    _caller: Any

    async def __call__(self, payload: Any = None) -> Any:
        return (await self._caller.call(self.name, payload)).payload


async def offer(caller: Any, patterns: Sequence[str]) -> list[Tool]:
    """`caller` is a Client."""
    found = await caller.capabilities(*patterns)
    return [Tool(each.id, each.description, each.input_schema or {"type": "object"}, caller) for each in found]
