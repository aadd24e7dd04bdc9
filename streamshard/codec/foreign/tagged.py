"""Values that keep what their writer's schema says about them, until a declared type asks for them."""

from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from streamshard.codec.types.faults import Fault, show

_DECIMAL_BYTES = 128
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAY = timedelta(days=1)


class Named(dict[str, Any]):
    """An Avro record. `branches` has the fields of each record that its union could have held, by name."""

    __slots__ = ("branches", "name")
    name: str
    branches: Mapping[str, frozenset[str]]


class Logical:
    """A value of a logical type. It is converted only when asked for, so an unwanted one cannot fail."""

    __slots__ = ("_convert", "raw")

    def __init__(self, raw: Any, convert: Callable[[Any], Any]) -> None:
        self.raw = raw
        self._convert = convert

    def value(self) -> Any:
        try:
            return self._convert(self.raw)
        except (ValueError, ArithmeticError, TypeError, LookupError) as error:
            raise Fault(f"cannot read {show(self.raw)} as its schema's type: {error}") from None

    def __repr__(self) -> str:
        return repr(self.raw)


def _instant(per_second: int) -> Callable[[int], datetime]:
    return lambda count: _EPOCH + timedelta(microseconds=count * 1_000_000 // per_second)


def _time(per_second: int) -> Callable[[int], time]:
    def convert(count: int) -> time:
        if not 0 <= count < 86_400 * per_second:
            raise ValueError("it is not within a day")
        return _instant(per_second)(count).time()

    return convert


def _date(days: int) -> date:
    return _EPOCH.date() + _DAY * days


def decimal(data: bytes, scale: int) -> Decimal:
    if len(data) > _DECIMAL_BYTES:
        raise Fault(f"a decimal is longer than the limit of {_DECIMAL_BYTES} bytes")
    return Decimal(f"{int.from_bytes(data, signed=True)}E{-scale}")


VARIABLE_DECIMAL = "VariableScaleDecimal"
CONNECT_DECIMAL = "org.apache.kafka.connect.data.Decimal"

COUNTS: dict[str, Callable[[Any], Any]] = {
    "date": _date,
    "time-millis": _time(10**3),
    "time-micros": _time(10**6),
    "timestamp-millis": _instant(10**3),
    "timestamp-micros": _instant(10**6),
    "timestamp-nanos": _instant(10**9),
    "org.apache.kafka.connect.data.Date": _date,
    "org.apache.kafka.connect.data.Time": _time(10**3),
    "org.apache.kafka.connect.data.Timestamp": _instant(10**3),
    "io.debezium.time.Date": _date,
    "io.debezium.time.Time": _time(10**3),
    "io.debezium.time.MicroTime": _time(10**6),
    "io.debezium.time.NanoTime": _time(10**9),
    "io.debezium.time.Timestamp": _instant(10**3),
    "io.debezium.time.MicroTimestamp": _instant(10**6),
    "io.debezium.time.NanoTimestamp": _instant(10**9),
    "io.debezium.time.MicroDuration": lambda count: timedelta(microseconds=count),
    "io.debezium.time.NanoDuration": lambda count: timedelta(microseconds=count // 1000),
    "timedelta": lambda count: timedelta(microseconds=count),
}
"""What a number stands for, by Avro's logical type, Kafka Connect's name, or our own kind."""


def uuid(data: bytes) -> UUID:
    return UUID(bytes=data)
