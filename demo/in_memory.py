"""The demo's steps for a machine with no Java: the same app and engine, on the in-memory cluster."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from demo.flights import MISSING, Fleet
from streamshard.examples.flights import Aircraft, app
from streamshard.testing import Cluster


class InMemory:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def send(self, path: Path) -> None:
        with path.open(newline="", encoding="utf-8") as file:
            for row in csv.DictReader(file):
                times = _number(row["dep_time"]), _number(row["arr_delay"])
                call = Aircraft.fly(row["tailnum"], row["dest"], int(row["distance"]), *times)
                self._cluster.send(call, wait=False)

    def process(self) -> None:
        self._cluster.flush()

    def fleet(self) -> Fleet:
        """The keys come from the changelog, and each one's state from the region's own store."""
        keys = [key for key, _ in self._cluster.list("Aircraft")]
        return {key: self._cluster.read("Aircraft", key) or {} for key in keys}

    def rebuild(self) -> None:
        self._cluster.restart(lose_disks=True)


@contextmanager
def with_cluster() -> Iterator[InMemory]:
    with Cluster(app) as cluster:
        yield InMemory(cluster)


def _number(cell: str) -> int | None:
    return None if cell == MISSING else int(cell)
