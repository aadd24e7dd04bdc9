"""Copies the messages that wait in a shard's inboxes to their keys' new shards.

Regions could forward them, but an entity's next message, sent by the new count, would then overtake them.
"""

from collections.abc import Mapping

from streamshard.admin.moving.relocation import Relocation, with_origin
from streamshard.admin.moving.stored_app import OnProgress, StoredApp
from streamshard.admin.moving.transactions import Transactions
from streamshard.catalog import Catalog
from streamshard.clock import Clock
from streamshard.kafka import Kafka
from streamshard.kafka.scan import scan_between
from streamshard.wire import formats, keys
from streamshard.wire.ids import partition_prefix
from streamshard.wire.moves import MOVES, MovedInput, Moves, remaining
from streamshard.wire.records import Outgoing, Partition, headers_of

_STALL_TIMEOUT_S = 120


def move_waiting_input(
    kafka: Kafka,
    clock: Clock,
    catalog: Catalog,
    relocation: Relocation,
    transactions: Transactions,
    processed: Mapping[str, Mapping[Partition, int]],
    moves: dict[Partition, Moves],
    on_progress: OnProgress,
) -> int:
    """`processed` is by role, and `moves` by partition of an engine topic. Returns how many it copied."""
    app, partition_for, count = StoredApp(catalog), kafka.partition_for, 0
    counts = relocation.old_shards, relocation.new_shards
    partitions, found = app.partitions(list(app.inboxes)), kafka.admin.describe(app.inboxes)
    firsts, ends = kafka.admin.first_offsets(partitions), kafka.admin.end_offsets(partitions)
    starts, current, earlier = {}, {}, {}
    for partition in partitions:
        (topic, shard), role = partition, app.inboxes[partition[0]].role
        start = max(processed[role].get(partition, 0), firsts[partition])
        noted = moves.setdefault((app.topics.engine(role), shard), Moves())
        noted.inputs = [each for each in noted.inputs if each.topic != topic or each.end_offset > start]
        known = noted.of(topic, found[topic].id)
        earlier[partition] = [each for each in known if (each.old_shards, each.new_shards) != counts]
        if len(known) == len(earlier[partition]):
            known.append(MovedInput(topic, found[topic].id, 0, *counts))
            noted.inputs.append(known[-1])
        current[partition], starts[partition] = known[-1], max(start, known[-1].end_offset)
    for topic, shard, fetched in scan_between(kafka, clock, starts, ends, _STALL_TIMEOUT_S):
        moved, records = current[topic, shard], list[Outgoing]()
        moved.end_offset = fetched[-1].offset() + 1
        for record in remaining(earlier[topic, shard], shard, fetched, partition_for):
            if moved.covers(shard, record, partition_for):
                key, value = record.key() or b"", relocation.message(record.value())
                message_id = partition_prefix(catalog.incarnation, topic, shard) + str(record.offset())
                headers = with_origin(key, value, headers_of(record) or [], record.timestamp()[1], message_id)
                records.append((topic, value, key, partition_for(key.decode(), counts[1]), headers))
        engine = app.topics.engine(app.inboxes[topic].role)
        note = MOVES.encode(moves[engine, shard], formats.LATEST)
        transactions.add([*records, (engine, note, keys.MOVES, shard, None)])
        if transactions.is_full:
            transactions.commit()
        on_progress("Moving waiting input", count := count + len(records), None)
    return count
