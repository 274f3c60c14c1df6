"""Decides which calls are traced, and makes their spans once they have ended. It needs the otel extra."""

import os
from collections.abc import Sequence
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Decision

from agentreach import tracing
from reach_common.wire.events import FAILURES, SPAN_STEM, Event
from reach_router.request import Request
from reach_router.telemetry.history import PastAttempt

# A span costs as much as several calls do, so by default a busy router starts only so many traces.
_TRACES_PER_SECOND = 10


class _GivenIds(IdGenerator):
    """The ids went out with the attempts, long before the spans are made."""

    trace_id = span_id = ""

    def generate_trace_id(self) -> int:
        return int(self.trace_id, 16)

    def generate_span_id(self) -> int:
        return int(self.span_id, 16)


class Spans:
    def __init__(self) -> None:
        self._sampler = (
            TracerProvider(shutdown_on_exit=False).sampler if os.environ.get("OTEL_TRACES_SAMPLER") else None
        )
        self._ids = _GivenIds()
        provider = tracing.exporting_provider("reach-router", sampler=ALWAYS_ON, id_generator=self._ids)
        self._tracer = provider.get_tracer("agentreach")
        self._second_ends, self._left = 0.0, 0

    def samples(self, request: Request, trace_id: str, now: float) -> bool:
        if self._sampler is not None:
            parent = _context(trace_id, request.parent_id, request.sampled)
            sampling = self._sampler.should_sample(parent, int(trace_id, 16), request.capability)
            return sampling.decision is Decision.RECORD_AND_SAMPLE
        if request.trace_id:
            return request.sampled
        if now >= self._second_ends:
            self._second_ends, self._left = now + 1, _TRACES_PER_SECOND
        self._left -= 1
        return self._left >= 0

    def add(self, event: Event, attempts: Sequence[PastAttempt], epoch: float) -> None:
        trace_id, stem = event.trace_id or event.id, event.id[:SPAN_STEM]
        self._ids.trace_id = trace_id
        facts = {name: getattr(event, name) for name in ("tenant", "source", "capability", "kind", "code", "task_id")}
        self._make(
            f"call {event.capability}".strip(),
            trace.SpanKind.SERVER,
            f"{stem}00",
            _context(trace_id, event.parent_id),
            (event.started_at, event.started_at + event.seconds),
            facts | {"msg_id": event.msg_id or event.id, "attempts": event.attempts, "degraded": event.degraded},
            event.code if event.code in FAILURES else "",
        )
        for number, attempt in enumerate(attempts, 1):
            instance = attempt.instance
            self._make(
                f"attempt {instance.name}",
                trace.SpanKind.CLIENT,
                f"{stem}{min(number, 255):02x}",
                _context(trace_id, f"{stem}00"),
                (attempt.sent_at + epoch, attempt.ended_at + epoch),
                {"agent": instance.name, "version": instance.version, "instance_id": instance.id, "attempt": number},
                attempt.fault,
            )

    def _make(
        self,
        name: str,
        kind: trace.SpanKind,
        span_id: str,
        parent: Context,
        times: tuple[float, float],
        facts: dict[str, Any],
        error: str,
    ) -> None:
        self._ids.span_id = span_id
        attributes = {f"reach.{key}": value for key, value in facts.items() if value}
        span = self._tracer.start_span(name, parent, kind, attributes, start_time=int(times[0] * 1e9))
        if error:
            tracing.mark_failed(span, error)
        span.end(int(times[1] * 1e9))


def _context(trace_id: str, span_id: str, sampled: bool = True) -> Context:
    return tracing.context_below(trace_id, span_id, sampled) if span_id else Context()
