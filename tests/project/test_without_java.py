"""What a test that needs a broker does on a machine with no Java. The Docker engine here is a stand-in."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from streamshard.devbroker import KAFKA_VERSION

ROOT = Path(__file__).parents[2]


class Engine(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        last = self.path.partition("?")[0].rpartition("/")[2]
        self.server.requests[self.command, last] = json.loads(body or "null")
        facts = {"ApiVersion": "1.44", "Id": "kafka", "Config": {"Tty": True}}
        reply = {"_ping": "OK", "logs": "Kafka Server started"}.get(last, json.dumps(facts))
        self.send_response(200 if self.server.is_up else 503)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply.encode())

    do_GET = do_POST = do_DELETE = answer


@pytest.fixture
def engine():
    with HTTPServer(("127.0.0.1", 0), Engine) as server:
        server.requests, server.is_up = {}, True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def run_test(engine, tmp_path):
    (tmp_path / "test_one.py").write_text("def test_one(broker):\n    print('at', broker.address)\n")
    env = {
        **dict.fromkeys(["PATH", "HOME"], str(tmp_path)),
        "PYTHONPATH": str(ROOT),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "DOCKER_HOST": f"tcp://127.0.0.1:{engine.server_port}",
        "TESTCONTAINERS_RYUK_DISABLED": "true",
    }

    def run(**more):
        command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "-s", "-ra", "test_one.py"]
        return subprocess.run(
            command, cwd=tmp_path, env=env | more, capture_output=True, text=True, timeout=120
        )

    return run


def test_broker_is_a_container_on_loopback_which_is_removed(engine, run_test):
    done = run_test()
    assert done.returncode == 0, done.stdout
    container = engine.requests["POST", "create"]
    (binding,) = container["HostConfig"]["PortBindings"]["9092/tcp"]
    address = f"127.0.0.1:{binding['HostPort']}"
    assert (container["Image"], binding["HostIp"]) == (f"apache/kafka:{KAFKA_VERSION}", "127.0.0.1")
    assert any(
        each.startswith(f"KAFKA_ADVERTISED_LISTENERS=CLIENT://{address},") for each in container["Env"]
    )
    assert f"at {address}" in done.stdout
    assert ("DELETE", "kafka") in engine.requests


@pytest.mark.parametrize(("ci", "code", "verdict"), [("", 0, "1 skipped"), ("true", 1, "1 error")])
def test_with_no_engine_either_it_is_skipped_with_the_reason_but_not_in_ci(
    engine, run_test, ci, code, verdict
):
    engine.is_up = False
    done = run_test(CI=ci)
    assert done.returncode == code, done.stdout
    for words in (verdict, "needs Java 17", "No Docker engine answers"):
        assert words in done.stdout
