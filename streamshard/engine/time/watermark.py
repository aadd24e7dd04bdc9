"""The watermark: the global virtual time of all shards, found in rounds.

An *event* is a message that stems from a timed source, or from work that the watermark released. In each
round every shard reports the earliest time that it could still bring about:

- that of its slowest partition that is not idle;
- that of its parked mail, and of the first entry of each type's queue;
- that of the signals that it has sent since its last report.

A round starts only once every report of the last one has committed, and a shard reports only once it has
taken all that its inboxes held after that. So a signal was either sent after its sender's last report and is
counted in this one, or has arrived and is counted where it waits, or follows from something that is counted.

Each event carries its *stage*: the sources, or the type that released it. It holds back only later stages.
So a type releases all that is due at once, and the types that it feeds wait for what it sends.
"""

from collections.abc import Sequence
from typing import NamedTuple

from streamshard.wire.event_time import SOURCES, Hold, TimeReport


class Result(NamedTuple):
    watermarks_ms: dict[str, int]
    least: Hold
    """What holds the last stage back, and any work that it has released."""
    slowest_ms: int | None
    """Partitions that are far ahead of this time wait."""


def conclude(report: TimeReport, stages: Sequence[str]) -> Result:
    """From the reports of all shards for one round. A stage that this code lacks counts as the first."""
    if report.slowest is not None:
        least = report.slowest
    elif report.finish_ms is not None:
        least = Hold(report.finish_ms, "the end of the backfill")
    else:
        least = Hold(report.idle_ms, "nothing: every partition is idle")
    least = _earliest(least, *(hold for stage, hold in report.holds.items() if stage not in stages))
    watermarks_ms = {SOURCES: least.time_ms}
    for stage in stages:
        watermarks_ms[stage] = least.time_ms
        least = _earliest(least, report.holds.get(stage, least))
    return Result(watermarks_ms, least, None if report.slowest is None else report.slowest.time_ms)


def _earliest(*holds: Hold) -> Hold:
    return min(holds, key=lambda hold: hold.time_ms)
