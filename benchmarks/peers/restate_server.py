"""Starts Restate's server and the bank's service, both on loopback."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from benchmarks.harness.http import HttpClient
from benchmarks.harness.lab import Lab
from benchmarks.harness.process import Process, free_ports, is_listening
from benchmarks.harness.workload import RunFailed
from benchmarks.peers import install

CAVEAT = "Restate syncs its log to disk before it replies. A single Kafka node does not."

_CONFIG = """\
base-dir = {directory}
listen-mode = "tcp"
bind-ip = "127.0.0.1"
bind-port = {node}
advertised-host = "127.0.0.1"
disable-telemetry = true
log-filter = "warn"
default-num-partitions = 4
default-journal-retention = "0s"

[admin]
bind-address = "127.0.0.1:{admin}"
disable-web-ui = true

[ingress]
bind-address = "127.0.0.1:{ingress}"
"""


@dataclass(frozen=True)
class Restate:
    port: int
    server: Process
    service: Process

    def peak_memory_mb(self) -> float:
        return self.server.peak_memory_mb() + self.service.peak_memory_mb()


@contextmanager
def restate(lab: Lab) -> Iterator[Restate]:
    binary, python = install.restate_server(), install.python()
    node, admin, ingress, port = free_ports(4)
    config = lab.path("restate").with_suffix(".toml")
    directory = json.dumps(str(lab.path("restate")))
    config.write_text(_CONFIG.format(directory=directory, node=node, admin=admin, ingress=ingress))
    granian = [str(python), "-m", "granian", "--interface", "asgi", "--http", "2", "--loop", "uvloop"]
    granian += ["--no-ws", "--host", "127.0.0.1", "--port", str(port), "--working-dir", str(install.SOURCES)]
    with (
        lab.start("granian", [*granian, "restate_bank:app"], grace_s=0) as service,
        lab.start("restate", [binary, "--no-logo", "-c", config], {"DO_NOT_TRACK": "1"}, grace_s=0) as server,
    ):
        service.wait_until(lambda: is_listening(port), "its port")
        deployment = {"uri": f"http://127.0.0.1:{port}"}
        server.wait_until(lambda: _accepts(admin, "/deployments", deployment), "the service to register")
        server.wait_until(lambda: _accepts(ingress, "/Account/probe/read", {}), "its first reply")
        server.require_loopback()
        service.require_loopback()
        yield Restate(ingress, server, service)


def _accepts(port: int, path: str, body: object) -> bool:
    async def post() -> None:
        with closing(HttpClient(port)) as client:
            await asyncio.wait_for(client.post(path, json.dumps(body).encode()), 10)

    try:
        asyncio.run(post())
    except (OSError, RunFailed):
        return False
    return True
