"""Finds the header of delimited text, and with it the delimiter.

The header is the line near the top that has the most of the names that we are looking for. Unlike counting
separators, this is not misled by a title, or by decimal commas in a file of semicolons.
"""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from streamshard.errors import ConfigurationError, InvalidData
from streamshard.files.formulas import from_cell
from streamshard.files.limits import MAX_COLUMNS, MAX_LINES_ABOVE_HEADER, MAX_ROW_CHARS
from streamshard.files.options import ReadOptions
from streamshard.files.table import FAULT_COLUMN, plain_name
from streamshard.files.text import Text

_DELIMITERS = ",;\t|"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[\r\n]*', re.IGNORECASE)
_REJECTS = re.compile(rf'"?{FAULT_COLUMN}"?([^"\r\n])')
_MAX_HEADER_LINES = 20


class Header(NamedTuple):
    names: list[str]
    delimiter: str
    is_spaced: bool
    """Whether a space after a delimiter belongs to the delimiter."""
    first_line: int
    last_line: int
    """Both 0 if the names are the user's."""


def find_header(text: Text, options: ReadOptions, wanted: Collection[str]) -> Header:
    """If no line has a wanted name, the widest one, so that the error can list its columns."""
    lines = _top_lines(text)
    hint = _EXCEL_HINT.fullmatch(lines[0])
    delimiters = options.delimiter or (hint[1] if hint else _DELIMITERS)
    # A file of rejects has a header, even if its source had none.
    if (start := _REJECTS.match(lines[0])) and (rejects := next(_candidates(lines, start[1]), None)):
        return rejects._replace(names=list(map(from_cell, rejects.names)))
    if options.columns:
        return _given(text, lines, delimiters, options.columns)
    key, names = plain_name(options.key), {plain_name(name) for name in wanted}

    def rank(header: Header) -> tuple[bool, int, bool, int, int]:
        found = names.intersection(map(plain_name, header.names))
        # A line of data must not win for being wider, or the rows above it would be taken for a title.
        earliness = -header.first_line if found else 0
        return key in found, len(found), len(header.names) > 1, earliness, len(header.names)

    header = max(_candidates(lines, delimiters), key=rank, default=None)
    if header is None:
        raise InvalidData(
            f"{text.name} has no header of at most {MAX_COLUMNS:,} columns in its first "
            f"{MAX_LINES_ABOVE_HEADER} lines. Add one, or name the columns with --columns."
        )
    return header


def _top_lines(text: Text) -> list[str]:
    lines, size = [], 0
    for line in islice(text.lines(), MAX_LINES_ABOVE_HEADER + 1):
        lines.append(line)
        size += len(line)
        if size > MAX_ROW_CHARS:
            break
    return lines


def _candidates(lines: list[str], delimiters: str) -> Iterator[Header]:
    for index, line in enumerate(lines):
        for delimiter in delimiters if line.strip() else "":
            gaps = line.rstrip().rstrip(delimiter).split(delimiter, MAX_COLUMNS)[1:]
            is_spaced = bool(gaps) and all(gap.startswith(" ") for gap in gaps)
            reader = csv.reader(
                lines[index : index + _MAX_HEADER_LINES],
                delimiter=delimiter,
                skipinitialspace=is_spaced,
                strict=True,
            )
            try:
                cells = next(reader)
            except csv.Error:
                continue
            if len(cells) <= MAX_COLUMNS:
                names = [cell.strip() for cell in cells]
                yield Header(names, delimiter, is_spaced, index + 1, index + reader.line_num)


def _given(text: Text, lines: list[str], delimiters: str, names: Sequence[str]) -> Header:
    fitting = {row.delimiter for row in _candidates(lines, delimiters) if len(row.names) == len(names)}
    if len(delimiters) > 1 and len(names) > 1 and len(fitting) != 1:
        amount = "More than one" if fitting else "No usual"
        raise ConfigurationError(
            f"{amount} delimiter splits {text.name} into the {len(names)} columns of --columns. "
            "Name every column, and the delimiter with --delimiter."
        )
    return Header(list(names), fitting.pop() if len(fitting) == 1 else delimiters[0], False, 0, 0)
