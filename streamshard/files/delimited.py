"""CSV, TSV and their relatives."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from streamshard.errors import InvalidData
from streamshard.files.faults import Unreadable, counted, shown
from streamshard.files.formulas import as_cell, from_cell
from streamshard.files.header import find_header
from streamshard.files.limits import MAX_ROW_CHARS
from streamshard.files.options import ReadOptions
from streamshard.files.table import FAULT_COLUMN, Row
from streamshard.files.text import Text

_KINDS = {",": "CSV", ";": "CSV with semicolons", "\t": "TSV"}
_TOTALS = re.compile(r"((grand |sub-?)?totals?|sum|summe|gesamt|totale|totaal)\s*:?", re.IGNORECASE)
_SAMPLE_ROWS = 50


class Delimited:
    unit = "line"
    is_typed = False

    def __init__(self, text: Text, options: ReadOptions, wanted: Collection[str]) -> None:
        # The csv module's limit is global, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
        self._text = text
        self._keeps_totals = options.keep_totals
        self._header = header = find_header(text, options, wanted)
        self.columns: Sequence[str] = header.names
        self._is_guarded = options.is_guarded
        self._is_rejects = FAULT_COLUMN in header.names
        self.implies_decimal_point = header.delimiter == ","
        self.rejects_suffix = ".tsv" if header.delimiter == "\t" else ".csv"
        self.warnings: list[str] = []
        kind = _KINDS.get(header.delimiter, f"text split at {header.delimiter!r}")
        place = f", header on line {header.first_line}" if header.first_line > 1 else ""
        self.description = f"{kind}, {text.encoding}{place}"
        self._named = max((index + 1 for index, name in enumerate(header.names) if name), default=0)
        self._width = self._row_width()

    def rows(self, columns: Sequence[str]) -> Iterator[Row]:
        indexes = [self.columns.index(column) for column in columns]
        names, width, named = self._header.names, self._width, self._named
        # Each row is held until the next is read, since the last has checks of its own.
        held: Row | None = None
        held_cells: list[str] = []
        for number, cells, raw in self._split():
            picked: Sequence[str] | Unreadable
            if isinstance(cells, Unreadable):
                picked, cells = cells, []
            elif len(cells) == width == named and cells != names and "\ufeff" not in raw:
                picked = [cells[index] for index in indexes]
            else:
                picked = self._fault(cells, raw) or [cells[index] for index in indexes]
            if held:
                yield held
            held, held_cells = (number, picked, raw), cells
        if held:
            yield self._last(held, held_cells, indexes)

    def rejects_header(self) -> str:
        # The mark makes spreadsheets, and a load with the same --encoding, read the file as UTF-8.
        names = [*self.columns[: self._width], *[""] * (self._width - len(self.columns))]
        return "\ufeff" + self._rejected_line(FAULT_COLUMN, names)

    def reject(self, original: Any, fault: str) -> str:
        try:
            cells = next(self._reader([original]))
        except csv.Error:
            # Any split of it would be a guess, and would load as if it were right.
            return self._rejected_line(f"{fault} The line was: {original.rstrip()}", [""] * self._width)
        return self._rejected_line(fault, cells)

    def _rejected_line(self, fault: str, cells: Sequence[str]) -> str:
        delimiter = self._header.delimiter
        is_earlier_fault = self.columns[0] == FAULT_COLUMN
        return delimiter.join(as_cell(cell, delimiter) for cell in [fault, *cells[is_earlier_fault:]]) + "\n"

    def _reader(self, lines: Iterable[str]) -> Iterator[list[str]]:
        header = self._header
        reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=header.is_spaced, strict=True)
        return map(_unguarded, reader) if self._is_rejects or self._is_guarded else reader

    def _split(self) -> Iterator[tuple[int, list[str] | Unreadable, str]]:
        """The rows below the header that are not blank, each with its first line's number and its text."""
        header = self._header
        number = header.last_line + 1
        taken: list[str] = []

        def feed() -> Iterator[str]:
            size = 0
            for line in islice(self._text.lines(), header.last_line, None):
                size = size + len(line) if taken else len(line)
                if size > MAX_ROW_CHARS:
                    raise self._lost(number, f"is still open after the limit of {MAX_ROW_CHARS:,} characters")
                taken.append(line)
                yield line

        reader = self._reader(feed())
        while True:
            try:
                for cells in reader:
                    if cells and (cells[0].strip() or "".join(cells).strip()):
                        yield number, cells, "".join(taken)
                    number += len(taken)
                    taken.clear()
                return
            except csv.Error as error:
                yield number, self._misquoted(number, taken, "end of data" in str(error)), taken.pop()
                number += 1

    def _misquoted(self, number: int, lines: list[str], is_at_end: bool) -> Unreadable:
        if len(lines) > 1:
            last = number + len(lines) - 1
            how = "is never closed, so the file may be cut off" if is_at_end else f"runs on into line {last}"
            raise self._lost(number, how)
        if is_at_end:
            return Unreadable("the last line is cut off inside quotes.")
        return Unreadable('text follows a closing quote. Inside quotes, write a quote as "".')

    def _lost(self, number: int, how: str) -> InvalidData:
        return InvalidData(
            f"{self._text.name}, line {number}: a quote {how}. The rows after it cannot be told apart. "
            "Close the quote."
        )

    def _row_width(self) -> int:
        """The header's, unless the rows agree on more or fewer empty cells at the end."""
        widths = [
            len(cells) if isinstance(cells, list) and not "".join(cells[self._named :]).strip() else 0
            for _, cells, _ in islice(self._split(), _SAMPLE_ROWS)
        ]
        agree = len(widths) > 1 and len(set(widths)) == 1 and widths[0] >= self._named
        return widths[0] if agree and self._header.first_line else len(self.columns)

    def _fault(self, cells: list[str], raw: str) -> Unreadable | None:
        count, expected = counted(len(cells), "cell"), self._width
        if len(cells) < expected:
            missing = f" It stops before column {shown(self.columns[len(cells)])}." * (
                len(cells) < self._named
            )
            if not raw.endswith(("\n", "\r")):
                return Unreadable(f"the last line is cut off, with {count} of {expected}.{missing}")
            return Unreadable(f"has {count}, and should have {expected}.{missing}")
        if len(cells) > expected:
            return Unreadable(
                f"has {count}, and should have {expected}. "
                f"Put quotes around a value that has {self._header.delimiter!r} in it."
            )
        if len(cells) > 1 and [cell.strip().lstrip("\ufeff") for cell in cells] == self.columns:
            return Unreadable("repeats the header. Remove it.")
        if extra := "".join(cells[self._named :]).strip():
            return Unreadable(
                f"has {shown(extra)} after the last named column. Name that column, or clear it."
            )
        return None

    def _last(self, row: Row, cells: list[str], indexes: list[int]) -> Row:
        number, picked, raw = row
        if isinstance(picked, Unreadable):
            return row
        label = next(cell.strip() for cell in cells if cell.strip())
        if not self._keeps_totals and (_TOTALS.fullmatch(label) or _TOTALS.fullmatch(picked[0].strip())):
            return number, Unreadable("looks like a row of totals. Remove it, or pass --keep-totals."), raw
        if len(cells) - 1 in indexes and not raw.endswith(("\n", "\r", '"')):
            self.warnings = [
                f"Line {number} has no line end. If the file was cut off, {shown(cells[-1])} is incomplete."
            ]
        return row


def _unguarded(cells: list[str]) -> list[str]:
    return list(map(from_cell, cells))
