"""A value that is not of the declared class is accepted if it equals one that is, with nothing lost."""

from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID

from streamshard.codec.types.faults import wrong

_MAX_EXACT = 2**53
_QUIET = Context(traps=[])
_CLOCK = ("hour", "minute", "second", "microsecond", "tzinfo")


def builtin(value: Any) -> Any:
    """An instance of a subclass, such as a StrEnum's member, or a numpy scalar, as its plain equal."""
    if value is None or type(value) is bool:
        return value
    if type(value).__module__ == "numpy" and getattr(value, "ndim", 1) == 0 and value.dtype.kind in "biuf":
        return value.item()
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int.__int__(value)
    if isinstance(value, float):
        return float.__float__(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    with suppress(ValueError, TypeError, ArithmeticError):  # Such as pandas' NaT.
        if (plain := _plain_object(value)) == value:
            return plain
    return value


def as_builtin(cls: type, value: Any) -> Any:
    plain = builtin(value)
    if type(plain) is not cls:
        raise wrong("None" if cls is type(None) else cls.__name__, value)
    return plain


def _plain_object(value: Any) -> Any:
    if isinstance(value, datetime):
        clock = [getattr(value, name) for name in _CLOCK]
        return datetime(value.year, value.month, value.day, *clock, fold=value.fold)
    if isinstance(value, date):
        return date(value.year, value.month, value.day)
    if isinstance(value, time):
        return time(*(getattr(value, name) for name in _CLOCK))
    if isinstance(value, timedelta):
        return timedelta(value.days, value.seconds, value.microseconds)
    if isinstance(value, Decimal):
        return Decimal(value)
    if isinstance(value, UUID):
        return UUID(int=value.int)
    raise TypeError


def whole_number(value: Any) -> int | None:
    """The int that a number equals. A float beyond 2**53 may have been rounded already, so it equals none."""
    if isinstance(value, float) and (literal := getattr(value, "literal", None)):  # It came from JSON.
        value = Decimal(literal, _QUIET)
    else:
        value = builtin(value)
    if type(value) is int:
        return value
    if type(value) is float:
        return int(value) if value.is_integer() and abs(value) <= _MAX_EXACT else None
    is_small = type(value) is Fraction or (
        type(value) is Decimal and value.is_finite() and abs(value.adjusted()) < 30
    )
    return int(value) if is_small and int(value) == value else None
