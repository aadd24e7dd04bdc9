"""Reading partitions to their end."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import closing

from streamshard.clock import Clock
from streamshard.errors import Unavailable
from streamshard.kafka.protocol import Kafka
from streamshard.kafka.waiting import blocking_part
from streamshard.wire.records import Fetched, Partition

STALL_TIMEOUT_S = 60.0


def scan(kafka: Kafka, clock: Clock, partitions: Collection[Partition]) -> Iterator[Fetched]:
    """Every record that was committed before this call, and possibly some later ones."""
    first_offsets = kafka.admin.first_offsets(partitions)
    return scan_between(kafka, clock, first_offsets, kafka.admin.end_offsets(partitions))


def scan_between(
    kafka: Kafka,
    clock: Clock,
    next_offsets: Mapping[Partition, int],
    end_offsets: Mapping[Partition, int],
    stall_timeout_s: float = STALL_TIMEOUT_S,
) -> Iterator[Fetched]:
    """Waits for a transaction that is open before an end offset, as committed records may lie behind it."""
    positions = {p: offset for p, offset in next_offsets.items() if offset < end_offsets[p]}
    if not positions:
        return
    with closing(kafka.reader()) as reader:
        reader.assign(positions)
        deadline_s = clock.monotonic_s() + stall_timeout_s
        while positions:
            yield from reader.poll(blocking_part(0.02), 5_000)
            reached = reader.positions(positions)
            if reached != positions:
                deadline_s = clock.monotonic_s() + stall_timeout_s
            elif clock.monotonic_s() > deadline_s:
                topic, number = min(positions)
                raise Unavailable(
                    f"Reading {topic}[{number}] made no progress for {stall_timeout_s:g} s. "
                    "Its broker is away, or a transaction on it is still open."
                )
            positions = {p: offset for p, offset in reached.items() if offset < end_offsets[p]}
