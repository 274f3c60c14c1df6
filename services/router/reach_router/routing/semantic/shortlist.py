"""Finds, cheaply and among thousands, the few documents that deserve a close comparison."""

import numpy as np
from numpy.typing import NDArray

from reach_router.routing.semantic.document import Document, Text
from reach_router.routing.semantic.ngrams import weigh
from reach_router.routing.semantic.space import unit

_POSTING = np.dtype([("slot", np.int32), ("weight", np.float32)])


class Shortlister:
    """An inverted index of n-grams and a matrix of centroids, both addressed by a document's slot."""

    def __init__(self) -> None:
        # Packed, so that a query joins its postings without a Python step for each.
        self._postings: dict[int, bytes] = {}
        self._centroids = np.zeros((0, 0), np.float32)

    def add(self, slot: int, document: Document) -> None:
        grams, counts = _count(document)
        postings = np.empty(len(grams), _POSTING)
        postings["slot"], postings["weight"] = slot, counts / np.linalg.norm(counts)
        for gram, posting in zip(grams, postings.view("V8").tolist(), strict=True):
            self._postings[gram] = self._postings.get(gram, b"") + posting

    def remove(self, slot: int, document: Document) -> None:
        for gram in _count(document)[0]:
            postings = np.frombuffer(self._postings.pop(gram), _POSTING)
            if len(postings) > 1:
                self._postings[gram] = postings[postings["slot"] != slot].tobytes()
        self._centroids[slot : slot + 1] = 0

    def place(self, slot: int, document: Document) -> None:
        """Takes in the vectors of a document that now has them all."""
        vectors = np.stack([text.vector for text in document.texts if text.vector is not None])
        rows, columns = self._centroids.shape
        if slot >= rows:
            growth = (0, 2 * slot + 1 - rows), (0, vectors.shape[1] - columns)
            self._centroids = np.pad(self._centroids, growth)
        self._centroids[slot] = unit(document.weights.astype(np.float32) @ vectors)

    def forget_vectors(self) -> None:
        self._centroids = np.zeros((0, 0), np.float32)

    def rate(self, request: Text, slots: NDArray[np.intp]) -> NDArray[np.float64]:
        """A rough closeness for each of `slots`, which no document outside them affects."""
        packed = [self._postings.get(gram, b"") for gram in request.grams.tolist()]
        postings = np.frombuffer(b"".join(packed), _POSTING)
        gram = np.repeat(np.arange(len(packed)), [len(each) // _POSTING.itemsize for each in packed])
        competing = np.isin(postings["slot"], slots, kind="table")
        postings, gram = postings[competing], gram[competing]

        weights = weigh(request.grams, np.bincount(gram, minlength=len(packed)), len(slots)) ** 2
        shares = postings["weight"] * weights[gram] / np.linalg.norm(weights)
        closeness = np.bincount(postings["slot"], shares, slots.max() + 1)[slots].astype(np.float64)
        if request.vector is not None and len(self._centroids):
            cosines = np.pad(self._centroids @ request.vector, (0, slots.max() + 1))[slots]
            # A document still waiting for its vectors counts its wording twice, or it would never be seen.
            closeness += np.where(cosines == 0, 2 * closeness, cosines)
        return closeness


def _count(document: Document) -> tuple[list[int], NDArray[np.float64]]:
    grams, at = np.unique(np.concatenate([text.grams for text in document.texts]), return_inverse=True)
    weights = np.repeat(document.weights, [len(text.grams) for text in document.texts])
    return grams.tolist(), np.bincount(at, weights).astype(np.float64)
