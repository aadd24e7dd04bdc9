"""The checks and the text forms of times and durations."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from typing import Any

import msgspec

from streamshard.codec.avro import binary
from streamshard.codec.types.equal import as_builtin
from streamshard.codec.types.faults import Fault, show, wrong

_MICROSECOND = timedelta(microseconds=1)


def check_datetime(value: Any) -> datetime:
    if type(value) is not datetime:
        return check_datetime(as_builtin(datetime, value))
    if value.tzinfo is UTC and not value.fold:
        return value
    if value.utcoffset() is None:
        raise Fault(f"the datetime {value} is naive; give it a time zone, such as tzinfo=UTC")
    try:
        return value.astimezone(UTC).replace(fold=0)
    except OverflowError:
        raise Fault(f"{value} is outside the years 1 to 9999 in UTC") from None


def check_timedelta(value: Any) -> timedelta:
    if type(value) is not timedelta:
        return check_timedelta(as_builtin(timedelta, value))
    if not binary.MIN_INT <= value // _MICROSECOND <= binary.MAX_INT:
        raise Fault(f"{value} does not fit in 64 bits of microseconds")
    return value


def check_time(value: Any) -> time:
    clock: time = value if type(value) is time else as_builtin(time, value)
    if clock.tzinfo is not None and clock.utcoffset() is None:
        raise Fault(f"the offset of {clock.tzinfo} depends on the date, which a time lacks; use a fixed one")
    return time.fromisoformat(clock.isoformat()) if clock.tzinfo or clock.fold else clock


def time_from_text(value: Any) -> time:
    with suppress(ValueError):
        if type(value) is str and value[2:3] == ":":
            return time.fromisoformat(value)
    raise wrong('a time such as "12:30:00"', value)


def parser(cls: type, label: str, check: Callable[[Any], Any] = lambda value: value) -> Callable[[Any], Any]:
    def parse(value: Any) -> Any:
        try:
            if type(value) is str:
                return check(msgspec.convert(value, cls))
        except (msgspec.ValidationError, ValueError, OverflowError):
            pass
        raise wrong(label, value)

    return parse


_duration_from_text = parser(timedelta, 'a duration such as "PT90S", or seconds', check_timedelta)


def timedelta_from_json(value: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return _duration_from_text(value)
    try:
        return check_timedelta(timedelta(seconds=value))
    except (OverflowError, ValueError):
        raise Fault(f"{show(value)} seconds is not a duration that can be stored") from None
