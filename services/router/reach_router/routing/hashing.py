"""Weighted choices that every router makes alike. It does no I/O."""

import bisect
import hashlib
import itertools
import math
import random
from collections.abc import Sequence
from fractions import Fraction

_MASK = 2**64 - 1
_GOLDEN = (math.sqrt(5) - 1) / 2


def stable_hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def affinity(key: int, seed: int, weight: float) -> float:
    """Rendezvous hashing: a key goes to the candidate with the highest affinity.

    So a key moves only to a candidate that joins or gains weight, or from one that leaves or loses some.
    """
    mixed = (key ^ seed) * 0xBF58476D1CE4E5B9 & _MASK
    mixed = (mixed ^ mixed >> 31) * 0x94D049BB133111EB & _MASK
    return -weight / math.log(((mixed >> 12) + 0.5) / 2**52)


class Rotation:
    """Deals indexes in exact proportion to their weights over each full turn, and well mixed within it."""

    __slots__ = ("_edges", "_position", "_stride", "_total")

    def __init__(self, weights: Sequence[float]) -> None:
        if not all(isinstance(weight, int) for weight in weights):
            exact = [Fraction(str(weight)) for weight in weights]
            scale = math.lcm(*(weight.denominator for weight in exact))
            weights = [weight * scale for weight in exact]  # type: ignore[misc]
        whole = [int(weight) for weight in weights]
        unit = math.gcd(*whole)
        self._edges = list(itertools.accumulate(weight // unit for weight in whole))
        self._total = total = self._edges[-1]
        # A stride that shares no factor with the total visits every position once per turn.
        self._stride = next(n for n in itertools.count(round(total * _GOLDEN)) if math.gcd(n, total) == 1)
        self._position = random.randrange(total)

    def next(self) -> int:
        self._position = position = (self._position + self._stride) % self._total
        return bisect.bisect_right(self._edges, position)

    def draw(self) -> int:
        return bisect.bisect_right(self._edges, random.randrange(self._total))
