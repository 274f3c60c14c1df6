"""Cuts text into character n-grams, so that Chinese needs no segmenter and English no stemmer."""

import re
import unicodedata
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from reach_router.routing.semantic.background import BACKGROUND

# A text's topic shows early, and a huge one must not stall the requests behind it.
_MAX_CHARACTERS = 1000
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\U00020000-\U000323af"
_RUN = re.compile(rf"([{_UNSPACED}]+)|([^\W_{_UNSPACED}]+)")


def grams_of(text: str) -> NDArray[np.int64]:
    """The hashes of the text's distinct n-grams. They mean nothing outside this process."""
    folded = unicodedata.normalize("NFKC", text[:_MAX_CHARACTERS]).casefold()
    return np.array([hash(gram) for gram in dict.fromkeys(_cut(folded))], dtype=np.int64)


def _cut(text: str) -> Iterator[str]:
    for unspaced, word in _RUN.findall(text):
        if unspaced:
            yield from unspaced
            yield from _windows(unspaced, 2)
        else:
            yield f" {word} "
            yield from _windows(f" {word} ", 4)


def _windows(run: str, size: int) -> Iterator[str]:
    return (run[start : start + size] for start in range(len(run) - size + 1))


_EVERYDAY, _USES = np.unique(np.concatenate([grams_of(text) for text in BACKGROUND]), return_counts=True)


def weigh(grams: NDArray[np.int64], holders: NDArray[np.intp], total: int) -> NDArray[np.float64]:
    """How telling each n-gram is: less if it is everyday filler, or if many `holders` of `total` have it."""
    at = np.searchsorted(_EVERYDAY, grams).clip(max=len(_EVERYDAY) - 1)
    uses = np.where(_EVERYDAY[at] == grams, _USES[at], 0)
    rarity = np.log((total + len(BACKGROUND)) / (1 + holders + uses))
    return np.asarray(rarity / np.sqrt(1 + uses))
