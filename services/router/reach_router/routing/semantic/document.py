"""A capability as the index keeps it, and the texts that it and a request are made of."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from reach_router.routing.semantic.space import Vector


@dataclass(slots=True)
class Text:
    words: str
    grams: NDArray[np.int64]
    vector: Vector | None = None


@dataclass(slots=True)
class Document:
    texts: list[Text]
    weights: NDArray[np.float64]
    """How much each text speaks for the capability."""

    @property
    def embedded(self) -> bool:
        return all(text.vector is not None for text in self.texts)
