import pytest

from tests.support.vault import Vault


@pytest.fixture
def vault():
    return Vault()


@pytest.fixture
def cluster(start_cluster, vault):
    return start_cluster(vault.app)


@pytest.fixture(params=[1, 4], ids=["one region", "a region for each shard"])
def spread(start_cluster, vault, request):
    """In one region a workflow's messages take shortcuts, and between regions they go through Kafka."""
    return start_cluster(vault.app, regions=request.param)
