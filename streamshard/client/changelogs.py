"""Committed state, straight from the changelogs. It needs no region."""

import sqlite3
from collections.abc import Callable, Generator, Iterator
from contextlib import closing

from streamshard.clock import Clock
from streamshard.errors import StoreError
from streamshard.kafka.protocol import Kafka
from streamshard.kafka.scan import scan_between
from streamshard.wire.records import Fetched, Partition


def find(kafka: Kafka, clock: Clock, partition: Partition, key: bytes) -> bytes | None:
    stored = None
    for fetched in _scan(kafka, clock, [partition]):
        for record in fetched.records:
            if record.key() == key:
                stored = record.value()
    return stored


def table(
    kafka: Kafka,
    clock: Clock,
    partitions: list[Partition],
    on_read: Callable[[int], None] | None = None,
    select: Callable[[bytes], bytes | None] | None = None,
) -> Generator[tuple[str, bytes], None, None]:
    """Each key's last value, in the order of keys. They are sorted on disk, in a temporary file.

    `select` gives the key to list a record under, or None to leave it out.
    """
    try:
        with closing(sqlite3.connect("", check_same_thread=False)) as spool:
            spool.execute("PRAGMA journal_mode = OFF")
            spool.execute("PRAGMA cache_size = -16000")
            spool.execute("CREATE TABLE latest (key BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID")
            for fetched in _scan(kafka, clock, partitions):
                latest = {record.key() or b"": record.value() for record in fetched.records}
                if select:
                    latest = {chosen: value for key, value in latest.items() if (chosen := select(key))}
                spool.executemany("INSERT OR REPLACE INTO latest VALUES (?, ?)", latest.items())
                if on_read:
                    on_read(len(fetched.records))
            for key, value in spool.execute("SELECT * FROM latest WHERE value IS NOT NULL ORDER BY key"):
                yield key.decode(errors="replace"), value
    except sqlite3.Error as error:
        raise StoreError(
            f"The listing's temporary file failed: {error}. TMPDIR says where it goes."
        ) from None


def _scan(kafka: Kafka, clock: Clock, partitions: list[Partition]) -> Iterator[Fetched]:
    # Compaction may drop a record ahead of the reader, in favour of one past the end that it aims for.
    # The second, short pass reads those.
    next_offsets = kafka.admin.first_offsets(partitions)
    for _ in range(2):
        end_offsets = kafka.admin.end_offsets(partitions)
        for fetched in scan_between(kafka, clock, dict(next_offsets), end_offsets):
            next_offsets[fetched.topic, fetched.partition] = fetched.records[-1].offset() + 1
            yield fetched
        next_offsets = {each: max(next_offsets[each], end_offsets[each]) for each in partitions}
