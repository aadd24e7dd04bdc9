"""The contract suite's fixtures: every test that takes `world` runs in memory and on the real broker."""

import contextlib

import pytest

from streamshard.kafka import connect
from tests.support.contract import MemoryWorld, RealWorld


@pytest.fixture(scope="session")
def real_kafka(broker):
    with contextlib.closing(connect(broker.address)) as kafka:
        yield kafka


@pytest.fixture(params=["memory", pytest.param("real", marks=pytest.mark.broker)])
def world(request, app_name):
    if request.param == "memory":
        world = MemoryWorld(app_name)
    else:
        world = RealWorld(app_name, request.getfixturevalue("real_kafka"))
    with contextlib.closing(world):
        yield world


@pytest.fixture
def memory(app_name):
    """The in-memory world alone, for its fault controls."""
    return MemoryWorld(app_name)
