from contextlib import closing

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient

from streamshard.kafka.registry import open_registry
from streamshard.settings import Settings
from tests.support.registry import StandInRegistry


@pytest.fixture
def server():
    with closing(StandInRegistry()) as running:
        yield running


@pytest.fixture
def registry(server):
    return open_registry(Settings(schema_registry={"url": server.url}))


@pytest.fixture
def theirs(server):
    """Another team's client of the same registry."""
    with SchemaRegistryClient({"url": server.url}) as client:
        yield client
