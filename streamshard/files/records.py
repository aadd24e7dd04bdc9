"""Formats whose rows are objects with named fields, as a table."""

import base64
import json
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import date, time, timedelta
from functools import lru_cache
from typing import Any, TypeAlias

import msgspec

from streamshard.errors import InvalidData
from streamshard.files.faults import Unreadable, shown
from streamshard.files.limits import MAX_COLUMNS
from streamshard.files.table import ABSENT, Row, matching, plain_name

Record: TypeAlias = tuple[int, dict[str, Any] | Unreadable, str | None]
"""Its number, its fields, and its text if it has one."""

Reader: TypeAlias = Callable[[Sequence[str]], Iterator[Record]]
"""Given the columns that are needed. It may return others too."""

_SAMPLE_RECORDS = 1000


class Records:
    is_typed = True
    implies_decimal_point = True
    rejects_suffix = ".jsonl"

    def __init__(
        self, description: str, unit: str, columns: Sequence[str], read: Reader, mark: str = ""
    ) -> None:
        """`mark` starts the file of rejects."""
        self._mark = mark
        self.description = description
        self.unit = unit
        self.columns = columns
        self.warnings: list[str] = []
        self._read = read

    def rows(self, columns: Sequence[str]) -> Iterator[Row]:
        for number, record, text in self._read(columns):
            if isinstance(record, Unreadable):
                yield number, record, text
                continue
            try:
                cells: list[Any] | Unreadable = [record[column] for column in columns]
            except KeyError:
                cells = _respelt(record, columns)
            yield number, cells, text or record

    def rejects_header(self) -> str:
        return self._mark

    def reject(self, original: Any, fault: str) -> str:
        if isinstance(original, str):
            return original.strip().replace("\r", " ").replace("\n", " ") + "\n"
        return json.dumps(original, default=as_text, ensure_ascii=False) + "\n"


def field_names(name: str, records: Iterator[Record], wanted: Collection[str]) -> list[str]:
    """Reads until each wanted name has been seen: an optional field may be in the last record alone."""
    names: dict[str, None] = {}
    missing = {plain_name(column) for column in wanted}
    spellings: set[str] = set()
    first_fault = None
    for count, (number, record, _) in enumerate(records):
        if isinstance(record, Unreadable):
            first_fault = first_fault or f"{name}, line {number}: {record}"
        elif not record.keys() <= names.keys():
            plains = {column: _plain(column) for column in record if column not in names}
            for column, plain in plains.items():
                if plain in missing or (plain not in spellings and len(names) < MAX_COLUMNS):
                    names[column] = None
            spellings.update(plain for column, plain in plains.items() if column in names)
            missing.difference_update(plains.values())
        if not missing and count >= _SAMPLE_RECORDS:
            break
    if first_fault and not names:
        raise InvalidData(first_fault)
    return list(names)


def as_text(value: object) -> str:
    """The JSON form of what Avro and Parquet have and JSON lacks."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, timedelta):
        return str(msgspec.to_builtins(value))
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _plain(name: str) -> str:
    return _remembered_plain(name) if len(name) < 100 else plain_name(name)


_remembered_plain = lru_cache(maxsize=4096)(plain_name)


def _respelt(record: dict[str, Any], columns: Sequence[str]) -> list[Any] | Unreadable:
    """A record may spell a name otherwise than those before it did."""
    plains = {_plain(name) for name in record}
    cells = []
    for column in columns:
        names = matching(column, list(record)) if column not in record and _plain(column) in plains else []
        if len(names) > 1:
            return Unreadable(f"has both {shown(names[0])} and {shown(names[1])}. Remove one.")
        cells.append(record.get(names[0] if names else column, ABSENT))
    return cells
