"""A field as a column: its type, the types that may stand in for it, and the form of its values.

PostgreSQL gets a batch as one JSON text, whose strings it reads as it reads literals. SQLite gets tuples.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Any, TypeAlias

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from streamshard.codec import Field, ValueCodec
from streamshard.codec.types.scalars import KIND_OF_CLASS, SCALARS
from streamshard.codec.types.shapes import CHOICES, Shape
from streamshard.errors import InvalidData

Convert: TypeAlias = Callable[[Any], Any]
SqlType: TypeAlias = sa.types.TypeEngine[Any]

_JSON = "json"
_NULLS = ("None", "absent")


def _float(value: float) -> float | str:
    return value if math.isfinite(value) else SCALARS["float"].to_json(value)


def _interval(value: timedelta) -> str:
    return f"{value.days} days {value.seconds} seconds {value.microseconds} microseconds"


def _iso(value: Any) -> str:
    text: str = value.isoformat()
    return text


_POSTGRES: dict[str, tuple[SqlType, Convert | None]] = {
    "bool": (sa.Boolean(), None),
    "int": (sa.BigInteger(), None),
    "float": (sa.Double(), _float),
    "str": (sa.Text(), None),
    "bytes": (sa.LargeBinary(), lambda value: "\\x" + value.hex()),
    "Decimal": (sa.Numeric(), None),
    "UUID": (sa.Uuid(), None),
    "date": (sa.Date(), None),
    "datetime": (sa.DateTime(timezone=True), None),
    "timedelta": (postgresql.INTERVAL(), _interval),
    _JSON: (postgresql.JSONB(), None),
}
_SQLITE: dict[str, tuple[SqlType, Convert | None]] = {
    "bool": (sa.Boolean(), None),
    "int": (sa.BigInteger(), None),
    "float": (sa.Double(), lambda value: "NaN" if value != value else value),
    "str": (sa.Text(), None),
    "bytes": (sa.LargeBinary(), None),
    "Decimal": (sa.Text(), str),
    "UUID": (sa.Text(), str),
    "date": (sa.Text(), _iso),
    "datetime": (sa.Text(), _iso),
    "timedelta": (sa.Text(), SCALARS["timedelta"].to_json),
    _JSON: (sa.Text(), lambda value: msgspec.json.encode(value).decode()),
}


@dataclass(frozen=True)
class Column:
    name: str
    was: tuple[str, ...]
    kind: str
    type: SqlType
    steps: tuple[Convert, ...]
    """What makes a value, unless it is None, into what the database is sent."""


def column_of(field: Field, shape: Shape, where: str, *, is_sqlite: bool) -> Column:
    kind = _kind_of(shape)
    sql_type, convert = (_SQLITE if is_sqlite else _POSTGRES)[kind]
    is_as_it_is = all(branch.kind in (kind, *_NULLS) for branch in shape.branches)
    to_json = None if is_as_it_is else ValueCodec(shape, f"{where}.{field.name}").to_json
    return Column(field.name, field.was, kind, sql_type, tuple(filter(None, (to_json, convert))))


def _kind_of(shape: Shape) -> str:
    """An enum is a column of its values, and whatever has no one type is JSON."""
    kinds: set[str] = set()
    for branch in shape.branches:
        if branch.kind in CHOICES:
            kinds.update(KIND_OF_CLASS.get(type(value), _JSON) for value in branch.json_values)
        elif branch.kind == "flag":
            kinds.add("int")
        elif branch.kind in _POSTGRES or branch.kind in _NULLS:
            kinds.add(branch.kind)
        else:
            kinds.add("str" if branch.kind in SCALARS and SCALARS[branch.kind].avro == "string" else _JSON)
    kinds -= set(_NULLS)
    return kinds.pop() if len(kinds) == 1 else _JSON


def fits_postgres(column: Column, found: Any) -> bool:
    """Whether a column of that type keeps each value whole, or else refuses it."""
    found = getattr(found, "data_type", found)  # A domain's.
    is_exact = isinstance(found, sa.Numeric) and not isinstance(found, sa.Float)
    has_microseconds = getattr(found, "precision", None) in (None, 6) and not getattr(found, "fields", None)
    match column.kind:
        case "int":
            return isinstance(found, sa.Integer) or (is_exact and (found.scale or 0) >= 0)
        case "Decimal":
            return is_exact
        case "float":
            return isinstance(found, sa.Double)
        case "str":
            return isinstance(found, sa.String) and not isinstance(found, sa.CHAR)
        case "UUID":
            return isinstance(found, sa.Uuid | sa.Text)
        case "datetime":
            return isinstance(found, sa.DateTime) and found.timezone and has_microseconds
        case "timedelta":
            return isinstance(found, postgresql.INTERVAL) and has_microseconds
        case "json":
            return isinstance(found, sa.JSON)
    return isinstance(found, type(column.type))


def fits_sqlite(column: Column, declared: str) -> bool:
    """SQLite stores anything anywhere, but converts it by the affinity of the column's declared type."""
    declared = declared.upper()
    rules = (("int", "INT"), ("text", "CHAR CLOB TEXT"), ("any", "BLOB"), ("float", "REAL FLOA DOUB"))
    matches = (name for name, words in rules if any(word in declared for word in words.split()))
    affinity = next(matches, "number") if declared not in ("", "ANY") else "any"
    match column.kind:
        case "bool" | "int":
            return affinity in ("any", "int", "number")
        case "float":
            return affinity in ("any", "float", "number")
        case "str" | "Decimal":
            return affinity in ("any", "text")
        case "json":
            return affinity in ("any", "text") or declared.startswith("JSON")
        case "bytes":
            return affinity == "any"
    return affinity in ("any", "text", "number")


def rounding_guard(column: Column, found: Any) -> Convert | None:
    """`NUMERIC(12, 2)` would round what it cannot hold, in silence."""
    found = getattr(found, "data_type", found)
    if column.kind != "Decimal" or found.precision is None:
        return None
    scale = found.scale or 0

    def check(value: Decimal) -> Decimal:
        _, digits, exponent = value.as_tuple()
        if (excess := -int(exponent) - scale) > 0 and any(digits[-excess:]):
            raise InvalidData(
                f"The column {column.name} has {scale} decimal places, and would round {value}."
            )
        return value

    return check
