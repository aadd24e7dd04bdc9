"""The types that hold no other value: for each one its check, its Avro form and its JSON form."""

import base64
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Context, Decimal
from enum import Enum
from fractions import Fraction
from typing import Any
from uuid import UUID

import msgspec

from streamshard.codec.avro import binary
from streamshard.codec.types import times
from streamshard.codec.types.equal import as_builtin, builtin, whole_number
from streamshard.codec.types.faults import Fault, show, wrong

MAX_EXPONENT = 9999
"""Of a Decimal. Without a bound, twelve bytes of input could ask for a number of a billion digits."""

USUAL = {
    "Decimal": f"{{0}}.is_finite() and {-MAX_EXPONENT} <= {{0}}.adjusted() <= {MAX_EXPONENT}",
    "datetime": "{0}.tzinfo is UTC",
}
"""For generated code: tests that most values of a kind pass, which spare them the call of its check."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EPOCH_DAY = _EPOCH.toordinal()
_MICROSECOND = timedelta(microseconds=1)
_QUIET = Context(traps=[])
_NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


class Absent(Enum):
    ABSENT = "absent"


ABSENT = Absent.ABSENT
"""Stands for a key that a TypedDict lacks."""


class Number(float):
    """A JSON number that a float would not print back, with its digits kept for a Decimal."""

    __slots__ = ("literal",)
    literal: str


def _same(value: Any) -> Any:
    return value


def _exactly(cls: type) -> Callable[[Any], Any]:
    return lambda value: value if type(value) is cls else as_builtin(cls, value)


def check_int(value: Any) -> int:
    number = value if type(value) is int else whole_number(value)
    if number is None:
        raise wrong("int", value)
    if not binary.MIN_INT <= number <= binary.MAX_INT:
        raise binary.out_of_range(number)
    return number


def check_float(value: Any) -> float:
    if type(value) is float:
        return value
    if type(value) is Number:
        if math.isinf(value):
            raise Fault(f"{show(value.literal)} is too large for a float")
        return float(value)
    number = builtin(value)
    if type(number) is float:
        return number
    if type(number) not in (int, Decimal, Fraction):
        raise wrong("float", value)
    with suppress(OverflowError, ValueError):
        if float(number) == number:
            return float(number)
    raise Fault(f"expected float, got {type(value).__name__} {show(value)}, which no float holds exactly")


def check_str(value: Any) -> str:
    text: str = value if type(value) is str else as_builtin(str, value)
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise not_unicode(text) from None
    return text


def not_unicode(value: str) -> Fault:
    return Fault(f"{show(value)} has a surrogate, which UTF-8 cannot hold; use bytes")


def _check_decimal(value: Any) -> Decimal:
    if type(value) is not Decimal:
        # Even an exact fraction is refused as a float, or 1.5 would pass a test and 1.1 fail later.
        plain = builtin(value)
        number = plain if type(plain) is Decimal else whole_number(plain)
        if number is None:
            raise wrong("Decimal", value)
        return _check_decimal(Decimal(number))
    if not value.is_finite():
        raise wrong("a finite Decimal", value)
    if not -MAX_EXPONENT <= value.adjusted() <= MAX_EXPONENT:
        raise Fault(f"the exponent of {show(value)} is beyond the limit of {MAX_EXPONENT}")
    return value


def _float_to_json(value: float) -> float | str:
    if math.isfinite(value):
        return value
    return "NaN" if value != value else "Infinity" if value > 0 else "-Infinity"


def _float_from_json(value: Any) -> float:
    return _NOT_FINITE[value] if type(value) is str and value in _NOT_FINITE else check_float(value)


def _decimal_from_json(value: Any) -> Decimal:
    if type(value) is int or type(value) is Decimal:
        return _check_decimal(Decimal(value))
    text = value.literal if type(value) is Number else repr(value) if type(value) is float else value
    if type(text) is not str or not (number := Decimal(text, _QUIET)).is_finite():
        raise wrong('a Decimal such as "12.50"', value)
    return _check_decimal(number)


def _bytes_from_json(value: Any) -> bytes:
    try:
        if type(value) is str:
            return base64.b64decode(value, validate=True)
    except ValueError:
        pass
    raise wrong("bytes in base64", value)


_uuid_from_text = times.parser(UUID, "a UUID")


@dataclass(frozen=True, slots=True)
class Scalar:
    cls: type
    avro: str
    json_schema: dict[str, Any]
    check: Callable[[Any], Any]
    """Returns the value as it will read back, or raises a Fault."""
    from_json: Callable[[Any], Any]
    to_json: Callable[[Any], Any] = _same
    to_avro: Callable[[Any], Any] = _same
    from_avro: Callable[[Any], Any] = _same
    logical_type: str | None = None
    is_plain_text: bool = False
    """Whether a schema calls it a string with a note, so that a reader needs no code for it."""


_check_none = _exactly(type(None))
_check_bool = _exactly(bool)

SCALARS = {
    "None": Scalar(type(None), "null", {"type": "null"}, _check_none, _check_none),
    "bool": Scalar(bool, "boolean", {"type": "boolean"}, _check_bool, _check_bool),
    "int": Scalar(int, "long", {"type": "integer", "format": "int64"}, check_int, check_int),
    "str": Scalar(str, "string", {"type": "string"}, check_str, check_str),
    "float": Scalar(
        float,
        "double",
        {"anyOf": [{"type": "number"}, {"enum": list(_NOT_FINITE)}]},
        check_float,
        _float_from_json,
        _float_to_json,
    ),
    "bytes": Scalar(
        bytes,
        "bytes",
        {"type": "string", "contentEncoding": "base64"},
        _exactly(bytes),
        _bytes_from_json,
        lambda value: base64.b64encode(value).decode(),
    ),
    "Decimal": Scalar(
        Decimal,
        "string",
        {"type": ["string", "number"], "format": "decimal"},
        _check_decimal,
        _decimal_from_json,
        to_json=str,
        to_avro=str,
        from_avro=_decimal_from_json,
    ),
    "UUID": Scalar(
        UUID,
        "string",
        {"type": "string", "format": "uuid"},
        _exactly(UUID),
        _uuid_from_text,
        to_json=str,
        to_avro=str,
        from_avro=_uuid_from_text,
        logical_type="uuid",
    ),
    "date": Scalar(
        date,
        "int",
        {"type": "string", "format": "date"},
        _exactly(date),
        times.parser(date, 'a date such as "2025-03-31"'),
        to_json=date.isoformat,
        to_avro=lambda value: value.toordinal() - _EPOCH_DAY,
        from_avro=lambda days: date.fromordinal(days + _EPOCH_DAY),
        logical_type="date",
    ),
    "datetime": Scalar(
        datetime,
        "long",
        {"type": "string", "format": "date-time"},
        times.check_datetime,
        times.parser(datetime, 'an RFC 3339 time such as "2025-03-31T12:00:00Z"', times.check_datetime),
        to_json=msgspec.to_builtins,
        to_avro=lambda value: (value - _EPOCH) // _MICROSECOND,
        from_avro=lambda micros: _EPOCH + _MICROSECOND * micros,
        logical_type="timestamp-micros",
    ),
    "time": Scalar(
        time,
        "string",
        {"type": "string", "examples": ["12:30:00"]},
        times.check_time,
        times.time_from_text,
        to_json=time.isoformat,
        to_avro=time.isoformat,
        from_avro=times.time_from_text,
        is_plain_text=True,
    ),
    "absent": Scalar(Absent, "null", {}, _exactly(Absent), _exactly(Absent), from_avro=lambda _: ABSENT),
    "timedelta": Scalar(
        timedelta,
        "long",
        {"type": ["string", "number"], "format": "duration"},
        times.check_timedelta,
        times.timedelta_from_json,
        to_json=msgspec.to_builtins,
        to_avro=lambda value: value // _MICROSECOND,
        from_avro=lambda micros: _MICROSECOND * micros,
    ),
}

KIND_OF_CLASS = {scalar.cls: kind for kind, scalar in SCALARS.items()}
