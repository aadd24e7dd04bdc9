"""What shards store and tell each other about event time. `engine/time/watermark.py` has the rules."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from streamshard.codec import VersionedCodec
from streamshard.wire.formats import engine_codec

SOURCES = ""
"""The first stage. Every other one has the name of its entity type."""


@dataclass(frozen=True, slots=True, order=True)
class Hold:
    """The earliest time of something that is still to come."""

    time_ms: int
    what: str
    """For people to read."""


@dataclass(slots=True)
class TimeReport:
    """One shard's part of a round, or that of several taken together."""

    slowest: Hold | None = None
    """Of the partitions that are not idle."""
    holds: dict[str, Hold] = field(default_factory=dict)
    """Mail, signals and queued work, by the stage that they stem from."""
    idle_ms: int = 0
    """The furthest that an idle partition has got."""
    finish_ms: int | None = None
    """In a backfill: where time must go once the input has ended."""

    def merge(self, other: "TimeReport") -> "TimeReport":
        holds = dict(self.holds)
        for stage, hold in other.holds.items():
            holds[stage] = min(hold, holds.get(stage, hold))
        return TimeReport(
            min(filter(None, (self.slowest, other.slowest)), default=None),
            holds,
            max(self.idle_ms, other.idle_ms),
            None
            if self.finish_ms is None or other.finish_ms is None
            else max(self.finish_ms, other.finish_ms),
        )


@dataclass(slots=True)
class EventProgress:
    round: int = 0
    """The last one in which this shard reported."""
    report: TimeReport = field(default_factory=TimeReport)
    sent_ms: dict[str, int] = field(default_factory=lambda: {SOURCES: 0})
    """The earliest signal of each stage since then. A shard that has never reported may have sent any."""
    watermarks_ms: dict[str, int] = field(default_factory=dict)
    """By stage."""
    latest_ms: dict[str, int] = field(default_factory=dict)
    """The latest event of each `topic:partition`."""
    finish_ms: int = 0
    """The time by which all that it has queued is done."""


@dataclass(slots=True)
class OpenSession:
    start_ms: int
    end_ms: int


class Announcement(msgspec.Struct):
    """A record of the event-time topic: what some shards of one role have committed for a round."""

    version: int
    layout: str
    """The app's incarnation and its count of shards. Reports by another count cover other keys."""
    round: int
    role: str
    shards: list[int]
    report: TimeReport
    watermarks_ms: dict[str, int]
    is_asking: bool = False
    """Its sender lacks some reports, so every region repeats its own."""

    @classmethod
    def decode(cls, value: bytes | None) -> "Announcement | None":
        try:
            return msgspec.json.decode(value or b"", type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None


def merged(shards: Iterable[EventProgress]) -> EventProgress:
    """What any shard can go on from, once the keys and partitions of these have moved."""
    result = EventProgress()
    for progress in shards:
        result.finish_ms = max(result.finish_ms, progress.finish_ms)
        raise_all(result.watermarks_ms, progress.watermarks_ms)
        raise_all(result.latest_ms, progress.latest_ms)
    return result


def raise_all(times_ms: dict[str, int], to_ms: dict[str, int]) -> bool:
    """Returns whether any rose."""
    later = {name: time_ms for name, time_ms in to_ms.items() if time_ms > times_ms.get(name, 0)}
    times_ms.update(later)
    return bool(later)


PROGRESS = engine_codec(EventProgress, since=2)
SESSION = engine_codec(OpenSession, since=2)

CODECS: list[VersionedCodec[Any]] = [PROGRESS, SESSION]
