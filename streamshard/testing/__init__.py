"""Tools for testing an app without a broker."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamshard.testing.cluster import Cluster

__all__ = ["Cluster"]


def __getattr__(name: str) -> Any:
    # The clock and the loop are of use without a region, so they do not import one.
    if name != "Cluster":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from streamshard.testing.cluster import Cluster

    return Cluster
