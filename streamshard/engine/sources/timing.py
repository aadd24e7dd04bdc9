"""Gives a typed source's function its value, and a timed source's records their times."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from streamshard.engine.environment import Environment
from streamshard.engine.time.clock import ShardClock
from streamshard.engine.time.partitions import PartitionTime
from streamshard.errors import InvalidData
from streamshard.model.durations import to_datetime
from streamshard.model.source import Record
from streamshard.model.source_type import Handler, Source, Timing
from streamshard.wire.event_time import SOURCES
from streamshard.wire.options import HARD, LATE, Event, Options

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_EARLY_MS = 3_600_000


class Late(InvalidData):
    """A record is too far behind."""


class Early(InvalidData):
    """A record is too far ahead of the clock."""


def typed(env: Environment, source: Source) -> Handler:
    handler, parse, read = source.handler, source.parse, _plain_reader(env, source)
    if source.value_type is None:
        return handler
    return lambda context, record: handler(
        context, read(data) if read and (data := record.value) else parse(record)
    )


def _plain_reader(env: Environment, source: Source) -> Callable[[bytes], Any] | None:
    return None if env.registry.is_configured else source.read_json


def timed(
    env: Environment,
    clock: ShardClock,
    source: Source,
    timing: Timing,
    partition: int,
    time: PartitionTime | None,
    watermark_ms: int,
) -> Callable[[Any, Record], Any]:
    """For one run of a partition's records. Those that were redriven have no `time`, and move none."""
    handler, parse, time_of = source.handler, source.parse, source.time_of
    origin, early_ms, is_backfill = (
        f"{source.topic} {partition:06} ",
        clock.wall_ms + _EARLY_MS,
        env.is_backfill,
    )
    lateness_ms, read = timing.lateness_ms, _plain_reader(env, source)
    # Only what runs in order needs to know each event's place.
    is_ordered = any(each.orders_events for each in env.app.entities.values())
    shared = None if is_ordered else Event(HARD, SOURCES, origin)

    def run(context: Any, record: Record) -> Any:
        value = read(data) if read and (data := record.value) else parse(record)
        if time_of is None:
            time_ms = record.timestamp_ms
        else:
            try:
                found = time_of(value)
            except AttributeError:
                if value is not None:
                    raise
                found = None
            try:
                since = found - _EPOCH  # Dividing a timedelta would take twice as long.
                time_ms = since.days * 86_400_000 + since.seconds * 1_000 + since.microseconds // 1_000
            except (TypeError, AttributeError):
                time_ms = _time_ms(found)
        kind, function = HARD, handler
        if time_ms < 0:
            raise InvalidData("The record's time is missing, or before 1970.")
        if time is None:
            kind = LATE
        elif time_ms > early_ms:
            raise Early(f"The record's time is {_text(time_ms)}, more than an hour ahead of the clock.")
        elif time_ms > time.latest_ms and time_ms >= watermark_ms:
            time.latest_ms = time_ms
        elif time_ms < watermark_ms or (time_ms < time.latest_ms - lateness_ms and not is_backfill):
            kind = LATE
            if not is_backfill:
                env.counters["late_records"] += 1
                if timing.late is None:
                    raise _late(time_ms, time, watermark_ms)
                function, value = (
                    timing.late,
                    value if source.parse_late is parse else source.parse_late(record),
                )
        event = shared if shared and kind is HARD else Event(kind, SOURCES, f"{origin}{record.offset:019}")
        context.options = Options(None, None, None, None, time_ms, False, context.options.trace, None, event)
        return function(context, value)

    return run


def _time_ms(found: object) -> int:
    if found is None:
        raise InvalidData("The record's time is missing.")
    time = found
    if isinstance(found, str):
        try:
            time = datetime.fromisoformat(found.strip().upper())
        except ValueError:
            raise InvalidData(f"The record's time cannot be read: {found[:80]!r} is not RFC 3339.") from None
    if not isinstance(time, datetime):
        raise InvalidData(
            f"The record's time cannot be read: {str(found)[:80]} is a {type(found).__name__}, and not a "
            "datetime or RFC 3339 text. Give time= a function that converts it."
        )
    if time.utcoffset() is None:
        raise InvalidData(
            f"The record's time has no zone: {time.isoformat()}. Give time= a function that adds one."
        )
    return (time - _EPOCH) // _MILLISECOND


def _late(time_ms: int, time: PartitionTime, watermark_ms: int) -> Late:
    if time_ms < time.watermark_ms:
        lateness = timedelta(milliseconds=time.timing.lateness_ms)
        why = f"more than {lateness} behind the latest of its partition, {_text(time.latest_ms)}"
    else:
        why = f"behind the watermark, {_text(watermark_ms)}, which went on without its partition"
    return Late(f"The record is late: its time is {_text(time_ms)}, {why}.")


def _text(time_ms: int) -> str:
    return to_datetime(time_ms).isoformat()
