"""streamshard's pytest fixture. It stands outside the package, so that pytest starts without importing it."""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from streamshard.testing import Cluster

_CLUSTERS = pytest.StashKey[list["Cluster"]]()


@pytest.fixture
def start_cluster(request: pytest.FixtureRequest) -> Iterator[Callable[..., "Cluster"]]:
    """Takes the arguments of `streamshard.testing.Cluster`, and closes the cluster after the test."""
    from streamshard.testing import Cluster

    with ExitStack() as closing:

        def start(*arguments: Any, **options: Any) -> Cluster:
            cluster = Cluster(*arguments, **options)
            closing.callback(cluster.close, check=False)
            request.node.stash.setdefault(_CLUSTERS, []).append(cluster)
            return cluster

        yield start


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """An unread dead letter fails the test itself, and not its teardown."""
    __tracebackhide__ = True
    yield
    for cluster in item.stash.get(_CLUSTERS, ()):
        cluster.check()
