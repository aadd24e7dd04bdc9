"""Rows that were refused: out to the dead letters, and back in from a redrive."""

from collections.abc import Mapping

from streamshard.clock import Clock
from streamshard.errors import Unavailable
from streamshard.kafka.protocol import Kafka, Producer
from streamshard.kafka.scan import scan_between
from streamshard.model.source import RecordParts
from streamshard.model.sql import Mirror, SqlTable
from streamshard.sql.positions import Position
from streamshard.sql.rows import MirrorRows, SinkRows
from streamshard.sql.writer import Refusal
from streamshard.wire import dead_letters, failures, options
from streamshard.wire.records import Fetched, Partition, headers_of
from streamshard.wire.stored import Envelope
from streamshard.wire.topics import Topics

_FLUSH_TIMEOUT_S = 5
"""Below the time for which the database keeps an idle transaction."""


def send(producer: Producer, topics: Topics, shards: int, table: SqlTable, refused: list[Refusal]) -> None:
    """Returns once Kafka has them. The position then commits, so a crash in between repeats a letter."""
    for (topic, number, (record,)), error in refused:
        headers = [header for header in headers_of(record) or () if header[0] != dead_letters.TABLE]
        headers.append((dead_letters.TABLE, table.label.encode()))
        envelope = Envelope(
            "", topic, number, record.offset(), record.timestamp()[1], record.value(), headers
        )
        failure = failures.capture(error, with_traceback=False)
        failure.message = f"{table}: {failure.message}"
        producer.write(
            dead_letters.encode(topics.dead_letters, number % shards, record.key(), envelope, failure)
        )
    producer.flush(_FLUSH_TIMEOUT_S)


def take_back(
    kafka: Kafka,
    clock: Clock,
    table: SqlTable,
    rows: MirrorRows | SinkRows,
    redriven: Fetched,
    positions: Mapping[Partition, Position],
) -> tuple[list[Fetched], list[Refusal]]:
    """This table's records among those redriven, as they first were, less those that a later one replaced.

    With those of a partition that is not this follower's, which become dead letters again.
    """
    by_partition: dict[int, list[RecordParts]] = {}
    for record in redriven.records:
        headers = headers_of(record) or []
        named = dict(headers)
        topic, _, rest = (named.get(options.SOURCE) or b"").decode(errors="replace").partition(":")
        number, _, offset = rest.partition(":")
        is_ours = (named.get(dead_letters.TABLE), topic) == (table.label.encode(), table.topic)
        if is_ours and number.isdecimal() and offset.isdecimal():
            kept = [header for header in headers if header[0] not in (options.SOURCE, options.REDRIVE)]
            parts = RecordParts(record.key(), record.value(), kept, int(offset), record.timestamp()[1])
            by_partition.setdefault(int(number), []).append(parts)
    batch = [Fetched(table.topic, number, records) for number, records in by_partition.items()]
    moved = Unavailable("A reshard gave its partition to another shard while it waited. Redrive it again.")
    strays: list[Refusal] = [
        (each._replace(records=[record]), moved)
        for each in batch
        if each[:2] not in positions
        for record in each.records
    ]
    batch = [each for each in batch if each[:2] in positions]
    if table.key:
        batch = [_still_latest(kafka, clock, table, rows, each, positions[each[:2]]) for each in batch]
    return [each for each in batch if each.records], strays


def _still_latest(
    kafka: Kafka, clock: Clock, table: SqlTable, rows: MirrorRows | SinkRows, old: Fetched, position: Position
) -> Fetched:
    partition, end = (old.topic, old.partition), position.next_offset or 0
    keys = [rows.key_of(*partition, record) for record in old.records]
    latest = dict.fromkeys(keys, -1)
    first = max(
        min(record.offset() for record in old.records), kafka.admin.first_offsets([partition])[partition]
    )
    for fetched in scan_between(kafka, clock, {partition: first}, {partition: end}):
        for record in fetched.records:
            if record.offset() < end and (key := rows.key_of(*partition, record)) in latest:
                latest[key] = record.offset()
    # An entity's state that compaction has removed was replaced, perhaps by a tombstone that is gone too.
    least = 0 if isinstance(table, Mirror) else -1
    pairs = zip(old.records, keys, strict=True)
    return old._replace(records=[r for r, key in pairs if key is None or least <= latest[key] <= r.offset()])
