"""What a region needs from its disk. Every failure is a `StoreError`."""

from collections.abc import Iterable, Mapping
from typing import Protocol, TypeAlias

Writes: TypeAlias = Iterable[tuple[bytes, Mapping[bytes, bytes | None]]]
"""Prefixes, each with the changes to keys under it. None deletes."""

TABLES = -1
"""In place of a shard's number, for the store that holds a region's tables. `shards` does not list it."""


class Store(Protocol):
    """One shard's keys. For one thread."""

    def get(self, key: bytes, /) -> bytes | None: ...

    def scan(self, start: bytes, stop: bytes, limit: int, reverse: bool = False) -> list[tuple[bytes, bytes]]:
        """The first or the last records from `start` up to but not including `stop`."""

    def write(self, writes: Writes) -> None:
        """All or nothing. A crash may lose the latest writes, and never an earlier one alone."""

    def flush(self) -> None:
        """Has what was written so far outlast a crash, soon."""

    def purge(self, age_s: float) -> None:
        """From now on, in the background, rewrites each file of that age without what was overwritten."""

    def close(self) -> None:
        """Flushes if it can, and never raises."""


class Stores(Protocol):
    """One region's stores, by shard. Each is open at most once."""

    def open(self, shard: int) -> Store:
        """Creates an empty one if there is none."""

    def remove(self, shard: int) -> None:
        """Of a store that is closed, damaged or absent."""

    def shards(self) -> list[int]: ...
