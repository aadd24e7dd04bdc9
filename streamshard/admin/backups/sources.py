"""Where an app had got to in other programs' topics, and where a restored one goes on."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from streamshard.admin.backups.archive import SourcePosition
from streamshard.clock import Clock
from streamshard.kafka import Kafka, OutOfRange
from streamshard.kafka.protocol import NO_TOPIC_ID
from streamshard.kafka.scan import scan_between
from streamshard.model.durations import to_datetime
from streamshard.wire.options import LATEST_MS
from streamshard.wire.records import Partition

Choice: TypeAlias = Literal["resume", "earliest", "latest"]

_WINDOW = 100
"""Offsets to look at on each side of a position, since commit markers lie between records."""


@dataclass(frozen=True)
class Start:
    topic_id: str
    next_offsets: dict[Partition, int]
    note: str
    keeps_times: bool = False
    """Whether the latest event of each partition so far still says what is late in it."""


def position(
    kafka: Kafka,
    clock: Clock,
    topic: str,
    role: str,
    known_id: str,
    processed: Mapping[Partition, int],
    at_ms: int,
) -> SourcePosition:
    """A partition's time is that of its next record, or just after that of its last."""
    found = kafka.admin.describe([topic]).get(topic)
    count = max([found.partitions if found else 0, *(n + 1 for name, n in processed if name == topic)])
    offsets = {(topic, number): processed.get((topic, number), 0) for number in range(count)}
    if found is None or known_id not in (found.id, NO_TOPIC_ID):
        return SourcePosition(role, known_id, list(offsets.values()), [at_ms if known_id else 0] * count)
    firsts, stable = kafka.admin.first_offsets(offsets), kafka.admin.stable_offsets(offsets)
    starts = {each: max(offset - _WINDOW, firsts[each]) for each, offset in offsets.items()}
    ends = {each: min(offset + _WINDOW, stable[each]) for each, offset in offsets.items()}
    last_ms: dict[int, int] = {}
    next_ms: dict[int, int] = {}
    with contextlib.suppress(OutOfRange):
        for _, number, records in scan_between(kafka, clock, starts, ends):
            for record in records:
                if record.offset() < offsets[topic, number]:
                    last_ms[number] = record.timestamp()[1] + 1
                else:
                    next_ms.setdefault(number, record.timestamp()[1])
    times_ms = [next_ms.get(number, last_ms.get(number, at_ms)) for number in range(count)]
    return SourcePosition(role, found.id, list(offsets.values()), times_ms)


def start(kafka: Kafka, topic: str, was: SourcePosition | None, choice: Choice) -> Start | None:
    """None leaves it to the source's own declaration, as for one that the app had never read."""
    admin = kafka.admin
    if (found := admin.describe([topic]).get(topic)) is None:
        return Start(
            "", {}, f"The source {topic} does not exist here. Once it does, it is read from its start."
        )
    partitions = [(topic, number) for number in range(found.partitions)]
    if choice == "latest":
        return Start(found.id, admin.end_offsets(partitions), f"The source {topic} is read from its end.")
    if was is None and choice == "resume":
        return None
    firsts = admin.first_offsets(partitions)
    if was is None or choice == "earliest" or not was.topic_id:
        return Start(found.id, firsts, f"The source {topic} is read from its start.")
    if was.topic_id == found.id:
        offsets = dict.fromkeys(partitions, 0) | dict(zip(partitions, was.next_offsets, strict=False))
        note = f"The source {topic} goes on from the same offsets."
        if gone := sum(max(firsts[each] - offset, 0) for each, offset in offsets.items()):
            note += f" {gone:,} of those to come were deleted, so regions will need skip_missing_input=true."
        return Start(found.id, offsets, note, keeps_times=True)
    earliest_ms = min(was.times_ms)
    times_ms = was.times_ms if len(was.times_ms) == found.partitions else [earliest_ms] * found.partitions
    offsets = {}
    for time_ms in sorted(set(times_ms)):
        offsets |= admin.offsets_at([p for p in partitions if times_ms[p[1]] == time_ms], time_ms)
    since = to_datetime(min(max(earliest_ms, 0), LATEST_MS)).isoformat(timespec="milliseconds")
    return Start(
        found.id,
        offsets,
        f"The source {topic} is another topic here, so its positions were found by time, from {since}. "
        "Records near that time may be read again, and one whose timestamp is out of order may be missed.",
        keeps_times=len(was.times_ms) == found.partitions,
    )
