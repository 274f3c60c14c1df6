"""The router's similarity worker: one request per line of JSON in, one answer per line out."""

import base64
import itertools
import json
import sys
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reach_router.routing.semantic import THRESHOLD, Index

_MAX_REPORTED = 12


class Worker:
    def __init__(self) -> None:
        self._tenants: defaultdict[str, Index[str]] = defaultdict(Index)
        self._model: tuple[str, int] | None = None

    def index(self, documents: list[tuple[str, str, list[str]]]) -> None:
        for tenant, capability, texts in documents:
            if texts:
                self._tenants[tenant].add(capability, texts[0], texts[1:])
            else:
                self._tenants[tenant].remove(capability)

    def wanted(self, limit: int) -> list[str]:
        return next(filter(None, (index.wanted(limit) for index in self._tenants.values())), [])

    def learn(self, model: str, vectors: dict[str, Any]) -> str | None:
        """What is wrong with the vectors, if anything."""
        try:
            decoded = {text: self._vector(model, vector) for text, vector in vectors.items()}
            for index in self._tenants.values():
                index.learn(decoded)
        except (ValueError, TypeError) as error:
            return str(error)
        return None

    def decide(
        self, tenant: str, text: str, model: str, vector: Any, among: list[str], threshold: float | None
    ) -> dict[str, Any]:
        try:
            decoded = None if vector is None else self._vector(model, vector)
        except (ValueError, TypeError):
            decoded = None
        threshold = THRESHOLD if threshold is None else threshold
        decision = self._tenants[tenant].decide(text, decoded, among=among, threshold=threshold)
        closest = itertools.islice(decision.similarities.items(), _MAX_REPORTED)
        return {
            "outcome": decision.outcome,
            "contenders": decision.contenders,
            "confidence": decision.confidence,
            "threshold": threshold,
            "similarities": {name: similarity for name, similarity in closest if similarity},
        }

    def _vector(self, model: str, vector: Any) -> NDArray[np.float32]:
        decoded = np.frombuffer(base64.b64decode(vector), "<f4") if isinstance(vector, str) else np.float32(vector)
        if self._model != (model, len(decoded := np.atleast_1d(decoded))):
            self._model = model, len(decoded)
            for index in self._tenants.values():
                index.forget_vectors()
        return decoded


def main() -> None:
    worker = Worker()
    for line in sys.stdin:
        operation, arguments = json.loads(line)
        print(json.dumps(getattr(worker, operation)(**arguments)), flush=True)


if __name__ == "__main__":
    main()
