"""How far in event time a shard's source partitions are, and which of them are idle or too far ahead."""

from collections import deque
from collections.abc import Collection, Mapping

from streamshard.engine.messaging.inbox import Inbox
from streamshard.model.source_type import Timing
from streamshard.wire.event_time import Hold, TimeReport
from streamshard.wire.records import Partition

MOST_AHEAD = 100_000
"""Records that a partition may take beyond the slowest one's time. A count, so that sparse data is fast."""
_MARKS = 20
_RECHECK_MS = 1_000


class PartitionTime:
    __slots__ = ("idle_at_ms", "is_idle", "latest_ms", "marks_ms", "quiet_ms", "timing", "unmarked")

    def __init__(self, timing: Timing, latest_ms: int, wall_ms: int) -> None:
        self.timing = timing
        self.latest_ms = latest_ms
        self.quiet_ms = wall_ms
        """Since when it has brought nothing."""
        self.idle_at_ms = wall_ms + timing.idle_ms
        """When to look whether it is idle."""
        self.is_idle = False
        self.marks_ms: deque[int] = deque()
        """Its watermark after each part of `MOST_AHEAD`, for as long as that is past the slowest."""
        self.unmarked = 0

    @property
    def watermark_ms(self) -> int:
        return max(self.latest_ms - self.timing.lateness_ms, 0)


class Partitions:
    def __init__(self, inbox: Inbox, latest_ms: dict[str, int]) -> None:
        self.times: dict[Partition, PartitionTime] = {}
        self.next_idle_ms: int | None = None
        self._inbox = inbox
        self._latest_ms = latest_ms
        self._slowest_ms: int | None = 0

    def open(self, timings: Mapping[Partition, Timing], wall_ms: int) -> None:
        for (topic, number), timing in timings.items():
            latest_ms = self._latest_ms.get(f"{topic}:{number}", 0)
            self.times[topic, number] = PartitionTime(timing, latest_ms, wall_ms)

    def took(self, partition: Partition, count: int, wall_ms: int, *, may_wait: bool) -> None:
        time = self.times[partition]
        self._latest_ms[f"{partition[0]}:{partition[1]}"] = time.latest_ms
        time.quiet_ms, time.idle_at_ms, time.is_idle = wall_ms, wall_ms + time.timing.idle_ms, False
        time.unmarked += count
        if may_wait and time.unmarked * _MARKS >= MOST_AHEAD:
            time.unmarked = 0
            time.marks_ms.append(time.watermark_ms)
            self._review(partition, time)

    def follow(self, slowest_ms: int | None) -> None:
        """None lets all go on."""
        self._slowest_ms = slowest_ms
        for partition, time in self.times.items():
            self._review(partition, time)

    def report(self, at_end: Collection[Partition], at_ms: int, *, is_backfill: bool) -> TimeReport:
        """`at_end` are those that have been read to the ends that they had at that time."""
        report, holds = TimeReport(), []
        for partition, time in self.times.items():
            name = f"{partition[0]}[{partition[1]}]"
            time.quiet_ms = min(time.quiet_ms, at_ms)
            time.is_idle = partition in at_end and at_ms >= time.quiet_ms + time.timing.idle_ms
            time.idle_at_ms = time.quiet_ms + time.timing.idle_ms
            if time.idle_at_ms <= at_ms or (is_backfill and partition not in at_end):
                time.idle_at_ms = at_ms + _RECHECK_MS
            if is_backfill:
                time.is_idle = partition in at_end
            if time.is_idle:
                report.idle_ms = max(report.idle_ms, time.watermark_ms)
            elif is_backfill:
                holds.append(Hold(0, f"the backfill, which is reading {name}"))
            else:
                state = "has no newer records, and is not idle yet" if partition in at_end else "is behind"
                holds.append(Hold(time.watermark_ms, f"the partition {name}, which {state}"))
        report.slowest = min(holds, default=None)
        self.next_idle_ms = min((t.idle_at_ms for t in self.times.values() if not t.is_idle), default=None)
        return report

    def _review(self, partition: Partition, time: PartitionTime) -> None:
        marks_ms, slowest_ms = time.marks_ms, self._slowest_ms
        while marks_ms and (slowest_ms is None or marks_ms[0] <= slowest_ms):
            marks_ms.popleft()
        # Pausing a partition costs what was fetched ahead, so one that waits goes on only with room to spare.
        if len(marks_ms) >= _MARKS:
            self._inbox.ahead.add(partition)
        elif len(marks_ms) <= _MARKS // 2:
            self._inbox.ahead.discard(partition)
