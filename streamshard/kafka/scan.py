"""Reading partitions to their end."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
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
                raise _stalled(min(positions), stall_timeout_s)
            positions = {p: offset for p, offset in reached.items() if offset < end_offsets[p]}


def scan_ranges(
    kafka: Kafka,
    clock: Clock,
    ranges: Mapping[Partition, Sequence[tuple[int, int]]],
    stall_timeout_s: float = STALL_TIMEOUT_S,
) -> Iterator[Fetched]:
    """The committed records from each range's start up to its stop, and no others."""
    left = {p: [each for each in reversed(own) if each[0] < each[1]] for p, own in ranges.items()}
    if not (positions := {p: own[-1][0] for p, own in left.items() if own}):
        return
    with closing(kafka.reader()) as reader:
        reader.assign(positions)
        deadline_s = clock.monotonic_s() + stall_timeout_s
        while positions:
            for topic, number, records in reader.poll(blocking_part(0.02), 5_000):
                stop = bisect_left(records, left[topic, number][-1][1], key=lambda each: each.offset())
                yield from [Fetched(topic, number, records[:stop])] * (stop > 0)
            if (reached := reader.positions(positions)) != positions:
                deadline_s = clock.monotonic_s() + stall_timeout_s
            elif clock.monotonic_s() > deadline_s:
                raise _stalled(min(positions), stall_timeout_s)
            if ended := [p for p, offset in reached.items() if offset >= left[p][-1][1]]:
                reader.unassign(ended)
                for partition in ended:
                    del reached[partition], left[partition][-1]
                if starts := {p: left[p][-1][0] for p in ended if left[p]}:
                    reader.assign(starts)
                    reached |= starts
            positions = reached


def _stalled(partition: Partition, timeout_s: float) -> Unavailable:
    return Unavailable(
        f"Reading {partition[0]}[{partition[1]}] made no progress for {timeout_s:g} s. "
        "Its broker is away, or a transaction on it is still open."
    )
