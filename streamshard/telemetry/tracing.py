"""Whether this process traces, and where to. A process that does not never imports OpenTelemetry."""

import logging
import os
import sys

from streamshard.engine.environment import Tracer

log = logging.getLogger("streamshard.telemetry")


def find_tracer(service_name: str = "streamshard") -> Tracer | None:
    """Uses the provider that the app sets up, or else the one that the `OTEL_*` variables describe.

    Telemetry never stops a region: what cannot be set up draws a warning.
    """
    if _variable("OTEL_SDK_DISABLED") == "true":
        return None
    exporters = _exporters()
    if not exporters and "opentelemetry.trace" not in sys.modules:
        return None
    try:
        from streamshard.telemetry import spans

        if exporters and not spans.has_provider():
            from streamshard.telemetry.export import install_provider

            install_provider(exporters, service_name)
    except ImportError as error:
        log.warning(
            "OTEL_* variables ask for traces, but %s is missing. Install streamshard[otel].", error.name
        )
        return None
    except Exception as error:
        log.warning("There will be no traces: the OTEL_* variables cannot be used. %s", error)
        return None
    return spans.OpenTelemetryTracer()


def _exporters() -> list[str]:
    """The names under which exporters register. With no variable set, nothing is sent anywhere."""
    has_endpoint = _variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
    names = _variable("OTEL_TRACES_EXPORTER") or ("otlp" if has_endpoint else "")
    protocol = _variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    otlp = "otlp_proto_grpc" if protocol == "grpc" else "otlp_proto_http"
    chosen = dict.fromkeys(name.strip() for name in names.split(","))
    return [otlp if name == "otlp" else name for name in chosen if name not in ("", "none")]


def _variable(*names: str) -> str:
    """The first that is set. OpenTelemetry takes an empty variable as unset."""
    return next((value for name in names if (value := os.environ.get(name, "").strip().lower())), "")
