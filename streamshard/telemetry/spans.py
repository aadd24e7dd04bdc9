"""The engine's spans on OpenTelemetry, after its conventions for messaging."""

from collections.abc import Mapping
from contextlib import AbstractContextManager

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from streamshard.wire.messages import Failure
from streamshard.wire.options import trace_headers
from streamshard.wire.records import Headers

_W3C = TraceContextTextMapPropagator()
_PROCESSING = {
    "messaging.system": "kafka",
    "messaging.operation.type": "process",
    "messaging.operation.name": "process",
}


def has_provider() -> bool:
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


class OpenTelemetrySpan:
    def __init__(self, span: trace.Span, parent: Headers) -> None:
        self._span = span
        self.headers = trace_headers(span.get_span_context()) or parent

    def activate(self) -> AbstractContextManager[object]:
        return trace.use_span(self._span, record_exception=False, set_status_on_exception=False)

    def end(self, failure: Failure | None) -> None:
        if failure is not None:
            self._span.set_attribute("error.type", failure.type_name)
            self._span.set_status(trace.StatusCode.ERROR, failure.message)
            exception = {
                "exception.type": failure.type_name,
                "exception.message": failure.message,
                "exception.stacktrace": failure.traceback,
            }
            self._span.add_event("exception", exception)
        self._span.end()


class OpenTelemetryTracer:
    """Without a `provider` it follows the global one, even if the app sets that later."""

    def __init__(self, provider: trace.TracerProvider | None = None) -> None:
        self._tracer = trace.get_tracer("streamshard", tracer_provider=provider)

    def start(self, name: str, parent: Headers, attributes: Mapping[str, str | int]) -> OpenTelemetrySpan:
        carrier = {header: (value or b"").decode() for header, value in parent}
        context = _W3C.extract(carrier, Context())
        if "messaging.destination.name" not in attributes:
            # A workflow's start, step or end is not the processing of one message.
            return OpenTelemetrySpan(self._tracer.start_span(name, context, attributes=attributes), parent)
        described = _PROCESSING | dict(attributes)
        # A timer's message has no place in a topic.
        if described.get("messaging.kafka.offset") == -1:
            del described["messaging.kafka.offset"]
        span = self._tracer.start_span(f"process {name}", context, trace.SpanKind.CONSUMER, described)
        return OpenTelemetrySpan(span, parent)
