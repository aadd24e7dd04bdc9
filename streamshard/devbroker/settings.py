"""A broker's server.properties."""

import base64
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from streamshard.devbroker.ports import HOST, free_port
from streamshard.errors import ConfigurationError

_DEFAULTS = {
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    "offsets.topic.num.partitions": "4",
    "transaction.state.log.num.partitions": "4",
    "share.coordinator.state.topic.num.partitions": "1",
    "log.cleaner.dedupe.buffer.size": str(32 * 1024 * 1024),
    "num.network.threads": "2",
    "num.io.threads": "4",
    "socket.send.buffer.bytes": "-1",
    "socket.receive.buffer.bytes": "-1",
    # A killed broker can register again only once its old session has ended.
    "broker.heartbeat.interval.ms": "250",
    "broker.session.timeout.ms": "4000",
    "server.max.startup.time.ms": "180000",
}

# These keep every listener on loopback, and the data where the caller asked for it.
_OWNED = {
    "advertised.listeners",
    "broker.id",
    "controller.listener.names",
    "controller.quorum.bootstrap.servers",
    "controller.quorum.voters",
    "inter.broker.listener.name",
    "listener.security.protocol.map",
    "listeners",
    "log.dir",
    "log.dirs",
    "metadata.log.dir",
    "node.id",
    "process.roles",
}


@dataclass(frozen=True)
class Quorum:
    """The nodes of one KRaft cluster. A node's id is its index in `controller_ports`."""

    cluster_id: str
    controller_ports: tuple[int, ...]

    @classmethod
    def of(cls, size: int) -> "Quorum":
        # The first byte is fixed, as an id that starts with a hyphen would be taken for a flag.
        cluster_id = base64.urlsafe_b64encode(b"s" + uuid.uuid4().bytes[1:]).decode().rstrip("=")
        return cls(cluster_id, tuple(free_port() for _ in range(size)))


@dataclass(frozen=True)
class Listener:
    protocol: str
    port: int
    advertised_port: int | None = None


def check_overrides(properties: Mapping[str, str]) -> None:
    if refused := sorted(_OWNED.intersection(name.strip() for name in properties)):
        raise ConfigurationError(
            f"The broker property {refused[0]} cannot be set: this broker places its own listeners, "
            "all on loopback, and its own data. Use the port, listeners and data directory options."
        )


def server_properties(
    quorum: Quorum,
    node_id: int,
    listeners: Mapping[str, Listener],
    log_dir: Path,
    overrides: Mapping[str, str],
) -> str:
    replicas = min(3, len(quorum.controller_ports))
    in_sync = replicas // 2 + 1
    every = {**listeners, "CONTROLLER": Listener("PLAINTEXT", quorum.controller_ports[node_id])}
    properties = {
        **_DEFAULTS,
        "default.replication.factor": replicas,
        "offsets.topic.replication.factor": replicas,
        "transaction.state.log.replication.factor": replicas,
        "share.coordinator.state.topic.replication.factor": replicas,
        "min.insync.replicas": in_sync,
        "transaction.state.log.min.isr": in_sync,
        "share.coordinator.state.topic.min.isr": in_sync,
        "controlled.shutdown.enable": str(replicas > 1).lower(),
        **overrides,
        "process.roles": "broker,controller",
        "node.id": node_id,
        "log.dirs": log_dir,
        "controller.quorum.voters": ",".join(
            f"{n}@{HOST}:{p}" for n, p in enumerate(quorum.controller_ports)
        ),
        "controller.listener.names": "CONTROLLER",
        "inter.broker.listener.name": "INTERNAL",
        "listeners": ",".join(f"{name}://{HOST}:{each.port}" for name, each in every.items()),
        "advertised.listeners": ",".join(
            f"{name}://{HOST}:{each.advertised_port or each.port}" for name, each in every.items()
        ),
        "listener.security.protocol.map": ",".join(f"{name}:{each.protocol}" for name, each in every.items()),
    }
    return "".join(f"{_escape(name)}={_escape(str(value))}\n" for name, value in properties.items())


def _escape(text: str) -> str:
    """Java reads the file as Latin-1, with backslash escapes of UTF-16 units."""
    return "".join(
        char
        if " " <= char <= "~" and char != "\\"
        else "\\u" + char.encode("utf-16-be").hex(" ", 2).replace(" ", "\\u")
        for char in text
    )
