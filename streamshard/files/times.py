"""Dates and times as people write them."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from streamshard.errors import ConfigurationError
from streamshard.files.faults import Unreadable, shown
from streamshard.files.options import ReadOptions

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_ISO = re.compile(
    r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?[0-5]\d)?)?)?|\d{8}(T\d{6}(Z|[+-]\d{4})?)?",
    re.ASCII,
)
_WRITTEN = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]{1,2}"
    r"(?P<b>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]{1,2}(?P<c>\d{1,4})"
    r"(?:(?:t|,? )(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<part>\d+))?)?"
    r" ?(?P<half>[ap]m)? ?(?P<zone>[a-z]{1,5}|(?:utc|gmt)?[+-][\d:]{1,5})?)?",
    re.ASCII,
)
_OFFSET = re.compile(r"(?:utc|gmt)?([+-])([01]?\d|2[0-3])(?::?([0-5]\d))?", re.ASCII)
_NUMBER = re.compile(r"-?\d{1,20}(\.\d{1,20})?", re.ASCII)
_MICROSECONDS = {"s": 10**6, "ms": 10**3, "us": 1}
_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EXCEL_EPOCH = datetime(1899, 12, 30)


def zone_named(name: str) -> tzinfo:
    try:
        return _fixed_zone(name.lower()) or ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ConfigurationError(
            f"--timezone {name!r} is not a time zone known here. Examples: UTC, Europe/Berlin, +05:30."
        ) from None


def _fixed_zone(text: str) -> tzinfo | None:
    if text in ("z", "utc", "gmt"):
        return UTC
    if match := _OFFSET.fullmatch(text):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return timezone(-offset if match[1] == "-" else offset)
    return None


def _written(text: str) -> re.Match[str] | None:
    return _WRITTEN.fullmatch(" ".join(text.lower().split()))


def time_of_day(text: str) -> time:
    try:
        match = _written(f"1970-01-01 {text}")
        if match and match["hour"]:
            return _clock(text, match)
        raise ValueError("write it like 15:30:00 or 3:30 PM")
    except ValueError as error:
        raise Unreadable(f"{shown(text)} is not a time of day: {error}.") from None


def order_evidence(text: str) -> str | None:
    """The order of day and month, if only one makes this a date."""
    match = _written(text)
    if not match or not (match["a"] + match["b"]).isdecimal() or len(match["c"]) != 4:
        return None
    first, second = int(match["a"]), int(match["b"])
    order, day, month = ("dmy", first, second) if first > 12 else ("mdy", second, first)
    try:
        return order if date(int(match["c"]), month, day).day > 12 else None
    except ValueError:
        return None


class Times:
    """Reads one column. `evidence` gives the orders that the whole column shows, each with where."""

    def __init__(self, options: ReadOptions, evidence: Callable[[], dict[str, str]]) -> None:
        self._order = options.date_order
        self._zone = options.timezone
        self._epoch = options.epoch
        self._evidence = evidence

    def to_date(self, text: str) -> date:
        moment = self._read(text)
        if moment.time() != time.min:
            raise Unreadable(f"{shown(text)} has a time of day, and the argument is a date.")
        return moment.date()

    def to_datetime(self, text: str) -> datetime:
        moment = self._read(text)
        if moment.tzinfo:
            return moment
        if self._zone is None:
            raise Unreadable(f"{shown(text)} has no time zone. Name one, as in --timezone UTC.")
        moment = moment.replace(tzinfo=self._zone)
        if moment.utcoffset() != moment.replace(fold=1).utcoffset():
            raise Unreadable(
                f"{shown(text)} happens twice or never in {self._zone}, as the clocks change. "
                "Write its offset after it."
            )
        return moment

    def _read(self, text: str) -> datetime:
        text = text.strip()
        try:
            if self._epoch and _NUMBER.fullmatch(text):
                return self._counted(Decimal(text), self._epoch)
            if _ISO.fullmatch(text):
                return datetime.fromisoformat(text)
            if match := _written(text):
                return datetime.combine(self._day(text, match), _clock(text, match))
        except (ValueError, OverflowError) as error:
            raise Unreadable(f"{shown(text)} is not a date: {error}.") from None
        if _NUMBER.fullmatch(text):
            raise Unreadable(
                f"{shown(text)} is a number. Say what it counts with --epoch s, ms, us or excel."
            )
        raise Unreadable(f"{shown(text)} is not a date. Write it like 2025-03-14 or 2025-03-14T09:30:00Z.")

    @staticmethod
    def _counted(count: Decimal, epoch: str) -> datetime:
        if epoch != "excel":
            return _UNIX_EPOCH + timedelta(microseconds=round(count * _MICROSECONDS[epoch]))
        if count < 61:
            raise ValueError("spreadsheets disagree about days before March 1900")
        return _EXCEL_EPOCH + timedelta(seconds=round(count * 86_400))

    def _day(self, text: str, match: re.Match[str]) -> date:
        parts = match.group("a", "b", "c")
        named = dict(zip(self._order_of(text, *parts), parts, strict=True))
        month = named["m"] if named["m"].isdecimal() else _MONTHS.get(named["m"])
        if month is None or not named["d"].isdecimal() or len(named["y"]) not in (2, 4):
            raise ValueError("it has no day, English month and year")
        year = int(named["y"])
        if len(named["y"]) == 2:
            year += 1900 if year >= 69 else 2000
        return date(year, int(month), int(named["d"]))

    def _order_of(self, text: str, first: str, second: str, third: str) -> str:
        if not first.isdecimal():
            return "mdy"
        if len(first) == 4:
            return "ymd"
        if not second.isdecimal() and len(third) == 4:
            return "dmy"
        if self._order:
            return self._order
        if len(third) != 4:
            raise Unreadable(f"{shown(text)} has a short year. Pass --date-order dmy, mdy or ymd.")
        if int(first) == int(second):
            return "dmy"
        orders = self._evidence()
        if len(orders) == 1:
            return next(iter(orders))
        if min(int(first), int(second)) > 12 or max(int(first), int(second)) > 31:
            raise ValueError("it has no day and month")
        seen = " and ".join(f"{order} on {place}" for order, place in orders.items())
        cause = f"its column has {seen}" if orders else "the day or the month could be first"
        raise Unreadable(f"{shown(text)} is ambiguous: {cause}. Pass --date-order dmy or --date-order mdy.")


def _clock(text: str, match: re.Match[str]) -> time:
    hour = int(match["hour"] or 0)
    if match["half"]:
        if not 1 <= hour <= 12:
            raise ValueError("with AM or PM the hour is 1 to 12")
        hour = hour % 12 + (12 if match["half"] == "pm" else 0)
    zone = _fixed_zone(match["zone"]) if match["zone"] else None
    if match["zone"] and zone is None:
        raise Unreadable(
            f"{shown(text)} ends in a zone name that may mean several zones. "
            "Write an offset such as -05:00, or remove it and pass --timezone."
        )
    microsecond = int((match["part"] or "")[:6].ljust(6, "0"))
    return time(hour, int(match["minute"] or 0), int(match["second"] or 0), microsecond, zone)
