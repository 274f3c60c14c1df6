"""Writes metrics in Prometheus's text format a little at a time, so that no call waits for a large scrape."""

import asyncio
import copy
import itertools
from collections.abc import Iterable, Sequence

from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
SAMPLES_PER_TURN = 200
_TEXTS_PER_TURN = 20
_ESCAPES = str.maketrans({"\\": "\\\\", "\n": "\\n", '"': '\\"'})


class Written(Metric):
    """A large family that writes its own lines, since making and formatting samples costs ten times as much.

    Each text is the lines of one label set, and is asked for only when its turn comes.
    """

    def __init__(self, name: str, documentation: str, kind: str, texts: Iterable[str]) -> None:
        super().__init__(name, documentation, kind)
        self.texts = iter(texts)


def labels(names: Sequence[str], values: Sequence[str]) -> str:
    return ",".join(f'{name}="{value.translate(_ESCAPES)}"' for name, value in zip(names, values, strict=True))


class _Slice(Collector):
    def __init__(self, family: Metric, start: int) -> None:
        self._family = copy.copy(family)
        self._family.samples = family.samples[start : start + SAMPLES_PER_TURN]

    def collect(self) -> Iterable[Metric]:
        return [self._family]


async def render(families: Iterable[Metric]) -> bytes:
    pieces = []
    for family in families:
        for start in range(0, len(family.samples) or 1, SAMPLES_PER_TURN):
            text = generate_latest(_Slice(family, start))
            # HELP and TYPE may be given only once.
            pieces.append(text.split(b"\n", 2)[2] if start else text)
            await asyncio.sleep(0)
        while isinstance(family, Written) and (texts := list(itertools.islice(family.texts, _TEXTS_PER_TURN))):
            pieces.append("".join(texts).encode())
            await asyncio.sleep(0)
    return b"".join(pieces)
