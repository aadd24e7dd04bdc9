"""`memory://NAME` as an address, so that commands and clients in the tests' own process need no broker."""

import functools
import uuid

from streamshard.kafka.confluent import cluster
from streamshard.testing.kafka import MemoryCluster

_SCHEME = "memory://"


@functools.cache
def _cluster(name):
    return MemoryCluster(cluster_id=f"memory-{uuid.uuid4().hex}")


def named(name):
    """A new connection to the cluster of that name, which runs on the system clock."""
    return _cluster(name).connect(name)


def install(monkeypatch):
    real = cluster.ConfluentKafka

    def connect(brokers, properties):
        return (
            named(brokers.removeprefix(_SCHEME)) if brokers.startswith(_SCHEME) else real(brokers, properties)
        )

    monkeypatch.setattr(cluster, "ConfluentKafka", connect)
