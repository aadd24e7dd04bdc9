"""A cell as the value of an argument, by the argument's declared type."""

import enum
import re
from collections.abc import Callable
from datetime import date, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, TypeAlias
from uuid import UUID

from streamshard.codec import ValueCodec
from streamshard.codec.types.scalars import SCALARS, Number
from streamshard.errors import InvalidValue
from streamshard.files import jsonfile
from streamshard.files.evidence import Evidence
from streamshard.files.faults import Unreadable, shown
from streamshard.files.numerals import Numerals, decimal_evidence, whole_number
from streamshard.files.options import ReadOptions
from streamshard.files.records import as_text
from streamshard.files.table import ABSENT, Table
from streamshard.files.times import Times, order_evidence, time_of_day

Converter: TypeAlias = Callable[[Any], Any]
"""Raises `Unreadable` or `InvalidValue`."""

NO_VALUE = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "nil", "\\n"])
"""In lower case. They count only where the type has no such value, so never for text."""

_BOOLEANS = dict.fromkeys(["true", "t", "yes", "y", "on", "1", "wahr", "ja", "vrai", "oui"], True)
_BOOLEANS |= dict.fromkeys(["false", "f", "no", "n", "off", "0", "falsch", "nein", "faux", "non"], False)
_CLOCK_TIME = re.compile(r"(?:(\d{1,6}) days?,? )?(\d{1,7}):([0-5]\d):([0-5]\d(?:\.\d+)?)", re.ASCII)
_NUMBER_KINDS = ("int", "float", "Decimal")


class Cells:
    """Reads one column for one argument."""

    def __init__(
        self,
        codec: ValueCodec,
        default: Callable[[], Any] | None,
        column: str,
        table: Table,
        options: ReadOptions,
        evidence: Evidence,
    ) -> None:
        self._codec = codec
        self._default = default
        branches = codec.shape.branches
        self._shapes = [shape for shape in branches if shape.kind != "None"]
        self._is_optional = len(self._shapes) < len(branches) or codec.shape.kind == "Json"
        self._kinds = kinds = [shape.kind for shape in self._shapes]
        self._kind = kinds[0] if len(kinds) == 1 else None
        is_empty_a_value = table.is_typed and not {"str", "bytes", "Json"}.isdisjoint(kinds)
        self._nulls = frozenset(options.nulls if is_empty_a_value else ("", *options.nulls))
        self._parse = self._parser(column, table, options, evidence)
        self.read: Converter = self._from_any if table.is_typed else self._from_text

    def _from_text(self, cell: str) -> Any:
        if cell in self._nulls:
            return self._no_value(cell)
        try:
            return self._parse(cell)
        except (Unreadable, InvalidValue):
            if cell.strip().lower() in NO_VALUE or cell.strip() in self._nulls:
                return self._no_value(cell)
            raise

    def _from_any(self, cell: Any) -> Any:
        kind = self._kind
        if type(cell) is str:
            return self._from_text(cell)
        if cell is None or cell is ABSENT:
            return self._no_value(cell)
        if type(cell) in (int, float, Number, Decimal):
            return self._from_number(cell)
        if isinstance(cell, date | UUID) and kind in ("date", "datetime", "str"):
            return self._parse(as_text(cell))
        if isinstance(cell, bytes) and kind == "str":
            try:
                return cell.decode()
            except UnicodeError:
                raise Unreadable("has bytes that are not UTF-8 text.") from None
        return self._codec.from_json(_builtins(cell))

    def _from_number(self, cell: Any) -> Any:
        kind = self._kind
        text = cell.literal if type(cell) is Number else str(cell)
        if text in self._nulls or (text == "nan" and kind != "float"):
            return self._no_value(text)
        if kind == "int":
            return whole_number(_decimal(text))
        if kind in ("date", "datetime") or (type(cell) is int and kind in ("str", "bool")):
            return self._parse(text)
        return self._codec.from_json(float(cell) if kind == "float" and type(cell) is Decimal else cell)

    def _no_value(self, cell: Any) -> Any:
        if self._is_optional and not (cell is ABSENT and self._default):
            return None
        if self._default:
            return self._default()
        if cell is ABSENT or cell is None:
            what = "is null" if cell is None else "is missing"
        else:
            what = f"{shown(cell)} means no value" if cell.strip() else "is empty"
        raise Unreadable(f"{what}, but {self._codec.where} cannot be None and has no default.")

    def _parser(self, column: str, table: Table, options: ReadOptions, evidence: Evidence) -> Converter:
        kind, kinds, codec = self._kind, self._kinds, self._codec
        if kind == "timedelta" or (kinds and set(kinds) <= set(_NUMBER_KINDS)):
            marks = evidence.about(column, "--decimal", decimal_evidence)
            return self._number_parser(Numerals(options.decimal, marks, table.implies_decimal_point))
        if kind in ("date", "datetime"):
            times = Times(options, evidence.about(column, "--date-order", order_evidence))
            return times.to_date if kind == "date" else times.to_datetime
        if kind == "str":
            return str
        if kind == "time":
            return time_of_day
        if kind == "Path":
            return codec.from_json
        if kind == "bool":
            return _boolean
        if kind in ("enum", "literal"):
            return partial(_choice, _spellings(self._shapes[0].members))
        if kind in ("UUID", "bytes") or (kind in SCALARS and SCALARS[kind].avro == "string"):
            return lambda text: codec.from_json(text.strip())
        is_json_string = table.is_typed and ("str" in kinds or "Json" in kinds)
        return codec.from_json if is_json_string else self._from_json_text

    def _number_parser(self, numerals: Numerals) -> Converter:
        if self._kind == "timedelta":
            return partial(_duration, numerals, self._codec)
        if self._kind == "int":
            return numerals.to_int
        parse: Converter = numerals.to_decimal if "Decimal" in self._kinds else numerals.to_float
        if "int" not in self._kinds:
            return parse
        return lambda text: numerals.to_int(text) if text.removeprefix("-").isdecimal() else parse(text)

    def _from_json_text(self, text: str) -> Any:
        """In a union, text that is not JSON for any branch can still be the string form of one."""
        try:
            value = jsonfile.parse(text)
        except Unreadable as error:
            if self._kind or (text.lstrip().startswith(("[", "{")) and "str" not in self._kinds):
                raise Unreadable(f"{shown(text)} {error}") from None
            return self._codec.from_json(text)
        if "str" not in self._kinds:
            return self._codec.from_json(value)
        try:
            return text if value is None or isinstance(value, str) else self._codec.from_json(value)
        except InvalidValue:
            return text


def _decimal(text: str) -> Decimal:
    try:
        return Decimal(text)
    except ArithmeticError:
        raise Unreadable(f"{shown(text)} is too large a number.") from None


def _boolean(text: str) -> bool:
    value = _BOOLEANS.get(text.strip().lower())
    if value is None:
        raise Unreadable(f"{shown(text)} is not true or false, yes or no, or 1 or 0.")
    return value


def _duration(numerals: Numerals, codec: ValueCodec, text: str) -> Any:
    if text.strip().lstrip("-").startswith("P"):
        return codec.from_json(text.strip())
    if match := _CLOCK_TIME.fullmatch(text.strip()):
        days, hours, minutes, seconds = (float(part or 0) for part in match.groups())
        return timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)
    if ":" in text:
        raise Unreadable(f"{shown(text)} is not a duration. Write seconds, 1:30:00 or PT1H30M.")
    return codec.from_json(numerals.to_float(text))


def _spellings(members: list[Any]) -> dict[str, Any]:
    """A value wins over another member's name."""
    names = {member.name: member for member in members if isinstance(member, enum.Enum)}
    return names | {str(getattr(member, "value", member)): member for member in members}


def _choice(spellings: dict[str, Any], text: str) -> Any:
    if text in spellings:
        return spellings[text]
    alike = {value for name, value in spellings.items() if name.casefold() == text.strip().casefold()}
    if len(alike) != 1:
        raise Unreadable(f"{shown(text)} is not one of {', '.join(list(spellings)[:20])}.")
    return alike.pop()


def _builtins(cell: Any) -> Any:
    """What Avro or Parquet gave, in the form that JSON would have given it."""
    if isinstance(cell, dict):
        return dict(zip(cell, map(_builtins, cell.values()), strict=True))
    if isinstance(cell, list | tuple):
        return list(map(_builtins, cell))
    return cell if cell is None or isinstance(cell, str | int | float) else as_text(cell)
