"""An OpenTelemetry provider for a process whose app sets up none."""

from collections.abc import Sequence
from importlib.metadata import entry_points

from opentelemetry import trace
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

from streamshard.errors import ConfigurationError

_PACKAGES = {
    "otlp_proto_http": "streamshard[otel]",
    "otlp_proto_grpc": "opentelemetry-exporter-otlp-proto-grpc",
}


def install_provider(exporter_names: Sequence[str], service_name: str) -> None:
    """The SDK reads the other variables itself: sampler, endpoint, headers, limits. It flushes at exit."""
    exporters = [_exporter(name) for name in exporter_names]
    resource = Resource.create({SERVICE_NAME: service_name}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource)
    for exporter in exporters:
        provider.add_span_processor(BatchSpanProcessor(exporter))
    trace.set_tracer_provider(provider)


def _exporter(name: str) -> SpanExporter:
    for entry in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: SpanExporter = entry.load()()
        return exporter
    package = _PACKAGES.get(name, "its package, or correct OTEL_TRACES_EXPORTER")
    raise ConfigurationError(f"There is no exporter named {name}. Install {package}.")
