"""Brings a mirror's partitions to the present state, from any earlier one or from none.

The changelog is first reduced to each key's last record, so no row is given an older state on the way. The
positions stay unset until the end: a fill that is cut short is done again, with a state that is no older.
"""

import itertools
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from operator import itemgetter

from streamshard.clock import Clock
from streamshard.errors import StoreError
from streamshard.kafka.protocol import Kafka
from streamshard.kafka.scan import scan_between
from streamshard.model.source import RecordParts
from streamshard.sql.batches import BATCH_RECORDS, ahead
from streamshard.sql.positions import Position
from streamshard.sql.writer import Writer
from streamshard.wire.records import Fetched, Partition

_PAGE_BYTES = 8 << 20


def fill(kafka: Kafka, clock: Clock, writer: Writer, positions: dict[Partition, Position]) -> Iterator[None]:
    """Yields between its steps. At its end, `positions` holds what is stored."""
    at_ms, held = clock.now_ms(), list(positions.values())
    try:
        with closing(sqlite3.connect("", check_same_thread=False)) as spool:
            spool.execute("PRAGMA journal_mode = OFF")
            spool.execute("PRAGMA cache_size = -16000")
            # After a reshard, a key has records in two partitions.
            spool.execute(
                "CREATE TABLE latest (key, number, offset, value, PRIMARY KEY (key, number)) WITHOUT ROWID"
            )
            next_offsets = kafka.admin.first_offsets(positions)
            yield from _read(kafka, clock, spool, next_offsets)
            yield from _prune(kafka, writer, spool, positions)
            with closing(ahead(map(writer.encoded, _pages(spool, held[0].topic)))) as batches:
                for batch in batches:
                    writer.write(batch, held)
                    yield
    except sqlite3.Error as error:
        raise StoreError(f"A temporary file failed: {error}. TMPDIR says where it goes.") from None
    filled = {p: replace(each, next_offset=next_offsets[p], at_ms=at_ms) for p, each in positions.items()}
    writer.write(None, filled.values())
    positions.update(filled)


def _read(
    kafka: Kafka, clock: Clock, spool: sqlite3.Connection, next_offsets: dict[Partition, int]
) -> Iterator[None]:
    # Compaction may drop a record ahead of the reader, in favour of one past the end that it aims for.
    # The second, short pass reads those.
    for _ in range(2):
        ends = kafka.admin.end_offsets(next_offsets)
        for topic, number, records in scan_between(kafka, clock, dict(next_offsets), ends):
            latest = {record.key() or b"": record for record in records}
            spool.executemany(
                "INSERT OR REPLACE INTO latest VALUES (?, ?, ?, ?)",
                [(key, number, r.offset(), r.value()) for key, r in latest.items()],
            )
            next_offsets[topic, number] = records[-1].offset() + 1
            yield
        next_offsets.update({p: max(offset, ends[p]) for p, offset in next_offsets.items()})


def _prune(
    kafka: Kafka, writer: Writer, spool: sqlite3.Connection, positions: Mapping[Partition, Position]
) -> Iterator[None]:
    """Deletes the rows that have no entity. Their tombstones may have been compacted away."""
    held, after = list(positions.values()), None
    numbers, shards = {number for _, number in positions}, held[0].shards
    query = "SELECT 1 FROM latest WHERE key = ? AND value IS NOT NULL"
    while keys := writer.keys(after, BATCH_RECORDS):
        ours = (key for key in keys if kafka.partition_for(writer.declared.shard_key(key), shards) in numbers)
        if gone := [key for key in ours if spool.execute(query, [key.encode()]).fetchone() is None]:
            writer.write(None, held, gone)
        after = keys[-1]
        yield


def _pages(spool: sqlite3.Connection, topic: str) -> Iterator[list[Fetched]]:
    rows = spool.execute("SELECT number, key, value, offset FROM latest WHERE value IS NOT NULL")
    while True:
        page, size = [], 0
        for row in itertools.islice(rows, BATCH_RECORDS):
            page.append(row)
            if (size := size + len(row[2])) > _PAGE_BYTES:
                break
        if not page:
            return
        page.sort(key=itemgetter(0))
        yield [
            Fetched(
                topic, number, [RecordParts(key, value, [], offset, -1) for _, key, value, offset in group]
            )
            for number, group in itertools.groupby(page, itemgetter(0))
        ]
