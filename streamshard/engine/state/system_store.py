"""A shard's records as it sees them: the open batch, then the one in flight, then the store."""

from collections.abc import Iterator
from typing import TypeAlias, TypeVar

from streamshard.codec import Schemas, VersionedCodec
from streamshard.engine.environment import BatchBudget, StoreView
from streamshard.errors import DataLoss, InvalidData, NeedsNewerCode

T = TypeVar("T")

Changes: TypeAlias = dict[bytes, bytes | None]
"""By Kafka key. None is a deletion."""

_PAGE = 500


class Table:
    """The contents of one partition of a compacted topic."""

    def __init__(self, store: StoreView, topic: str, prefix: bytes) -> None:
        self.topic = topic
        self.open: Changes = {}
        self._flying: Changes = {}
        self._store = store
        self._prefix = prefix

    def get(self, key: bytes) -> bytes | None:
        if key in self.open:
            return self.open[key]
        if key in self._flying:
            return self._flying[key]
        return self._store.get(self._prefix + key)

    def take(self) -> Changes:
        if self._flying:
            raise RuntimeError("A batch was taken while the last one was in flight.")
        self._flying, self.open = self.open, {}
        return self._flying

    def landed(self) -> None:
        """The batch in flight is now in the store."""
        self._flying = {}


class SystemStore(Table):
    """The engine's own records.

    A key that `scan` must find before it reaches the store is put with the prefix of that scan as its
    `group`, which spares every scan a search of the whole batch.
    """

    def __init__(self, store: StoreView, topic: str, schemas: Schemas, budget: BatchBudget) -> None:
        super().__init__(store, topic, b"")
        self._schemas = schemas
        self._budget = budget
        self._unstored: set[bytes] = set()
        self._groups: dict[bytes, list[bytes]] = {}
        self._flying_groups: dict[bytes, list[bytes]] = {}

    def read(self, key: bytes, codec: VersionedCodec[T]) -> T | None:
        data = self.get(key)
        return None if data is None else self.decode(key, data, codec)

    def require(self, key: bytes, codec: VersionedCodec[T]) -> T:
        value = self.read(key, codec)
        if value is None:
            raise DataLoss(f"{self.topic} lacks the record {key!r}, which another of its records refers to.")
        return value

    def decode(self, key: bytes, data: bytes, codec: VersionedCodec[T]) -> T:
        try:
            return codec.decode(data, self._schemas)
        except (InvalidData, NeedsNewerCode) as error:
            raise DataLoss(
                f"The record {key!r} of {self.topic} cannot be read: {error}. If a later release of "
                "streamshard wrote it, upgrade this one."
            ) from None

    def put(self, key: bytes, data: bytes, group: bytes | None = None) -> None:
        if group is not None and self.open.get(key) is None:
            self._groups.setdefault(group, []).append(key)
        if key not in self.open:
            self._budget.add(len(data))
        self.open[key] = data

    def add(self, key: bytes, data: bytes, group: bytes | None = None) -> None:
        """Puts a key that is known to be absent. If it is deleted in the same batch, Kafka never sees it."""
        if key not in self.open:
            self._unstored.add(key)
        self.put(key, data, group)

    def delete(self, key: bytes) -> None:
        if key in self._unstored:
            self._unstored.remove(key)
            del self.open[key]
        else:
            self.open[key] = None
            self._budget.add(0)

    def scan(self, prefix: bytes, after: bytes = b"", limit: int = _PAGE) -> list[tuple[bytes, bytes]]:
        """The first records under a prefix whose keys are above `after`. Fewer than `limit` means all."""
        start, stop = max(prefix, after + b"\0"), _end_of(prefix)
        unsettled = {*self._groups.get(prefix, ()), *self._flying_groups.get(prefix, ())}
        found: list[tuple[bytes, bytes]] = []
        while len(found) < limit and start < stop:
            page = dict(self._store.scan(start, stop, limit))
            end = max(page) + b"\0" if len(page) == limit else stop
            for key in sorted({*page, *(key for key in unsettled if start <= key < end)}):
                data = self.open.get(key, self._flying.get(key, page.get(key)))
                if data is not None:
                    found.append((key, data))
            start = end
        return found[:limit]

    def each(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Reads a page at a time, so a record may have changed by the time that it is yielded."""
        after = b""
        while True:
            page = self.scan(prefix, after)
            yield from page
            if len(page) < _PAGE:
                return
            after = page[-1][0]

    def take(self) -> Changes:
        self._unstored = set()
        self._flying_groups, self._groups = self._groups, {}
        return super().take()

    def landed(self) -> None:
        self._flying_groups = {}
        super().landed()


def _end_of(prefix: bytes) -> bytes:
    kept = prefix.rstrip(b"\xff")
    return kept[:-1] + bytes([kept[-1] + 1])
