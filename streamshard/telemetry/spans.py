"""The engine's spans on OpenTelemetry, after its conventions for messaging."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from contextvars import Token, copy_context

from opentelemetry import trace
from opentelemetry.context import Context, attach
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from streamshard.wire.messages import Failure
from streamshard.wire.options import trace_headers
from streamshard.wire.records import Headers

_W3C = TraceContextTextMapPropagator()
(_SPAN_KEY,) = trace.set_span_in_context(trace.INVALID_SPAN, Context())
_CURRENT = copy_context().run(attach, Context()).var
"""OpenTelemetry's own variable. Its functions around that would cost more than a small operation does."""
_new = object.__new__
_EVEN_DIGITS = frozenset(b"02468ace")
_PROCESSING = {
    "messaging.system": "kafka",
    "messaging.operation.type": "process",
    "messaging.operation.name": "process",
}


def has_provider() -> bool:
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def _context_of(parent: Headers) -> Context:
    return _W3C.extract({header: (value or b"").decode() for header, value in parent}, Context())


class _UnsampledParent(trace.NonRecordingSpan):
    """Parses its headers only if the app makes a span of its own."""

    __slots__ = ("parent",)

    parent: Headers

    def get_span_context(self) -> trace.SpanContext:
        return trace.get_current_span(_context_of(self.parent)).get_span_context()

    def __repr__(self) -> str:
        return f"NonRecordingSpan({self.get_span_context()!r})"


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
        self._provider = provider
        self._follows_parent = False
        self._has_asked = False

    def enter_dropped(self, parent: Headers) -> Token[Context] | None:
        if (parent[0][1] or b"1")[-1] not in _EVEN_DIGITS or not (
            self._follows_parent or self._ask_sampler()
        ):
            return None
        span = _new(_UnsampledParent)
        span.parent = parent
        current = _CURRENT.get()
        return _CURRENT.set(Context({**current, _SPAN_KEY: span} if current else {_SPAN_KEY: span}))

    def _ask_sampler(self) -> bool:
        if not self._has_asked and (self._provider is not None or has_provider()):
            sampler = getattr(self._provider or trace.get_tracer_provider(), "sampler", None)
            said = "" if sampler is None else sampler.get_description()
            self._follows_parent = (
                said.startswith("ParentBased{") and "remoteParentNotSampled:AlwaysOffSampler" in said
            )
            self._has_asked = True
        return self._follows_parent

    def start(self, name: str, parent: Headers, attributes: Mapping[str, str | int]) -> OpenTelemetrySpan:
        context = _context_of(parent)
        if "messaging.destination.name" not in attributes:
            # A workflow's start, step or end is not the processing of one message.
            return OpenTelemetrySpan(self._tracer.start_span(name, context, attributes=attributes), parent)
        described = _PROCESSING | dict(attributes)
        # A timer's message has no place in a topic.
        if described.get("messaging.kafka.offset") == -1:
            del described["messaging.kafka.offset"]
        span = self._tracer.start_span(f"process {name}", context, trace.SpanKind.CONSUMER, described)
        return OpenTelemetrySpan(span, parent)
