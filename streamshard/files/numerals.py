"""Numbers as people write them."""

import math
import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal

from streamshard.files.faults import Unreadable, shown


def _notation(point: str, group: str) -> re.Pattern[str]:
    grouped = (
        rf"[1-9]\d{{0,2}}(?P<group>[{group} '\u2019])(?:\d{{2}}(?P=group))*\d{{3}}(?:(?P=group)\d{{3}})*"
    )
    return re.compile(
        rf"(?=[{point}]?\d)(?P<whole>\d*|{grouped})(?:[{point}](?P<part>\d*))?(?P<power>[eE][+-]?\d{{1,4}})?",
        re.ASCII,
    )


_NOTATIONS = {".": _notation(".", ","), ",": _notation(",", ".")}
_PLAIN = re.compile(r"-?\d+(\.(\d{1,2}|\d{4,}))?", re.ASCII)
_FULL_WIDTH = re.compile("[\uff01-\uff5e\u00a0\u2009\u202f]")
_NOT_FINITE = {"inf", "+inf", "-inf", "infinity", "+infinity", "-infinity"}
_ROUNDED_FROM = 10**11
"""Spreadsheets save a number of this size as 1.23457E+11, without its last digits."""


def readings(text: str) -> dict[str, Decimal]:
    """The value under each decimal mark with which the text is a number."""
    text = _FULL_WIDTH.sub(lambda char: unicodedata.normalize("NFKC", char[0]), text).strip()
    sign, digits = _signed(text.replace("\u2212", "-"))
    found = {}
    for mark, notation in _NOTATIONS.items():
        if match := notation.fullmatch(digits):
            whole = match["whole"].replace(match["group"], "") if match["group"] else match["whole"]
            found[mark] = Decimal(f"{sign}{whole or 0}.{match['part'] or ''}{match['power'] or ''}")
    return found


def decimal_evidence(text: str) -> str | None:
    """The decimal mark, if only one makes this a number."""
    found = readings(text) if "," in text or "." in text else {}
    return next(iter(found)) if len(found) == 1 else None


def _signed(text: str) -> tuple[str, str]:
    if text.startswith(("-", "+")):
        return text[0], text[1:]
    if text.startswith("(") and text.endswith(")"):
        return "-", text[1:-1]
    return ("-", text[:-1]) if text.endswith("-") else ("", text)


class Numerals:
    """Reads one column. `evidence` gives the marks that the whole column shows, each with where."""

    def __init__(self, mark: str | None, evidence: Callable[[], dict[str, str]], implies_point: bool) -> None:
        self._mark = mark
        self._evidence = evidence
        self._implies_point = implies_point

    def to_int(self, text: str) -> int:
        if len(text) < 19 and text.removeprefix("-").isdecimal():
            return int(text)
        value = self._read(text, implies_point=False)
        number = whole_number(value)
        if abs(number) >= _ROUNDED_FROM and int(value.as_tuple().exponent) > 0:
            raise Unreadable(f"{shown(text)} may have been rounded by a spreadsheet. Write all its digits.")
        return number

    def to_decimal(self, text: str) -> Decimal:
        if self._mark != "," and _PLAIN.fullmatch(text):
            return Decimal(text)
        return self._read(text, self._implies_point)

    def to_float(self, text: str) -> float:
        if self._mark != "," and len(text) < 300 and _PLAIN.fullmatch(text):
            return float(text)
        if text.strip().lower() in _NOT_FINITE:
            return float(text)
        number = float(self._read(text, self._implies_point))
        if math.isinf(number):
            raise Unreadable(f"{shown(text)} is too large for a float.")
        return number

    def _read(self, text: str, implies_point: bool) -> Decimal:
        found = readings(text)
        if not found:
            raise Unreadable(f"{shown(text)} is not a number. If it means no value, pass it to --null.")
        if self._mark:
            if self._mark not in found:
                raise Unreadable(f"{shown(text)} is not a number with --decimal '{self._mark}'.")
            return found[self._mark]
        if "." in found and found["."] == found.get(",", found["."]):
            return found["."]
        return found[self._settle(text, found, implies_point)]

    def _settle(self, text: str, found: dict[str, Decimal], implies_point: bool) -> str:
        marks = self._evidence()
        if len(marks) == 1 and (mark := next(iter(marks))) in found:
            return mark
        if marks:
            seen = " and ".join(f"'{mark}' on {place}" for mark, place in marks.items())
            raise Unreadable(
                f"{shown(text)} is in a column whose decimal mark is {seen}. Pass --decimal . or --decimal ,"
            )
        if implies_point and "," not in text:
            return "."
        choices = " or ".join(f"{value} (--decimal {mark})" for mark, value in found.items())
        raise Unreadable(f"{shown(text)} is ambiguous: it could be {choices}.")


def whole_number(value: Decimal) -> int:
    if not value.is_finite() or value != value.to_integral_value():
        raise Unreadable(f"{shown(value)} is not a whole number.")
    if not -(2**63) <= value < 2**63:
        raise Unreadable(f"{shown(value)} does not fit in 64 bits.")
    return int(value)
