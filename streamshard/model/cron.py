"""Cron expressions in a time zone.

The library finds the local times that match, and this module says which instant each one is: a time that
the clock skips is the end of the gap, and one that it repeats is its first occurrence.
"""

import functools
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from streamshard.errors import InvalidValue
from streamshard.wire.stored import Cron

_LONGEST = 500
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * SUN",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_SOME_TIME = datetime(2025, 1, 1)


def parse(expression: object, tz: object, catch_up: object) -> Cron:
    """Raises `InvalidValue` for an expression or a zone that is wrong."""
    if not isinstance(expression, str) or len(expression) > _LONGEST:
        raise InvalidValue(f"cron must be a short text such as '0 9 * * MON-FRI', not {expression!r:.80}.")
    zone = tz.key if isinstance(tz, ZoneInfo) else "UTC" if tz is None or tz is UTC else tz
    if not isinstance(zone, str):
        raise InvalidValue(f"tz must be the name of a zone, such as 'Europe/Berlin', not {tz!r:.80}.")
    if not isinstance(catch_up, bool):
        raise InvalidValue(f"catch_up must be True or False, not {catch_up!r:.80}.")
    return Cron(_checked(expression, zone), zone, catch_up)


def next_ms(cron: Cron, after_ms: int) -> int | None:
    """The first due time that is later. None if there is none in 50 years."""
    zone = _zone(cron.tz)
    instants_ms = (_instant_ms(each, zone) for each in _matches(cron.expression, _local(after_ms, zone)))
    return next((each_ms for each_ms in instants_ms if each_ms > after_ms), None)


def run_ms(cron: Cron, due_ms: int, now_ms: int) -> int:
    """Which run to make now, when the one at `due_ms` is the first that has not been made."""
    zone = _zone(cron.tz)
    if cron.catch_up or (next_ms(cron, due_ms) or now_ms + 1) > now_ms:
        return due_ms
    latest = next(_matches(cron.expression, _local(now_ms, zone), reverse=True), None)
    due_ms = due_ms if latest is None else max(due_ms, _instant_ms(latest, zone))
    # In a repeated hour, later local times have come already.
    while (following_ms := next_ms(cron, due_ms)) is not None and following_ms <= now_ms:
        due_ms = following_ms
    return due_ms


@functools.lru_cache(maxsize=1_024)
def _checked(given: str, zone: str) -> str:
    _zone(zone)
    expression = _SHORTHANDS.get(given.strip().lower()) or " ".join(given.split())
    if next(_matches(expression, _SOME_TIME), None) is None:
        raise InvalidValue(f"The cron expression {given!r} is never due. Check its days and months.")
    return expression


def _matches(expression: str, start: datetime, *, reverse: bool = False) -> Iterator[datetime]:
    from cronsim import CronSim, CronSimError  # An app with no schedule does not load it.

    try:
        return CronSim(expression, start, reverse)
    except CronSimError as error:
        raise InvalidValue(
            f"The cron expression {expression!r} is wrong: {str(error).lower()}. Its fields are minute, "
            "hour, day of the month, month and day of the week, as in '0 9 * * MON-FRI'."
        ) from None


@functools.cache
def _zone(name: str) -> ZoneInfo:
    try:
        if name != "localtime":  # It would differ between regions.
            return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        pass
    raise InvalidValue(
        f"{name!r:.80} is not a time zone that this machine knows. Use a name such as 'Europe/Berlin', "
        "and install tzdata if the system has no zones."
    )


def _local(time_ms: int, zone: ZoneInfo) -> datetime:
    return datetime.fromtimestamp(time_ms // 1000, zone).replace(tzinfo=None, fold=0)


def _instant_ms(local: datetime, zone: ZoneInfo) -> int:
    while _local(time_ms := round(local.replace(tzinfo=zone).timestamp()) * 1000, zone) != local:
        local = local.replace(second=0) + timedelta(minutes=1)
    return time_ms
