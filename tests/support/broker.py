"""The one real broker of a test run."""

import contextlib
import json
import socket
import socketserver
import threading
from typing import NamedTuple

import pytest

from streamshard.devbroker import KAFKA_VERSION, Broker, java_problem

TEST_PROPERTIES = {
    "group.min.session.timeout.ms": "500",
    "log.cleaner.backoff.ms": "200",
    "log.initial.task.delay.ms": "500",
    "log.retention.check.interval.ms": "1000",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "250",
    "offsets.topic.num.partitions": "2",
    "transaction.state.log.num.partitions": "2",
}


class Running(NamedTuple):
    address: str
    data_dir: str | None = None
    """None if it runs in a container."""


class SharedBroker:
    """Starts a broker when first asked. It lives in pytest's main process, which outlasts every worker."""

    def __init__(self):
        self._cleanup = contextlib.ExitStack()
        self._lock = threading.Lock()
        self._answer = None
        self._port = None

    def answer(self):
        """One of {"address": ...}, {"skip": reason} and {"fail": reason}."""
        with self._lock:
            if self._answer is None:
                try:
                    self._answer = self._start()
                except Exception as error:
                    self._answer = {"fail": f"The test broker did not start: {error}"}
            return self._answer

    def serve(self):
        """Gives `answer` to whoever connects to the returned port."""
        if self._port is None:

            def reply(connection, *_):
                connection.sendall(json.dumps(self.answer()).encode())

            server = self._cleanup.enter_context(socketserver.TCPServer(("127.0.0.1", 0), reply))
            threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
            self._cleanup.callback(server.shutdown)
            self._port = server.server_address[1]
        return self._port

    def close(self):
        with self._lock:
            self._answer = {"fail": "The test run is over."}
        self._cleanup.close()

    def _start(self):
        problem = java_problem()
        if problem is None:
            broker = self._cleanup.enter_context(Broker(properties=TEST_PROPERTIES))
            return {"address": broker.address, "data_dir": str(broker.data_dir)}
        if _docker_answers():
            return {"address": self._start_container()}
        return {"skip": f"{problem} No Docker engine answers either."}

    def _start_container(self):
        from testcontainers.core.container import DockerContainer

        from streamshard.devbroker import free_port
        from tests.support.waiting import wait_for

        port = free_port()
        properties = {
            **TEST_PROPERTIES,
            "node.id": "0",
            "process.roles": "broker,controller",
            "listeners": "CLIENT://:9092,INTERNAL://localhost:9093,CONTROLLER://localhost:9094",
            "advertised.listeners": f"CLIENT://127.0.0.1:{port},INTERNAL://localhost:9093",
            "listener.security.protocol.map": "CLIENT:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "inter.broker.listener.name": "INTERNAL",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": "0@localhost:9094",
            "auto.create.topics.enable": "false",
            "group.initial.rebalance.delay.ms": "0",
            "offsets.topic.replication.factor": "1",
            "transaction.state.log.replication.factor": "1",
            "transaction.state.log.min.isr": "1",
        }
        container = DockerContainer(f"apache/kafka:{KAFKA_VERSION}")
        # `with_bind_ports` takes no address, and would publish the port on every interface.
        container.ports["9092"] = ("127.0.0.1", port)
        for name, value in properties.items():
            container.with_env("KAFKA_" + name.upper().replace(".", "_"), value)
        self._cleanup.enter_context(container)
        wait_for(lambda: b"Kafka Server started" in b"".join(container.get_logs()), 180, "Kafka's container")
        return f"127.0.0.1:{port}"


def ask(port):
    """A worker's way to the main process's `SharedBroker.answer`."""
    with (
        socket.create_connection(("127.0.0.1", port), timeout=900) as connection,
        connection.makefile() as reply,
    ):
        return json.load(reply)


def require_java():
    """Skips a test that runs a broker of its own, on a machine that cannot."""
    if problem := java_problem():
        pytest.skip(problem)


def _docker_answers():
    try:
        import docker

        with contextlib.closing(docker.from_env(timeout=5)) as client:
            return client.ping()
    except Exception:
        return False
