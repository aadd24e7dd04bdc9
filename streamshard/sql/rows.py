"""Records as rows. Each function raises `InvalidData` or `InvalidValue` for a record that can be no row."""

from collections.abc import Callable, Collection, Hashable, Iterable
from operator import attrgetter, itemgetter
from typing import Any, TypeAlias

from streamshard.clock import Clock
from streamshard.codec import Schemas
from streamshard.errors import InvalidData, InvalidValue, StreamshardError
from streamshard.model.source import Record, Registry
from streamshard.model.sql import Mirror, Sink
from streamshard.sql.table import Row
from streamshard.wire.moves import moved_to
from streamshard.wire.records import Fetched, Incoming

Changes: TypeAlias = tuple[Collection[Row], list[str]]
"""The rows to write, with the last one for each key, and the keys to delete."""


class MirrorRows:
    def __init__(self, mirror: Mirror, schemas: Schemas) -> None:
        self._state = mirror.entity.state
        self._schemas = schemas
        stored = [field.name for field in self._state.shape.fields]
        indexes = [0, *(1 + stored.index(field.name) for field, _ in mirror.fields()[1:])]
        self._columns = _tuple_of(itemgetter, indexes) if len(indexes) <= len(stored) else None

    def changes(self, batch: Iterable[Fetched]) -> Changes:
        latest = {record.key() or b"": record for fetched in batch for record in fetched.records}
        decode, schemas = self._state.decode, self._schemas
        rows, deleted = [], []
        try:
            for key, record in latest.items():
                if (data := record.value()) is not None:
                    rows.append((key.decode(), *decode(data, schemas)))
                elif moved_to(record) is None:  # Otherwise another partition writes its row.
                    deleted.append(key.decode())
        except UnicodeDecodeError:
            raise InvalidData("The key is not UTF-8 text.") from None
        return list(map(self._columns, rows)) if self._columns else rows, deleted

    def key_of(self, topic: str, partition: int, record: Incoming) -> Hashable:
        return record.key()


class SinkRows:
    def __init__(self, sink: Sink, registry: Registry, clock: Clock) -> None:
        names = [field.name for field, _ in sink.fields()]
        self._type = sink.row_type
        self._registry = registry
        self._clock = clock
        is_dict = isinstance(sink.row_type, type) and issubclass(sink.row_type, dict)
        self._values: Callable[[Any], tuple[Any, ...]]
        self._values = (lambda row: tuple(map(row.get, names))) if is_dict else _tuple_of(attrgetter, names)
        self._key = itemgetter(*map(names.index, sink.key)) if sink.key else None

    def changes(self, batch: Iterable[Fetched]) -> Changes:
        row_type, registry, values, now_ms = self._type, self._registry, self._values, self._clock.now_ms()
        try:
            rows = [
                values(Record(record, topic, partition, registry, now_ms).parse(row_type))
                for topic, partition, records in batch
                for record in records
            ]
        except StreamshardError:
            raise
        except Exception as error:  # The class's own validators may raise anything.
            raise InvalidData(f"{row_type.__name__} raised {type(error).__name__}: {error}") from None
        return dict(zip(map(self._key, rows), rows, strict=True)).values() if self._key else rows, []

    def key_of(self, topic: str, partition: int, record: Incoming) -> Hashable:
        """None for a record that has no row, or no key."""
        try:
            (row,), _ = self.changes([Fetched(topic, partition, [record])])
        except (InvalidData, InvalidValue):
            return None
        return self._key(row) if self._key else None


def _tuple_of(getter: Callable[..., Any], names: list[str] | list[int]) -> Callable[[Any], tuple[Any, ...]]:
    """The standard getters give no tuple for fewer than two names."""
    if len(names) > 1:
        many: Callable[[Any], tuple[Any, ...]] = getter(*names)
        return many
    getters = [getter(name) for name in names]
    return lambda value: tuple(get(value) for get in getters)
