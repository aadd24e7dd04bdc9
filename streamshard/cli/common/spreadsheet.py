"""CSV that a spreadsheet reads as data, never as a formula."""

import sys
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from streamshard.cli.common.output import json_text, printable
from streamshard.files.formulas import as_cell


def print_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    is_terminal = sys.stdout.isatty()
    for row in chain([header], rows):
        line = ",".join(map(_cell, row))
        sys.stdout.write((printable(line) if is_terminal else line) + "\n")


def _cell(value: Any) -> str:
    return as_cell("" if value is None else value if isinstance(value, str) else json_text(value))
