"""Data for standard output and notes for standard error. Users' text never controls a terminal."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import msgspec
from rich.cells import cell_len

# Control characters, line and paragraph separators, bidirectional overrides and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_MEASURED_ROWS = 1_000
_WIDEST_COLUMN = 60


def printable(text: str) -> str:
    """One line, with anything that a terminal would act on spelled out."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def note(text: str) -> None:
    """Writes to standard error."""
    sys.stderr.write("".join(f"{printable(line)}\n" for line in text.split("\n")))
    sys.stderr.flush()


def json_text(value: Any) -> str:
    try:
        text = msgspec.json.encode(value, enc_hook=_plain).decode()
    except UnicodeEncodeError:
        text = json.dumps(value, default=str, separators=(",", ":"))
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def print_json(value: Any) -> None:
    sys.stdout.write(json_text(value) + "\n")


def print_rows(rows: Iterable[Mapping[str, Any]], as_json: bool, columns: Sequence[str] | None = None) -> int:
    """Streams JSON Lines, or a table of `columns` (by default, the first row's). Returns the count."""
    count = 0
    if as_json:
        for row in rows:
            print_json(row)
            count += 1
        return count
    rest = iter(rows)
    if (first := next(rest, None)) is None:
        return count
    names = list(columns or first)
    return print_table(names, ([row.get(name) for name in names] for row in chain([first], rest)))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> int:
    """The first rows set the columns' widths. Nothing is cut: a longer cell pushes the next along."""
    rest = iter(rows)
    first = list(islice(rest, _MEASURED_ROWS))
    if not first:
        return 0
    by_column = list(zip(header, *first, strict=True))
    widths = [min(_WIDEST_COLUMN, max(cell_len(_cell(value)) for value in column)) for column in by_column]
    numeric = [all(type(value) in (int, float) or value is None for value in c[1:]) for c in by_column]
    count = -1
    for row in chain([header], first, rest):
        cells = map(_padded, map(_cell, row), widths, numeric)
        sys.stdout.write("  ".join(cells).rstrip(" ") + "\n")
        count += 1
    return count


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _cell(value: Any) -> str:
    return "-" if value is None else printable(value) if isinstance(value, str) else json_text(value)


def _padded(text: str, width: int, is_numeric: bool) -> str:
    padding = " " * (width - (len(text) if text.isascii() else cell_len(text)))
    return padding + text if is_numeric else text + padding


def _plain(value: Any) -> Any:
    """msgspec does not take subclasses of builtins, such as the floats that `parse_json` makes."""
    return float(value) if isinstance(value, float) else str(value)
