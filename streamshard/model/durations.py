"""Users' durations and times, as milliseconds. Rounding is upward, so nothing happens early."""

import functools
import math
from datetime import UTC, datetime, timedelta
from typing import TypeAlias

from streamshard.errors import DeclarationError, InvalidValue
from streamshard.wire.options import LATEST_MS

Duration: TypeAlias = timedelta | float
"""A `timedelta`, or seconds."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EXACT = (timedelta, int, float)
_MILLISECOND = timedelta(milliseconds=1)


def duration_ms(duration: object, what: str, *, positive: bool = False) -> int:
    if isinstance(duration, timedelta):
        seconds = duration.total_seconds()
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        seconds = duration
    else:
        raise InvalidValue(f"{what} must be a timedelta or seconds, not {type(duration).__name__}.")
    if not seconds >= 0 or (positive and seconds == 0):
        raise InvalidValue(f"{what} must {'be positive' if positive else 'not be negative'}: {duration!r}.")
    if seconds * 1000 > LATEST_MS:
        raise InvalidValue(f"{what} is too long: {duration!r}.")
    return max(math.ceil(round(seconds * 1000, 3)), int(positive))


def declared_ms(duration: object, what: str) -> int:
    """A positive duration in a declaration."""
    try:
        return duration_ms(duration, what, positive=True)
    except InvalidValue as error:
        raise DeclarationError(str(error)) from None


@functools.lru_cache(maxsize=256)
def _delay_ms(delay: Duration) -> int:
    return duration_ms(delay, "delay")


def due_ms(now_ms: int, delay: Duration | None, at: datetime | None) -> int | None:
    if delay is not None and at is not None:
        raise InvalidValue("Give delay or at, not both.")
    if delay is not None:
        due = now_ms + (_delay_ms(delay) if type(delay) in _EXACT else duration_ms(delay, "delay"))
        return due if due < LATEST_MS else LATEST_MS
    if at is None:
        return None
    if not isinstance(at, datetime):
        raise InvalidValue(f"at must be a datetime, not {type(at).__name__}.")
    if at.utcoffset() is None:
        raise InvalidValue(f"at has no time zone: {at.isoformat()}. Add one, such as tzinfo=UTC.")
    return min(max(0, -((_EPOCH - at) // _MILLISECOND)), LATEST_MS)


def to_datetime(time_ms: int) -> datetime:
    return _EPOCH + min(max(time_ms, 0), LATEST_MS) * _MILLISECOND
