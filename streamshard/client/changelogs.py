"""Committed state, straight from the changelogs. It needs no region."""

import sqlite3
from collections.abc import Callable, Generator, Iterator
from contextlib import closing

from streamshard.clock import Clock
from streamshard.errors import StoreError
from streamshard.kafka.protocol import Kafka
from streamshard.kafka.scan import STALL_TIMEOUT_S, scan_between
from streamshard.wire.moves import moved_to
from streamshard.wire.records import Fetched, Partition


def find(kafka: Kafka, clock: Clock, partitions: list[Partition], key: bytes) -> bytes | None:
    stored: dict[int, bytes | None] = {}
    for fetched in _scan(kafka, clock, partitions):
        for record in fetched.records:
            if record.key() == key:
                stored[fetched.partition] = record.value()
    return next(filter(None, stored.values()), None)


def table(
    kafka: Kafka,
    clock: Clock,
    partitions: list[Partition],
    on_read: Callable[[int], None] | None = None,
    select: Callable[[bytes], bytes | None] | None = None,
    stall_timeout_s: float = STALL_TIMEOUT_S,
) -> Generator[tuple[str, bytes], None, None]:
    """Each key's last value, in the order of keys. They are sorted on disk, in a temporary file.

    `select` gives the key to list a record under, or None to leave it out.
    """
    try:
        with closing(sqlite3.connect("", check_same_thread=False)) as spool:
            spool.execute("PRAGMA journal_mode = OFF")
            spool.execute("PRAGMA cache_size = -16000")
            # After a reshard, a key has records in two partitions.
            spool.execute("CREATE TABLE latest (key, number, value, PRIMARY KEY (key, number)) WITHOUT ROWID")
            for fetched in _scan(kafka, clock, partitions, stall_timeout_s):
                latest = {record.key() or b"": record.value() for record in fetched.records}
                if select:
                    latest = {chosen: value for key, value in latest.items() if (chosen := select(key))}
                spool.executemany(
                    f"INSERT OR REPLACE INTO latest VALUES (?, {fetched.partition:d}, ?)", latest.items()
                )
                if on_read:
                    on_read(len(fetched.records))
            for key, value in spool.execute(
                "SELECT key, value FROM latest WHERE value IS NOT NULL GROUP BY key ORDER BY key"
            ):
                yield key.decode(errors="replace"), value
    except sqlite3.Error as error:
        raise StoreError(
            f"The listing's temporary file failed: {error}. TMPDIR says where it goes."
        ) from None


def _scan(
    kafka: Kafka, clock: Clock, partitions: list[Partition], stall_timeout_s: float = STALL_TIMEOUT_S
) -> Iterator[Fetched]:
    # Compaction may drop a record ahead of the reader, in favour of one past the end that it aims for.
    # The second, short pass reads those. A key that a reshard moves meanwhile is followed in one more.
    next_offsets, passes = kafka.admin.first_offsets(partitions), 0
    while passes < 2:
        end_offsets, targets = kafka.admin.end_offsets(next_offsets), set[Partition]()
        for fetched in scan_between(kafka, clock, dict(next_offsets), end_offsets, stall_timeout_s):
            next_offsets[fetched.topic, fetched.partition] = fetched.records[-1].offset() + 1
            if passes:
                targets |= {(fetched.topic, n) for n in map(moved_to, fetched.records) if n is not None}
            yield fetched
        next_offsets = {each: max(offset, end_offsets[each]) for each, offset in next_offsets.items()}
        next_offsets, passes = dict.fromkeys(targets, 0) | next_offsets, passes + (not targets)
