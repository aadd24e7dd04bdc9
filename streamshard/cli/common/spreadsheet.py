"""CSV that a spreadsheet reads as data, never as a formula."""

import re
import sys
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from streamshard.cli.common.output import json_text, printable

_FORMULA = re.compile(r"[\t\r\n]|[\s\x00-\x1f\ufeff]*[-=+@\uff0d\uff1d\uff0b\uff20]")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?([eE][-+]?\d+)?", re.ASCII)
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def print_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    is_terminal = sys.stdout.isatty()
    for row in chain([header], rows):
        line = ",".join(map(_cell, row))
        sys.stdout.write((printable(line) if is_terminal else line) + "\n")


def _cell(value: Any) -> str:
    text = "" if value is None else value if isinstance(value, str) else json_text(value)
    # A Decimal's JSON form is text, and it must stay a number too.
    if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
