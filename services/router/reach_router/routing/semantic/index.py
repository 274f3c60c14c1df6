"""Holds the capabilities' texts, takes in vectors as they arrive, and answers requests."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import islice
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from reach_router.routing.semantic.background import BACKGROUND
from reach_router.routing.semantic.comparison import compare
from reach_router.routing.semantic.decision import THRESHOLD, Decision, judge
from reach_router.routing.semantic.document import Document, Text
from reach_router.routing.semantic.ngrams import grams_of
from reach_router.routing.semantic.shortlist import Shortlister
from reach_router.routing.semantic.space import Space, Vector

Id = TypeVar("Id", bound=Hashable)

_SHORTLIST = 12
_DESCRIPTION_WEIGHT = 1.7  # an example's is 1


class Index(Generic[Id]):
    """Works from wording at once, and from meaning too as `learn` is given what `wanted` asks for.

    Not thread-safe.
    """

    def __init__(self) -> None:
        self._slots: dict[Id, int] = {}
        self._free_slots: list[int] = []
        self._documents: dict[int, Document] = {}
        self._waiting: dict[int, Document] = {}
        self._shortlister = Shortlister()
        self._background: dict[str, Vector] = {}
        self._space: Space | None = None

    def add(self, id: Id, description: str, examples: Iterable[str] = ()) -> None:
        """Adds or replaces a document; unchanged texts keep their vectors. One without text never matches."""
        known = {text.words: text for text in self._documents[self._slots[id]].texts} if id in self._slots else {}
        self.remove(id)
        wordings = [words for words in dict.fromkeys([description, *examples]) if words.strip()]
        if not wordings:
            return
        document = Document(
            [known.get(words) or Text(words, grams_of(words)) for words in wordings],
            np.array([_DESCRIPTION_WEIGHT if words == description else 1.0 for words in wordings]),
        )
        slot = self._slots[id] = self._free_slots.pop() if self._free_slots else len(self._slots)
        self._documents[slot] = self._waiting[slot] = document
        self._shortlister.add(slot, document)
        self._place_if_embedded(slot)

    def remove(self, id: Id) -> None:
        """Removes a document, if it is there."""
        if (slot := self._slots.pop(id, None)) is not None:
            self._shortlister.remove(slot, self._documents.pop(slot))
            self._waiting.pop(slot, None)
            self._free_slots.append(slot)

    def wanted(self, limit: int = 64) -> list[str]:
        """The next texts to embed; empty once all have vectors. Calibration sentences come first."""
        if self._space is None and self._waiting:
            return [words for words in BACKGROUND if words not in self._background][:limit]
        missing = (text.words for each in self._waiting.values() for text in each.texts if text.vector is None)
        return list(dict.fromkeys(islice(missing, limit)))

    def learn(self, vectors: Mapping[str, ArrayLike]) -> None:
        """Takes vectors for texts that `wanted` named. Texts no longer wanted are ignored.

        Raises ValueError, and takes none, if one is zero, not finite or of another length than the rest.
        """
        given = {words: np.array(vector, np.float32) for words, vector in vectors.items()}
        shapes = {vector.shape for vector in (*given.values(), *self._background.values())}
        if len(shapes) > 1 or not all(map(_usable, given.values())):
            raise ValueError("vectors must be finite, not zero, and all of one length")
        if self._space is None:
            self._background |= {words: given[words] for words in BACKGROUND if words in given}
            if len(self._background) < len(BACKGROUND):
                return
            self._space = Space([self._background[words] for words in BACKGROUND])
        for slot, document in list(self._waiting.items()):
            if fresh := [text for text in document.texts if text.words in given]:
                for text in fresh:
                    text.vector = self._space.place(given[text.words])
                self._place_if_embedded(slot)

    def forget_vectors(self) -> None:
        """Starts the vectors over. Call it when the model changes: two models' vectors do not compare."""
        self._space, self._background, self._waiting = None, {}, dict(self._documents)
        self._shortlister.forget_vectors()
        for document in self._documents.values():
            for text in document.texts:
                text.vector = None

    def decide(
        self,
        request: str,
        vector: ArrayLike | None = None,
        *,
        among: Iterable[Id] | None = None,
        threshold: float = THRESHOLD,
    ) -> Decision[Id]:
        """Decides as if only the documents `among` existed. A `vector` that cannot be used is ignored."""
        ids = list(self._slots if among is None else dict.fromkeys(among))
        similarities = dict.fromkeys(ids, 0.0)
        ids = [id for id in ids if id in self._slots]
        if not ids or not request.strip():
            return judge(similarities, threshold, rivals=1, texts=1)

        text = Text(request, grams_of(request), self._place(vector))
        closeness = self._shortlister.rate(text, np.array([self._slots[id] for id in ids]))
        closest = [ids[at] for at in np.argsort(-closeness, kind="stable")[:_SHORTLIST]]
        documents = [self._documents[self._slots[id]] for id in closest]
        scores = compare(text, documents)
        # Scores crowd near zero and can pass one; this spreads them over 0..1 in the same order.
        similarities.update(zip(closest, np.tanh(np.sqrt(scores)).tolist(), strict=True))
        leader = documents[scores.argmax()]
        return judge(similarities, threshold, rivals=len(ids), texts=len(leader.texts))

    def _place(self, vector: ArrayLike | None) -> Vector | None:
        if vector is None or self._space is None:
            return None
        given = np.asarray(vector, np.float32)
        return self._space.place(given) if _usable(given) and len(given) == self._space.dimensions else None

    def _place_if_embedded(self, slot: int) -> None:
        if self._waiting[slot].embedded:
            self._shortlister.place(slot, self._waiting.pop(slot))


def _usable(vector: Vector) -> bool:
    return vector.ndim == 1 and bool(np.isfinite(vector).all() and vector.any())
