"""The transactions of one mirror or sink: claiming partitions, and writing their records as rows."""

import secrets
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import sqlalchemy as sa

from streamshard.errors import ConfigurationError, InvalidData, InvalidValue, StreamshardError, Unavailable
from streamshard.model.sql import Mirror, SqlTable
from streamshard.sql.batches import Batch
from streamshard.sql.database import Database
from streamshard.sql.positions import Fenced, Position, Positions
from streamshard.sql.rows import MirrorRows, SinkRows
from streamshard.sql.table import Table
from streamshard.wire.records import Fetched, Partition

Refusal = tuple[Fetched, StreamshardError]
"""One record, and why it is no row."""

_SCHEMA_LOCK = 0x73747265616D
_TAKEN = -1
"""The partition of a position that only says whose changelog a mirror's table holds."""


class Writer:
    """For one thread at a time, except `stored`. Every method may raise what `Database.transaction` does."""

    def __init__(
        self,
        declared: SqlTable,
        database: Database,
        rows: MirrorRows | SinkRows,
        on_refused: Callable[[list[Refusal]], None],
    ) -> None:
        self.written = 0
        self.declared = declared
        self._database = database
        self._rows = rows
        self._on_refused = on_refused
        self._is_mirror = isinstance(declared, Mirror)
        self._is_first_contact = True
        self._owner = ""

    def prepare(self) -> None:
        """Makes the table fit. Forgets the positions of one that was dropped, or of an emptied mirror."""
        declared = self.declared
        with self._database.transaction() as connection:
            schema = self._database.schema_of(connection, declared)
            if not self._database.is_sqlite:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
            positions = Positions(declared.name, schema)
            positions.create(connection)
            # Writers lock positions before the table, and so must whoever alters it.
            found = positions.read(connection, lock=True)
            self._table, self._positions = Table(self._database, connection, declared, schema), positions
            if self._is_mirror:
                self._take_table(connection, found)
            elif self._table.is_new:
                positions.delete(connection, found.values())
        self._is_first_contact = False

    def claim(self, wanted: Collection[Position]) -> dict[Partition, Position]:
        """Fences the partitions' earlier owners. What is stored of the same topic goes before `wanted`."""
        self._owner = secrets.token_hex(8)
        with self._database.transaction() as connection:
            found = self._positions.read(connection, lock=True)
            if self._is_mirror:
                own = next(each for each in wanted if each.topic == self.declared.topic)
                found = self._forget_other_shardings(connection, found, own)
            claimed = {}
            for fresh in wanted:
                partition = fresh.topic, fresh.partition
                if fresh.topic != self.declared.topic and any(_predates(e, fresh) for e in found.values()):
                    fresh = replace(fresh, next_offset=0)
                stored = found.get(partition, fresh)
                if stored.era == fresh.era and stored.epoch > fresh.epoch:
                    raise Fenced
                kept = stored if stored.topic_id == fresh.topic_id else fresh
                claimed[partition] = replace(kept, era=fresh.era, epoch=fresh.epoch, owner=self._owner)
            self._positions.put(connection, claimed.values())
        return claimed

    def encoded(self, fetched: Sequence[Fetched]) -> Batch:
        """For any thread."""
        try:
            return Batch(fetched, self._table.encode(*self._rows.changes(fetched)))
        except (InvalidData, InvalidValue):
            return Batch(fetched)

    def write(
        self, batch: Batch | None, positions: Collection[Position], deleted: Sequence[str] = ()
    ) -> None:
        """Commits the rows with the positions. Those that are refused are reported before that."""
        refused: list[Refusal] = []
        with self._holding(positions) as connection:
            self._table.write(connection, self._table.encode((), deleted))
            count = len(deleted) + (self._write(connection, batch, refused) if batch else 0)
            has_rows = self._is_mirror and not self._table.is_empty(connection)
            self._positions.advance(connection, [replace(each, has_rows=has_rows) for each in positions])
            if self._is_mirror and count and not has_rows:
                self._positions.note_no_rows(connection)
            if refused:
                self._on_refused(refused)
        self.written += count

    def check(self, positions: Collection[Position]) -> None:
        """Raises `Fenced` as a write would."""
        with self._database.transaction(writes=False) as connection:
            found = self._positions.read(connection)
            owners = {getattr(found.get((p.topic, p.partition)), "owner", None) for p in positions}
            is_empty = self._table.is_empty(connection)
            if owners - {self._owner} or (is_empty and any(each.has_rows for each in found.values())):
                raise Fenced

    def stored(self) -> dict[Partition, Position]:
        with self._database.transaction(writes=False) as connection:
            return self._positions.read(connection)

    def keys(self, after: str | None, limit: int) -> Sequence[str]:
        with self._database.transaction(writes=False) as connection:
            return self._table.keys(connection, after, limit)

    @contextmanager
    def _holding(self, positions: Collection[Position]) -> Iterator[sa.Connection]:
        with self._database.transaction() as connection:
            self._positions.hold(connection, positions, self._owner)
            if self._is_mirror and self._table.is_empty(connection) and self._positions.has_rows(connection):
                raise Fenced
            yield connection

    def _write(self, connection: sa.Connection, batch: Batch, refused: list[Refusal]) -> int:
        """Halves a batch that is refused, down to the records at fault. Returns how many rows it wrote."""
        fetched = batch.fetched
        try:
            encoded = batch.encoded or self._table.encode(*self._rows.changes(fetched))
            with self._database.attempt(connection):
                self._table.write(connection, encoded)
        except (InvalidData, InvalidValue) as error:
            if middle := len(fetched) // 2:
                halves = [fetched[:middle], fetched[middle:]]
            elif middle := len(records := fetched[0].records) // 2:
                halves = [
                    [fetched[0]._replace(records=part)] for part in (records[:middle], records[middle:])
                ]
            else:
                refused.append((fetched[0], error))
                return 0
        else:
            return encoded.count
        return sum(self._write(connection, Batch(half), refused) for half in halves)

    def _take_table(self, connection: sa.Connection, found: dict[Partition, Position]) -> None:
        topic, is_empty = self.declared.topic, self._table.is_empty(connection)
        others = sorted(
            {position.topic for position in found.values() if position.partition == _TAKEN} - {topic}
        )
        if others and not self._is_first_contact:
            raise Unavailable(f"The mirror of {others[0]} has taken the table over.")
        if not found and not is_empty and self._is_first_contact:
            raise ConfigurationError(
                "The table has rows that no mirror wrote, and a mirror removes each row that has no entity. "
                "Empty it, or name another."
            )
        was_emptied = is_empty and any(position.has_rows for position in found.values())
        if self._table.is_new or was_emptied or (topic, _TAKEN) not in found:
            self._positions.delete(connection, found.values())
            self._positions.put(connection, [Position(topic, _TAKEN, "", 0)])

    def _forget_other_shardings(
        self, connection: sa.Connection, found: dict[Partition, Position], own: Position
    ) -> dict[Partition, Position]:
        """Where keys have moved between partitions, no earlier owner of any partition may write again."""
        filled = [each for each in found.values() if each.topic == own.topic and each.partition != _TAKEN]
        if (own.topic, _TAKEN) not in found or any(
            e.topic_id == own.topic_id and e.shards > own.shards for e in filled
        ):
            raise Fenced
        stale = [each for each in filled if (each.topic_id, each.shards) != (own.topic_id, own.shards)]
        self._positions.delete(connection, stale)
        return {partition: each for partition, each in found.items() if each not in stale}


def _predates(stored: Position, fresh: Position) -> bool:
    """Whether a reshard added that partition after the table began, so that all of it is for this table."""
    return (stored.topic, stored.topic_id) == (
        fresh.topic,
        fresh.topic_id,
    ) and stored.shards <= fresh.partition
