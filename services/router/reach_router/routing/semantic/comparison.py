"""Scores the shortlist by rebuilding the request from its texts (kernel ridge regression).

Unlike a plain cosine, this gives little credit for what rivals have in common, and lets several examples
each explain a part of the request. It is fitted for each request, so there is nothing to retrain.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from reach_router.routing.semantic.document import Document, Text
from reach_router.routing.semantic.ngrams import weigh

_WORDING = 0.3  # the share of n-grams where both texts have vectors
_SHARPNESS = 1.6  # a power on the cosine, so that one close text outweighs many loosely related ones
_RIDGE = 0.1
_MAX_TEXTS = 12  # of one document; the cost grows with the cube of their total


def compare(request: Text, documents: Sequence[Document]) -> NDArray[np.float64]:
    """How much of the request each document accounts for, from 0 to about 1."""
    if request.vector is not None and not all(document.embedded for document in documents):
        # A document must not lose its own requests to a neighbour whose vectors merely came first.
        by_wording = _fit(replace(request, vector=None), documents)
        if by_wording.any() and not documents[int(by_wording.argmax())].embedded:
            return by_wording
    return _fit(request, documents)


def _fit(request: Text, documents: Sequence[Document]) -> NDArray[np.float64]:
    chosen = [
        (owner, document.texts[at], document.weights[at])
        for owner, document in enumerate(documents)
        for at in _nearest(request, document)
    ]
    owners, texts, weights = zip(*chosen, strict=True)
    kernel = _kernel([request, *texts])
    parts = np.linalg.solve(kernel[1:, 1:] + _RIDGE * np.eye(len(texts)), kernel[0, 1:])
    return np.bincount(owners, parts * weights).astype(np.float64).clip(min=0)


def _nearest(request: Text, document: Document) -> Sequence[int]:
    every = range(len(document.texts))
    if len(every) <= _MAX_TEXTS:
        return every
    wanted = set(request.grams.tolist())

    def closeness(at: int) -> float:
        text = document.texts[at]
        shared = len(wanted.intersection(text.grams.tolist())) / (1 + len(text.grams))
        return shared if request.vector is None or text.vector is None else shared + float(request.vector @ text.vector)

    return sorted(every, key=closeness)[-_MAX_TEXTS:]


def _kernel(texts: Sequence[Text]) -> NDArray[np.float64]:
    """The likeness of every pair of texts, of which the first is the request."""
    kernel = _wording(texts)
    if texts[0].vector is not None:
        embedded = [at for at, text in enumerate(texts) if text.vector is not None]
        vectors = np.stack([text.vector for text in texts if text.vector is not None])
        # Scaling rows and columns alike keeps a text without a vector comparable with the rest.
        scale = np.ones(len(texts))
        scale[embedded] = _WORDING**0.5
        kernel *= np.outer(scale, scale)
        kernel[np.ix_(embedded, embedded)] += (1 - _WORDING) * (vectors @ vectors.T).clip(min=0) ** _SHARPNESS
    return kernel


def _wording(texts: Sequence[Text]) -> NDArray[np.float64]:
    """TF-IDF cosines, with rarity judged among these texts alone."""
    grams, column, holders = np.unique(
        np.concatenate([text.grams for text in texts]), return_inverse=True, return_counts=True
    )
    row = np.repeat(np.arange(len(texts)), [len(text.grams) for text in texts])
    values = weigh(grams, holders, len(texts))[column]
    values /= np.sqrt(np.bincount(row, values**2))[row]
    # Most n-grams occur in one text only, and those add nothing off the diagonal.
    shared = holders > 1
    kept = shared[column]
    matrix = np.zeros((len(texts), shared.sum()))
    matrix[row[kept], (shared.cumsum() - 1)[column[kept]]] = values[kept]
    cosines = matrix @ matrix.T
    np.fill_diagonal(cosines, 1)
    return cosines
