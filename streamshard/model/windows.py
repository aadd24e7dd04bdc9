"""Windows: which spans of event time hold a given instant."""

import bisect
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import TypeAlias
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from streamshard.errors import DeclarationError
from streamshard.model.durations import Duration, declared_ms

Span: TypeAlias = tuple[int, int]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_HOUR_MS = 3_600_000
_DAY_MS = 24 * _HOUR_MS
_LONGEST_MS = 100 * 366 * _DAY_MS
_MOST_OVERLAP = 1_000


@dataclass(frozen=True, slots=True, order=True)
class Window:
    start: datetime
    end: datetime
    """Exclusive."""


class Tumbling:
    """Windows of one size that follow each other, from the Unix epoch or from midnight in `tz`."""

    def __init__(self, size: Duration, tz: str | tzinfo | None = None) -> None:
        self.size_ms = _length_ms(size, "A window's size")
        self.zone = None if tz is None else _zone(tz)
        if self.zone is not None and _DAY_MS % self.size_ms and self.size_ms % _DAY_MS:
            raise DeclarationError(
                f"Windows of {_text(self.size_ms)} cannot start at midnight. With tz, give a size that "
                "divides a day, or whole days."
            )

    def __repr__(self) -> str:
        return f"Tumbling({_text(self.size_ms)}{'' if self.zone is None else f', tz={self.zone}'})"

    def span(self, time_ms: int) -> Span:
        size_ms, zone = self.size_ms, self.zone
        if zone is None:
            start_ms = time_ms - time_ms % size_ms
            return start_ms, start_ms + size_ms
        day = (_EPOCH + time_ms * _MILLISECOND).astimezone(zone).date()
        if time_ms >= _instant_ms(day, _DAY_MS, zone):  # A clock that was set back across midnight.
            day += timedelta(days=1)
        if size_ms >= _DAY_MS:
            day -= timedelta(days=(day - _EPOCH.date()).days % (size_ms // _DAY_MS))
            return _instant_ms(day, 0, zone), _instant_ms(day, size_ms, zone)
        if size_ms > _HOUR_MS:
            edges = sorted(_instant_ms(day, ms, zone) for ms in range(0, _DAY_MS + 1, size_ms))
            index = bisect.bisect(edges, time_ms)
            return edges[index - 1], edges[index]
        # An hour that the clock repeats has windows of its own.
        start_ms = time_ms - (time_ms - _instant_ms(day, 0, zone)) % size_ms
        return start_ms, min(start_ms + size_ms, _instant_ms(day, _DAY_MS, zone))

    def spans(self, time_ms: int) -> list[Span]:
        return [self.span(time_ms)]

    def end_ms(self, start_ms: int) -> int:
        return self.span(start_ms)[1]

    def is_start(self, time_ms: int) -> bool:
        return self.span(time_ms)[0] == time_ms


class Hopping:
    """Windows of one size that start every `step` from the Unix epoch, and so overlap."""

    zone = None

    def __init__(self, size: Duration, step: Duration) -> None:
        self.size_ms = _length_ms(size, "A window's size")
        self.step_ms = _length_ms(step, "A window's step")
        if self.step_ms > self.size_ms:
            raise DeclarationError(f"{self!r} would leave gaps. The size comes first, and then the step.")
        if self.size_ms > _MOST_OVERLAP * self.step_ms:
            raise DeclarationError(
                f"{self!r} would give each message to more than {_MOST_OVERLAP:,} windows. Take a longer "
                "step, or let tumbling windows of the step's size feed it."
            )

    def __repr__(self) -> str:
        return f"Hopping({_text(self.size_ms)}, {_text(self.step_ms)})"

    def spans(self, time_ms: int) -> list[Span]:
        """The latest comes first."""
        starts = range(time_ms - time_ms % self.step_ms, time_ms - self.size_ms, -self.step_ms)
        return [(start_ms, start_ms + self.size_ms) for start_ms in starts]

    def end_ms(self, start_ms: int) -> int:
        return start_ms + self.size_ms

    def is_start(self, time_ms: int) -> bool:
        return time_ms % self.step_ms == 0


class Session:
    """A window that starts with an event, and ends `gap` after its last."""

    zone = None

    def __init__(self, gap: Duration) -> None:
        self.gap_ms = _length_ms(gap, "A session's gap")

    def __repr__(self) -> str:
        return f"Session({_text(self.gap_ms)})"


Windowing: TypeAlias = Tumbling | Hopping | Session


@lru_cache(maxsize=1_024)
def window_of(start_ms: int, end_ms: int, zone: tzinfo | None) -> Window:
    return Window(_local(start_ms, zone), _local(end_ms, zone))


def _local(time_ms: int, zone: tzinfo | None) -> datetime:
    """With the zone's offset as a fixed one, since Python subtracts times of one zone by their digits."""
    instant = _EPOCH + time_ms * _MILLISECOND
    offset = None if zone is None else instant.astimezone(zone).utcoffset()
    return instant if offset is None else instant.astimezone(timezone(offset))


@lru_cache(maxsize=8_192)
def _instant_ms(day: date, clock_ms: int, zone: tzinfo) -> int:
    """When the zone's clock first shows so much past that day's midnight."""
    return (datetime.combine(day, time(), zone) + clock_ms * _MILLISECOND - _EPOCH) // _MILLISECOND


def _zone(tz: str | tzinfo) -> tzinfo:
    if isinstance(tz, ZoneInfo | timezone):
        return tz
    try:
        return ZoneInfo(str(tz))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise DeclarationError(f"There is no time zone {tz!r}. Give a name such as 'Europe/Oslo'.") from None


def _length_ms(duration: Duration, what: str) -> int:
    if (length_ms := declared_ms(duration, what)) > _LONGEST_MS:
        raise DeclarationError(f"{what} may be 100 years at most, not {duration!r}. A number is seconds.")
    return length_ms


def _text(length_ms: int) -> str:
    units = ((_DAY_MS, "d"), (_HOUR_MS, "h"), (60_000, "m"), (1_000, "s"), (1, "ms"))
    return next(f"{length_ms // unit_ms}{name}" for unit_ms, name in units if length_ms % unit_ms == 0)
