"""What every format is reduced to: named columns, and rows of cells."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, TypeAlias

from streamshard.files.faults import Unreadable

ABSENT: Any = object()
"""The cell of a record that lacks the field."""

FAULT_COLUMN = "streamshard_fault"
"""Where a file of rejects says what is wrong with each row."""

Row: TypeAlias = tuple[int, Sequence[Any] | Unreadable, Any]
"""Its line or record number, the cells that were asked for, and the original, for `Table.reject`."""


class Table(Protocol):
    description: str
    columns: Sequence[str]
    unit: str
    """What a row's number counts: `line` or `record`."""
    is_typed: bool
    """Whether a cell can be something other than text."""
    implies_decimal_point: bool
    """Whether 1.234 is a fraction here, unless its column shows otherwise."""
    warnings: list[str]
    """Complete once the rows have been read to the end."""
    rejects_suffix: str

    def rows(self, columns: Sequence[str]) -> Iterator[Row]:
        """Raises `InvalidData` at a fault after which rows cannot be told apart."""

    def rejects_header(self) -> str: ...

    def reject(self, original: Any, fault: str) -> str:
        """A row as text that can be corrected and loaded."""


def plain_name(name: str) -> str:
    """`Arr Delay`, `arrDelay` and `arr_delay` are one name."""
    return re.sub(r"[\s_\-.\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


def matching(name: str, columns: Sequence[str]) -> list[str]:
    """The columns that a name can mean. An exact match shuts out the others."""
    exact = [column for column in columns if column == name]
    plain = plain_name(name)
    return exact or [column for column in columns if plain_name(column) == plain]
