"""Joins calls to a program's OpenTelemetry spans. OpenTelemetry is loaded only where it is in use."""

import atexit
import logging
import os
import sys
import threading
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.trace import Span

    from agentreach.v1.envelope_pb2 import Envelope

log = logging.getLogger("agentreach")


_API = "opentelemetry.trace"
_SHUTDOWN_TIMEOUT_SECONDS = 2.0


def is_sampled(flags: str) -> bool:
    return flags[-1:] in ("1", "3", "5", "7", "9", "b", "d", "f")


def should_export() -> bool:
    """Whether the standard settings name a collector, and there is the means to reach it."""
    setting = os.environ.get
    if not (setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or setting("OTEL_EXPORTER_OTLP_ENDPOINT")):
        return False
    if setting("OTEL_SDK_DISABLED", "").lower() == "true" or "otlp" not in (setting("OTEL_TRACES_EXPORTER") or "otlp"):
        return False
    try:
        import opentelemetry.exporter.otlp.proto.grpc  # noqa: F401
    except ImportError:
        # Clusters set these variables for every pod, so this must not stop the program.
        log.warning("no spans are exported without the otel extra. In a clone of the project: pip install '.[otel]'")
        return False
    return True


def exporting_provider(service: str, **options: Any) -> "TracerProvider":
    """`service` is its name unless the standard settings give one."""
    from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http
    from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL", "")
    exporter = over_http.OTLPSpanExporter() if protocol.startswith("http") else over_grpc.OTLPSpanExporter()
    resource = Resource.create({SERVICE_NAME: service}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, shutdown_on_exit=False, **options)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    _shut_down_at_exit(provider)
    return provider


def _shut_down_at_exit(provider: "TracerProvider") -> None:
    """Left to itself, it would keep the process for up to 30 s if the collector is away."""
    exiting = threading.Event()

    def shut_down() -> None:
        exiting.wait()
        provider.shutdown()

    # Started now, since some Pythons start no thread at exit. What is registered last runs first.
    (thread := threading.Thread(target=shut_down, daemon=True)).start()
    atexit.register(thread.join, _SHUTDOWN_TIMEOUT_SECONDS)
    atexit.register(exiting.set)


def start_exporting(service: str) -> None:
    """Leaves alone a provider that the program has set up."""
    if should_export():
        from opentelemetry import trace

        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            trace.set_tracer_provider(exporting_provider(service))


def is_in_use() -> bool:
    return _API in sys.modules


def context_below(trace_id: str, span_id: str, sampled: bool = True, tracestate: str = "") -> "Context":
    from opentelemetry import context, trace

    state = trace.TraceState.from_header([tracestate])
    parent = trace.SpanContext(int(trace_id, 16), int(span_id, 16), True, trace.TraceFlags(sampled), state)
    return trace.set_span_in_context(trace.NonRecordingSpan(parent), context.Context())


def handler_span(envelope: "Envelope") -> "AbstractContextManager[Span]":
    from opentelemetry import trace

    header, meta = envelope.header, envelope.meta
    _, trace_id, span_id, _ = meta.traceparent.split("-")
    return trace.get_tracer("agentreach").start_as_current_span(
        f"handle {header.target_capability}",
        context_below(trace_id, span_id, tracestate=meta.tracestate),
        trace.SpanKind.SERVER,
        {"reach.source": header.source_agent, "reach.capability": header.target_capability},
    )


def mark_failed(span: "Span", cause: str) -> None:
    from opentelemetry.trace import StatusCode

    span.set_status(StatusCode.ERROR, cause)


def current_traceparent() -> str:
    """Of the program's current span, if it has one. Only for where OpenTelemetry `is_in_use`."""
    # Another thread may be in the middle of importing it.
    current_span = getattr(sys.modules[_API], "get_current_span", None)
    if current_span is None or not (span := current_span().get_span_context()).is_valid:
        return ""
    return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"


def current_tracestate() -> str:
    """Only for where there is a `current_traceparent`."""
    return str(sys.modules[_API].get_current_span().get_span_context().trace_state.to_header())
