"""Cells that a spreadsheet would run as formulas, and the apostrophe that keeps them text."""

import re

_FORMULA = re.compile(r"[\t\r\n]|[\s\x00-\x1f\ufeff]*[-=+@\uff0d\uff1d\uff0b\uff20]")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?([eE][-+]?\d+)?", re.ASCII)
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def as_cell(text: str, delimiter: str = ",") -> str:
    """A formula that already has apostrophes before it gains one too, so `from_cell` can always undo this."""
    if _is_formula(text.lstrip("'")):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if delimiter in text or _NEEDS_QUOTES.search(text) else text


def from_cell(cell: str) -> str:
    """For a cell whose quotes are already removed."""
    return cell[1:] if cell.startswith("'") and _is_formula(cell.lstrip("'")) else cell


def _is_formula(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _NEGATIVE_NUMBER.fullmatch(text)
