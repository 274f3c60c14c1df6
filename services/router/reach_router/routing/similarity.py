"""Similarity for the matcher. The arithmetic runs in a child process, so that it never holds up a call."""

import asyncio
import contextlib
import json
import logging
import os
import socket
import subprocess
import sys
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from agentreach.errors import ReachError
from reach_common.identity.principals import Principal
from reach_router.routing.embeddings import Embeddings
from reach_router.routing.route import Route

log = logging.getLogger(__name__)

_MAX_WAITING = 2048
_TURNS = 16
_MAX_EXAMPLES = 32
# A text's topic shows early, and every model has a limit.
_MAX_CHARACTERS = 2000
_REQUEST_SECONDS = 2.0
_FILL_SECONDS = 60.0
_FILL_BATCH = 32
_FILL_PAUSE_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class Ranking:
    outcome: str
    """winner, ambiguous or unmatched."""
    contenders: list[Route]
    confidence: float
    threshold: float
    similarities: dict[Route, float]
    """Of the closest, best first."""


class _Worker:
    """Sends requests as lines of JSON, and gets the answers back in the same order."""

    def __init__(self) -> None:
        own, its = socket.socketpair()
        # The event loop would start it by a real fork, in which gRPC's handlers can crash the child.
        self._process = subprocess.Popen(
            [sys.executable, "-m", "reach_router.routing.semantic"],
            stdin=its.fileno(),
            stdout=its.fileno(),
            # The matrices are small, and idle threads of the BLAS library spin.
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,
        )
        its.close()
        self._socket = own
        self._answers: deque[asyncio.Future[Any]] = deque()

    async def connect(self) -> "_Worker":
        lines, self._writer = await asyncio.open_connection(sock=self._socket, limit=2**24)
        self.reader = asyncio.create_task(self._read(lines))
        return self

    def ask(self, operation: str, **arguments: object) -> asyncio.Future[Any]:
        if self._writer.is_closing():
            raise _worker_died()
        self._writer.write(json.dumps([operation, arguments]).encode() + b"\n")
        self._answers.append(asyncio.get_running_loop().create_future())
        return self._answers[-1]

    async def stop(self) -> None:
        self._process.kill()
        await self.reader

    async def _read(self, lines: asyncio.StreamReader) -> None:
        with contextlib.suppress(ConnectionError):
            while (line := await lines.readline()).endswith(b"\n"):
                if not (answer := self._answers.popleft()).done():
                    answer.set_result(json.loads(line))
        self._writer.close()
        self._process.kill()
        self._process.wait()
        for answer in self._answers:
            if not answer.done():
                answer.set_exception(_worker_died())


class Similarity:
    def __init__(self, embeddings: Embeddings | None) -> None:
        self._embeddings = embeddings
        self._worker: _Worker | None = None
        self._starting = asyncio.Lock()
        # The routes whose texts the worker has, and those whose texts may have changed since.
        self._indexed: dict[Route, tuple[str, ...]] = {}
        self._changed: set[Route] = set()
        self._waiting: Counter[tuple[str, str]] = Counter()
        self._turns = asyncio.Semaphore(_TURNS)
        self._own_turns: dict[tuple[str, str], asyncio.Semaphore] = {}
        self._filling = False

    def note_change(self, route: Route) -> None:
        if route.endpoints or route in self._indexed:
            self._changed.add(route)
        else:
            self._changed.discard(route)

    async def rank(self, caller: Principal, text: str, routes: list[Route], threshold: float | None) -> Ranking:
        name = (caller.tenant, caller.name)
        if self._waiting.total() >= _MAX_WAITING or self._waiting[name] >= _MAX_WAITING * 3 // 4:
            raise ReachError("OVERLOADED", "too many calls wait to be matched by meaning", retry_after=1)
        self._waiting[name] += 1
        own_turns = self._own_turns.setdefault(name, asyncio.Semaphore(_TURNS // 2))
        by_name = {route.capability: route for route in routes}
        try:
            # A caller's calls first wait for each other, so that a flood from one delays the others little.
            async with own_turns, self._turns:
                found = await self._decide(caller.tenant, text[:_MAX_CHARACTERS], [*by_name], threshold)
        finally:
            self._waiting[name] -= 1
            if not self._waiting[name]:
                del self._waiting[name], self._own_turns[name]
        similarities = {by_name[name]: similarity for name, similarity in found["similarities"].items()}
        contenders = [by_name[name] for name in found["contenders"]]
        return Ranking(found["outcome"], contenders, found["confidence"], found["threshold"], similarities)

    async def _decide(self, tenant: str, text: str, among: list[str], threshold: float | None) -> Any:
        model, vectors = (self._embeddings and await self._embeddings.embed([text], _REQUEST_SECONDS)) or ("", [None])
        # Shielded, since a caller that leaves must not take a half-done sync with it.
        worker = await asyncio.shield(self._synced_worker())
        answer = worker.ask(
            "decide", tenant=tenant, text=text, model=model, vector=vectors[0], among=among, threshold=threshold
        )
        try:
            return await asyncio.shield(answer)
        finally:
            # The worker cannot be interrupted, so the turn lasts until it has answered.
            await asyncio.wait([answer])

    async def run(self) -> None:
        """Fills in vectors in the background."""
        try:
            while True:
                try:
                    busy = await self._fill()
                except ReachError as error:
                    log.error(error.message)
                    busy = False
                await asyncio.sleep(0 if busy else _FILL_PAUSE_SECONDS)
        finally:
            if self._worker is not None:
                await self._worker.stop()
            if self._embeddings is not None:
                await self._embeddings.close()

    def metrics(self) -> Iterable[Metric]:
        if self._embeddings is not None:
            filling = self._filling or any(_texts(route) != self._indexed.get(route, ()) for route in self._changed)
            yield GaugeMetricFamily("reach_embeddings_filling", "1 while some texts have no vector yet", filling)
            yield GaugeMetricFamily("reach_embeddings_failing", "1 while the endpoint fails", self._embeddings.failing)

    async def _fill(self) -> bool:
        if self._embeddings is None or not (self._indexed or any(map(_texts, self._changed))):
            return False
        worker = await self._synced_worker()
        texts = await worker.ask("wanted", limit=_FILL_BATCH)
        self._filling = bool(texts)
        if not texts or (embedded := await self._embeddings.embed(texts, _FILL_SECONDS)) is None:
            return False
        if problem := await worker.ask("learn", model=embedded[0], vectors=dict(zip(texts, embedded[1], strict=True))):
            self._embeddings.rest(problem)
        return not problem

    async def _synced_worker(self) -> _Worker:
        async with self._starting:
            if self._worker is None or self._worker.reader.done():
                self._worker = await _Worker().connect()
                self._changed.update(self._indexed)
                self._indexed.clear()
            documents = []
            while self._changed:
                route = self._changed.pop()
                if (texts := _texts(route)) != self._indexed.pop(route, ()):
                    documents.append((route.tenant, route.capability, texts))
                if texts:
                    self._indexed[route] = texts
            if documents:
                self._filling = True
                await self._worker.ask("index", documents=documents)
            return self._worker


def _texts(route: Route) -> tuple[str, ...]:
    """The description, then the examples. Where agents word it differently, the other wordings count as examples."""
    if not route.endpoints:
        return ()
    descriptions = sorted({endpoint.description for endpoint in route.endpoints.values()} - {""})
    examples = sorted({tuple(endpoint.examples) for endpoint in route.endpoints.values()})
    description, *others = [route.policy.description] if route.policy.description else descriptions or [""]
    rest = dict.fromkeys([*route.policy.examples, *others, *(text for each in examples for text in each)])
    texts = tuple(text[:_MAX_CHARACTERS] for text in [description, *rest][: _MAX_EXAMPLES + 1])
    return texts if any(texts) else ()


def _worker_died() -> ReachError:
    return ReachError("UNAVAILABLE", "the router's similarity worker has stopped; it starts again with the next call")
