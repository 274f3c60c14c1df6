"""Remembers runs by key, so that a repeat joins the run or gets its answer and never starts another."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Generic, TypeVar

from agentreach.errors import ReachError
from agentreach.transport.framing.serving import ServingLink
from agentreach.v1.frame_pb2 import RAN_NO, Ran

Run = TypeVar("Run")

MAX_ANSWERS = 10_000
MAX_BYTES = 32 * 1024 * 1024
_MAX_KEPT_PAYLOAD = 1024 * 1024


@dataclass(slots=True)
class Answer:
    payload: bytes
    content_type: str
    error: ReachError | None
    ran: Ran.ValueType
    streamed: bool
    # None where the answer was too large to keep.
    chunks: list[tuple[bytes, str]] | None
    passed_on: bool = False
    size: int = 0

    def send(self, link: ServingLink, call_id: int, replayed: bool) -> None:
        end = link.end(call_id, self.payload)
        end.content_type = self.content_type
        end.ran = self.ran
        if self.error is not None:
            end.error.CopyFrom(self.error.to_proto())
            end.passed_on = self.passed_on
        elif self.streamed:
            end.streamed = True
        if replayed:
            end.replayed = True


class RunTable(Generic[Run]):
    """Running entries always stay. Of the answers, the oldest make room for new ones."""

    def __init__(self) -> None:
        self.running: set[Run] = set()
        self._by_key: dict[str, Run] = {}
        self._answers: OrderedDict[str, Answer] = OrderedDict()
        self._bytes = 0

    def find(self, key: str) -> Run | Answer | None:
        return self._by_key.get(key) or self._answers.get(key)

    def begin(self, run: Run, key: str) -> None:
        self.running.add(run)
        if key:
            self._by_key[key] = run

    def finish(self, run: Run, key: str, answer: Answer, streamed_bytes: int) -> None:
        self.running.remove(run)
        if not key:
            return
        del self._by_key[key]
        if answer.ran == RAN_NO:
            return
        if answer.chunks is None or len(answer.payload) > _MAX_KEPT_PAYLOAD:
            answer.payload, answer.chunks = b"", None
        else:
            answer.size = len(answer.payload) + streamed_bytes
        if answer.error is not None:
            answer.size += len(answer.error.message)
        answers = self._answers
        answers[key] = answer
        self._bytes += answer.size
        while len(answers) > MAX_ANSWERS or self._bytes > MAX_BYTES:
            self._bytes -= answers.popitem(last=False)[1].size
