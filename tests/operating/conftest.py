import pytest

from streamshard.testing import Cluster
from tests.support import customers


@pytest.fixture
def cluster():
    customers.steps.clear()
    with Cluster(customers.app, regions=2) as started:
        yield started
