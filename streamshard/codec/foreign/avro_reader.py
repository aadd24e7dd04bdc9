"""Reads Avro of any writer's schema into plain values.

fastavro trusts a payload's counts and recurses without a check, so a few bytes could hang or crash a region.
Here each value is paid for from a budget.
"""

import struct
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, TypeAlias
from uuid import UUID

from streamshard.codec.avro import avsc, binary
from streamshard.codec.avro.trees import read_tree, tree_to_plain
from streamshard.codec.types.faults import MAX_DEPTH, Fault, show, too_deep, unreadable
from streamshard.errors import InvalidData

MAX_VALUES = 1_000_000
_VALUES_PER_BYTE = 32
_SPARE_VALUES = 10_000
_RECORD_COST = 4
_DECIMAL_BYTES = 128
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FLOAT = struct.Struct("<f")


class _Cursor:
    __slots__ = ("at", "budget", "data", "depth")

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.at = self.depth = 0
        self.budget = min(len(data) * _VALUES_PER_BYTE + _SPARE_VALUES, MAX_VALUES)

    def spend(self, cost: int) -> None:
        self.budget -= cost
        if self.budget < 0:
            raise Fault(f"it holds more values than its size allows, or than the limit of {MAX_VALUES:,}")

    def enter(self) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise too_deep()

    def take(self, size: int) -> bytes:
        if not 0 <= size <= len(self.data) - self.at:
            raise IndexError
        self.at += size
        return self.data[self.at - size : self.at]


_Read: TypeAlias = Callable[[_Cursor], Any]


def _primitive(read: Callable[[bytes, int], tuple[Any, int]]) -> _Read:
    def primitive(cursor: _Cursor) -> Any:
        value, cursor.at = read(cursor.data, cursor.at)
        return value

    return primitive


_long = _primitive(binary.read_long)
_text = _primitive(binary.read_text)
_PRIMITIVES: dict[str, _Read] = {
    "null": lambda cursor: None,
    "boolean": _primitive(binary.read_bool),
    "int": _long,
    "long": _long,
    "float": lambda cursor: _FLOAT.unpack(cursor.take(4))[0],
    "double": _primitive(binary.read_double),
    "bytes": _primitive(binary.read_bytes),
    "string": _text,
}


def _time(microseconds: int) -> str:
    return time.isoformat((_EPOCH + timedelta(microseconds=microseconds)).time())


_LOGICAL: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("int", "date"): lambda days: date(1970, 1, 1) + timedelta(days=days),
    ("int", "time-millis"): lambda count: _time(count * 1000),
    ("long", "time-micros"): _time,
    ("long", "timestamp-millis"): lambda count: _EPOCH + timedelta(milliseconds=count),
    ("long", "timestamp-micros"): lambda count: _EPOCH + timedelta(microseconds=count),
    ("long", "timestamp-nanos"): lambda count: _EPOCH + timedelta(microseconds=count // 1000),
    ("fixed", "uuid"): lambda data: UUID(bytes=data),
}


class AvroReader:
    """`references` are schemas that define names for this one, each after those that it needs."""

    def __init__(self, definition: Any, references: Iterable[Any], where: str) -> None:
        self._where = where
        self._named: dict[str, _Read] = {}
        self._is_bytes = definition in ("bytes", {"type": "bytes"})
        is_ours = isinstance(definition, dict) and definition.get(avsc.FORMAT) == avsc.FORMAT_VERSION
        try:
            self._shape = avsc.shape_of_definition(definition, {}) if is_ours else None
            for reference in references:
                self._compile(reference, "")
            self._read = self._compile(definition, "")
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
            raise InvalidData(f"{where} is not a valid Avro schema: {show(error)}") from None

    def read(self, data: bytes) -> Any:
        if self._is_bytes:  # Confluent's serialisers write these with no length.
            return data
        cursor = _Cursor(data)
        try:
            value = self._read(cursor)
            binary.check_end(data, cursor.at)
        except (Fault, IndexError, ValueError, ArithmeticError, RecursionError) as error:
            raise unreadable(self._where, error) from None
        if self._shape is None:
            return value
        return tree_to_plain(self._shape, read_tree(self._shape, data, self._where, at=0))

    def _compile(self, schema: Any, namespace: str) -> _Read:
        if isinstance(schema, list):
            return _choice([self._compile(branch, namespace) for branch in schema])
        if isinstance(schema, str):
            return _PRIMITIVES.get(schema) or self._named.get(f"{namespace}.{schema}") or self._named[schema]
        kind = schema["type"]
        if kind in ("array", "map"):
            return _blocks(
                self._compile(schema["items" if kind == "array" else "values"], namespace), kind == "map"
            )
        if kind not in ("record", "error", "enum", "fixed"):
            return _logical(schema, self._compile(kind, namespace))
        name = schema["name"]
        if "." not in name and (namespace := schema.get("namespace", namespace)):
            name = f"{namespace}.{name}"
        fields: list[tuple[str, _Read]] = []
        if kind == "enum":
            read = _choice([_constant(symbol) for symbol in schema["symbols"]])
        else:
            read = _logical(schema, _fixed(int(schema["size"]))) if kind == "fixed" else _record(fields)
        self._named[name] = read
        inner = name.rpartition(".")[0]
        fields += [
            (str(each["name"]), self._compile(each["type"], inner)) for each in schema.get("fields", ())
        ]
        return read


def _constant(value: str) -> _Read:
    return lambda cursor: value


def _fixed(size: int) -> _Read:
    return lambda cursor: cursor.take(size)


def _choice(branches: list[_Read]) -> _Read:
    def read(cursor: _Cursor) -> Any:
        index, cursor.at = binary.read_index(cursor.data, cursor.at, len(branches))
        return branches[index](cursor)

    return read


def _record(fields: list[tuple[str, _Read]]) -> _Read:
    def read(cursor: _Cursor) -> dict[str, Any]:
        cursor.spend(len(fields) + _RECORD_COST)
        cursor.enter()
        record = {name: field(cursor) for name, field in fields}
        cursor.depth -= 1
        return record

    return read


def _blocks(item: _Read, is_map: bool) -> _Read:
    def read(cursor: _Cursor) -> Any:
        cursor.enter()
        items: list[Any] = []
        while count := _long(cursor):
            if count < 0:
                _long(cursor)
            cursor.spend(abs(count))
            items += [(_text(cursor), item(cursor)) if is_map else item(cursor) for _ in range(abs(count))]
        cursor.depth -= 1
        return dict(items) if is_map else items

    return read


def _logical(schema: dict[str, Any], read: _Read) -> _Read:
    """As Avro specifies, an unknown logical type is read as the type beneath it."""
    kind, logical = schema["type"], schema.get("logicalType")
    if logical == "decimal" and kind in ("bytes", "fixed"):
        scale = int(schema.get("scale", 0))
        return lambda cursor: _decimal(read(cursor), scale)
    convert = _LOGICAL.get((kind, logical)) if isinstance(kind, str) and isinstance(logical, str) else None
    return read if convert is None else lambda cursor: convert(read(cursor))


def _decimal(data: bytes, scale: int) -> Decimal:
    if len(data) > _DECIMAL_BYTES:
        raise Fault(f"a decimal is longer than the limit of {_DECIMAL_BYTES} bytes")
    return Decimal(f"{int.from_bytes(data, signed=True)}E{-scale}")
