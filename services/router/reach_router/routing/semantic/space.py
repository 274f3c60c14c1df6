"""Puts every model's vectors on one scale, on which unrelated texts have a cosine near zero."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float32]


def unit(vector: Vector) -> Vector:
    return np.asarray(vector / max(float(np.linalg.norm(vector)), 1e-12))


class Space:
    """Learns from the background sentences what a model adds to any text, and takes that away.

    Their mean is removed. The directions in which they differ most, chiefly language and tone, are damped.
    """

    def __init__(self, background: Sequence[Vector]) -> None:
        vectors = np.stack([unit(vector) for vector in background])
        self.dimensions: int = vectors.shape[1]
        self._mean = vectors.mean(axis=0)
        _, spread, self._directions = np.linalg.svd(vectors - self._mean, full_matrices=False)
        variance = spread**2 + 1e-12
        self._damping = 1 - (1 + variance / (2 * variance.mean())) ** -0.5

    def place(self, vector: Vector) -> Vector:
        centred = unit(vector) - self._mean
        return unit(centred - (self._directions @ centred * self._damping) @ self._directions)
