"""The engine's own records of one shard. `wire/keyspaces.py` declares their kinds."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, TypeVar

from streamshard.codec import VersionedCodec
from streamshard.engine.environment import Environment, StoreView
from streamshard.engine.state.overlay import Changes, Table, end_of
from streamshard.errors import DataLoss, InvalidData, NeedsNewerCode
from streamshard.wire import keys, keyspaces
from streamshard.wire.keyspaces import Keyspace
from streamshard.wire.stored import Checkpoint

T = TypeVar("T")

_PAGE = 500


class SystemStore(Table):
    """`load`, `save` and `discard` take a keyspace and the rest of a key. The others take whole keys."""

    def __init__(self, env: Environment, store: StoreView) -> None:
        super().__init__(store, env.topics.engine(env.settings.role), b"")
        self._env = env
        self._budget = env.budget
        self._unstored: set[bytes] = set()
        self.tables: list[Table] = [self]
        """This one, and the state of each entity type."""
        self.checkpoint = self.load(keyspaces.CHECKPOINT, b"") or Checkpoint()
        self.counts: Counter[str] = Counter(self.checkpoint.counts)
        """Durable. While `$waiting` is above zero, the shard has work that waits for a retry."""

    def state_table(self, type_name: str) -> Table:
        table = Table(self._store, self._env.topics.changelog(type_name), keys.state_prefix(type_name))
        self.tables.append(table)
        return table

    def settled(self) -> Table:
        """The store alone, which another thread may read."""
        return Table(self._store, self.topic, b"")

    def next_sequence(self) -> int:
        """Unique in this shard, for ever."""
        self.checkpoint.next_sequence += 1
        return self.checkpoint.next_sequence

    def load(self, space: Keyspace[T], rest: bytes) -> T | None:
        return self.read(space.prefix + rest, space.codec)

    def save(self, space: Keyspace[T], rest: bytes, value: T, *, is_new: bool = False) -> None:
        data = space.codec.encode(value, self._env.format)
        (self.add if is_new else self.put)(space.prefix + rest, data)

    def discard(self, space: Keyspace[Any], rest: bytes) -> None:
        self.delete(space.prefix + rest)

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
            return codec.decode(data, self._env.directory)
        except (InvalidData, NeedsNewerCode) as error:
            raise DataLoss(
                f"The record {key!r} of {self.topic} cannot be read: {error}. If a later release of "
                "streamshard wrote it, upgrade this one."
            ) from None

    def put(self, key: bytes, data: bytes) -> None:
        if self.open.get(key) is None:
            self._budget.add(len(data))
        self.open[key] = data

    def add(self, key: bytes, data: bytes) -> None:
        """Puts a key that is known to be absent. If it is deleted in the same batch, Kafka never sees it."""
        if key not in self.open:
            self._unstored.add(key)
        self.put(key, data)

    def delete(self, key: bytes) -> None:
        if key not in self._unstored:
            self._budget.add(0)
        self.open[key] = None

    def scan(self, prefix: bytes, after: bytes = b"", limit: int = _PAGE) -> list[tuple[bytes, bytes]]:
        """The first records under a prefix whose keys are above `after`. Fewer than `limit` means all."""
        return self.range(max(prefix, after + b"\0"), end_of(prefix), limit)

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
        changes = super().take()
        for key in self._unstored:
            if changes[key] is None:
                del changes[key]
        self._unstored = set()
        return changes
