"""The `OTEL_*` variables. OpenTelemetry's provider is global, so what sets one runs in its own process."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from streamshard.telemetry.tracing import find_tracer

TRACE_ID = "0af7651916cd43dd8448eb211c80319c"
ONE_SPAN = f"""
from streamshard.telemetry.tracing import find_tracer
parent = [("traceparent", b"00-{TRACE_ID}-b7ad6b7169203331-01")]
find_tracer().start("Account.deposit", parent, {{"messaging.destination.name": "bank.Account"}}).end(None)
"""


@pytest.fixture(autouse=True)
def _no_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)


def run(code, **variables):
    environ = os.environ | {"no_proxy": "127.0.0.1"} | variables
    done = subprocess.run([sys.executable, "-c", code], env=environ, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.received.append((self.path, ExportTraceServiceRequest.FromString(body)))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_endpoint_alone_exports_spans_by_the_time_the_process_ends(collector):
    endpoint = f"http://127.0.0.1:{collector.server_port}"
    run(ONE_SPAN, OTEL_EXPORTER_OTLP_ENDPOINT=endpoint, OTEL_SERVICE_NAME="Bank")
    ((path, request),) = collector.received
    (service,) = request.resource_spans
    (span,) = service.scope_spans[0].spans
    assert (path, span.name, span.trace_id.hex()) == ("/v1/traces", "process Account.deposit", TRACE_ID)
    assert {a.key: a.value.string_value for a in service.resource.attributes}["service.name"] == "Bank"


def test_process_that_does_not_trace_never_imports_opentelemetry_and_a_missing_extra_is_named():
    code = """
import os, sys
from streamshard.client.core import options_for
from streamshard.telemetry.tracing import find_tracer
print(find_tracer(), options_for(None), "opentelemetry" in sys.modules)
sys.modules["opentelemetry"] = None
os.environ["OTEL_TRACES_EXPORTER"] = "console"
print(find_tracer())
"""
    done = run(code)
    assert done.stdout.split() == ["None", "None", "False", "None"]
    assert "streamshard[otel]" in done.stderr


def test_disabled_sdk_gives_no_tracer(monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "console")
    monkeypatch.setenv("OTEL_SDK_DISABLED", "TRUE")
    assert find_tracer() is None


def test_unknown_exporter_is_a_warning(monkeypatch, caplog):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "pigeon")
    assert find_tracer() is None
    assert "no exporter named pigeon" in caplog.text
