"""How far shards have processed their input, for a process that does not host them."""

from collections.abc import Collection, Mapping

from streamshard.clock import Clock
from streamshard.kafka.protocol import GroupOffset, Kafka
from streamshard.kafka.scan import scan_between
from streamshard.wire import keys, stored
from streamshard.wire.records import Partition

_FIRST_WINDOW = 64
_STALL_TIMEOUT_S = 5.0


def processed_offsets(
    kafka: Kafka,
    clock: Clock,
    engine_topic: str,
    shards: int,
    committed: Mapping[Partition, GroupOffset],
    partitions: Collection[Partition],
) -> dict[Partition, int]:
    """The next offset of each partition, or 0. `committed` are the offsets of the role's group.

    Kafka expires those of a quiet input even while the group lives, since it subscribes to another topic.
    The shard's checkpoint then stands in.
    """
    offsets = {each: committed[each].next_offset for each in partitions if each in committed}
    checkpoints: dict[int, Mapping[str, int]] = {}
    for topic, number in sorted(set(partitions) - offsets.keys()):
        if (shard := number % shards) not in checkpoints:
            checkpoints[shard] = _checkpoint_offsets(kafka, clock, (engine_topic, shard))
        offsets[topic, number] = checkpoints[shard].get(f"{topic}:{number}", 0)
    return offsets


def _checkpoint_offsets(kafka: Kafka, clock: Clock, partition: Partition) -> Mapping[str, int]:
    data = last_value(kafka, clock, partition, keys.CHECKPOINT)
    return {} if data is None else stored.CHECKPOINT.decode(data).next_offsets


def last_value(kafka: Kafka, clock: Clock, partition: Partition, key: bytes) -> bytes | None:
    """For a key that is never deleted. It is looked for from the end, which is quick for a busy one."""
    end, window = kafka.admin.end_offsets([partition])[partition], _FIRST_WINDOW
    first = kafka.admin.first_offsets([partition])[partition]
    while end > first:
        start, latest = max(end - window, first), None
        for fetched in scan_between(kafka, clock, {partition: start}, {partition: end}, _STALL_TIMEOUT_S):
            latest = next((r.value() for r in reversed(fetched.records) if r.key() == key), latest)
        if latest is not None:
            return latest
        end, window = start, window * 8
    return None
