"""Reads Avro of any writer's schema into plain values.

fastavro trusts a payload's counts and recurses without a check, so a few bytes could hang or crash a region.
Here each value is paid for from a budget.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias

from streamshard.codec.avro import binary
from streamshard.codec.foreign import tagged
from streamshard.codec.foreign.tagged import Logical, Named
from streamshard.codec.json.text import parse_json
from streamshard.codec.types.faults import MAX_DEPTH, Fault, show, too_deep, unreadable
from streamshard.codec.types.scalars import ABSENT
from streamshard.errors import InvalidData

MAX_VALUES = 1_000_000
_VALUES_PER_BYTE = 32
_SPARE_VALUES = 10_000
_RECORD_COST = 4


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
    "float": lambda cursor: binary.FLOAT.unpack(cursor.take(4))[0],
    "double": _primitive(binary.read_double),
    "bytes": _primitive(binary.read_bytes),
    "string": _text,
}


_KIND, _AS = "streamshard.kind", "streamshard.as"
_UNWRAPPED: dict[str, Callable[[Any], Any]] = {
    "branch": lambda record: record["value"],
    "root": lambda record: record["root"],
    "deque": lambda record: record["items"],
    "row": lambda record: list(record.values()),
    "dict": lambda entries: {_hashable(entry["key"]): entry["value"] for entry in entries},
    "Json": parse_json,
}
"""For a schema that streamshard wrote: the value behind each form that Avro made it use."""


class AvroReader:
    """`references` are schemas that define names for this one, each after those that it needs."""

    def __init__(self, definition: Any, references: Iterable[Any], where: str) -> None:
        self._where = where
        self._named: dict[str, _Read] = {}
        self._is_bytes = definition in ("bytes", {"type": "bytes"})
        self._records: dict[_Read, tuple[str, frozenset[str]]] = {}
        try:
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
        except (Fault, ValueError, LookupError, TypeError, RecursionError) as error:
            raise unreadable(self._where, error) from None
        return value

    def _compile(self, schema: Any, namespace: str) -> _Read:
        if isinstance(schema, list):
            return self._union([self._compile(branch, namespace) for branch in schema])
        if isinstance(schema, str):
            return _PRIMITIVES.get(schema) or self._named.get(f"{namespace}.{schema}") or self._named[schema]
        kind = schema["type"]
        if kind in ("array", "map"):
            item = self._compile(schema["items" if kind == "array" else "values"], namespace)
            return _interpreted(schema, _blocks(item, kind == "map"))
        if kind not in ("record", "error", "enum", "fixed"):
            return _interpreted(schema, self._compile(kind, namespace))
        name = schema["name"]
        if "." not in name and (namespace := schema.get("namespace", namespace)):
            name = f"{namespace}.{name}"
        inner, _, short = name.rpartition(".")
        fields: list[tuple[str, _Read]] = []
        if kind == "enum":
            read = _choice(
                [_constant(symbol) for symbol in schema.get("streamshard.values", schema["symbols"])]
            )
        elif kind == "fixed":
            read = _interpreted(schema, _fixed(int(schema["size"])))
        else:
            short = str(schema.get("streamshard.name", short))
            read = _interpreted(schema, plain := _record(short, fields))
            if read is plain:
                self._records[read] = short, frozenset(str(each["name"]) for each in schema["fields"])
        self._named[name] = read
        fields += [
            (str(each.get("streamshard.name", each["name"])), self._compile(each["type"], inner))
            for each in schema.get("fields", ())
        ]
        return read

    def _union(self, branches: list[_Read]) -> _Read:
        records = dict(self._records[branch] for branch in branches if branch in self._records)
        choose = _choice(branches)
        if len(records) < 2:
            return choose

        def read(cursor: _Cursor) -> Any:
            if type(value := choose(cursor)) is Named:
                value.branches = records
            return value

        return read


def _hashable(key: Any) -> Any:
    if isinstance(key, dict):
        return tuple(map(_hashable, key.values()))
    return tuple(map(_hashable, key)) if isinstance(key, list) else key


def _constant(value: Any) -> _Read:
    return lambda cursor: value


def _fixed(size: int) -> _Read:
    return lambda cursor: cursor.take(size)


def _choice(branches: list[_Read]) -> _Read:
    def read(cursor: _Cursor) -> Any:
        index, cursor.at = binary.read_index(cursor.data, cursor.at, len(branches))
        return branches[index](cursor)

    return read


def _record(title: str, fields: list[tuple[str, _Read]]) -> _Read:
    alone: dict[str, frozenset[str]] = {}

    def read(cursor: _Cursor) -> dict[str, Any]:
        cursor.spend(len(fields) + _RECORD_COST)
        cursor.enter()
        record = Named()
        record.name, record.branches = title, alone
        for name, field in fields:
            record[name] = field(cursor)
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


def _interpreted(schema: dict[str, Any], read: _Read) -> _Read:
    """As Avro specifies, an unknown logical type is read as the type beneath it."""
    if unwrap := _UNWRAPPED.get(str(schema.get(_KIND) or schema.get(_AS))):
        return lambda cursor: unwrap(read(cursor))
    if schema.get(_AS) == "absent":
        return _constant(ABSENT)
    convert = conversion(schema)
    return read if convert is None else lambda cursor: Logical(read(cursor), convert)


def conversion(schema: dict[str, Any]) -> Callable[[Any], Any] | None:
    kind, names = schema["type"], [str(schema.get(key)) for key in ("logicalType", "connect.name", _KIND)]
    if kind in ("int", "long"):
        return next((tagged.COUNTS[name] for name in names if name in tagged.COUNTS), None)
    if kind in ("bytes", "fixed") and ("decimal" in names or tagged.CONNECT_DECIMAL in names):
        scale = schema.get("scale", schema.get("connect.parameters", {}).get("scale", 0))
        return partial(tagged.decimal, scale=int(scale))
    if kind == "record" and schema["name"].rpartition(".")[2] == tagged.VARIABLE_DECIMAL:
        return lambda record: tagged.decimal(record["value"], record["scale"])
    return tagged.uuid if kind == "fixed" and "uuid" in names else None
