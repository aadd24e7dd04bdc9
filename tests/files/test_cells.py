"""Cells become values by their declared type, and what is ambiguous is never guessed."""

import enum
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Literal
from uuid import UUID

import pytest

from streamshard.errors import ConfigurationError
from streamshard.files.times import zone_named
from tests.support.files import Read


class Colour(enum.Enum):
    RED = "r"
    NONE = "none"


@dataclass
class Item:
    price: Decimal
    count: int = 1


def column(hint, *cells, delimiter=";", **options):
    quoted = ('"' + cell.replace('"', '""') + '"' for cell in cells)
    content = f"account{delimiter}x\n" + "".join(f"k{delimiter}{cell}\n" for cell in quoted)
    return Read(content, {"x": hint}, **options)


def values(*args, **options):
    read = column(*args, **options)
    assert read.faults == []
    return [value for _, value in read.good]


MOMENT = datetime(2025, 3, 14, 15, 30, tzinfo=UTC)
SPELLINGS = [
    (int, 1200, ["1200", " +1200 ", "1200.0", "1.2E+03", "1 200", "1'200", "1,200.00", "\uff11200"]),
    (int, -5, ["-5", "\u22125", "(5)", "5-"]),
    (int, 2**63 - 1, ["9223372036854775807"]),
    (int, 1234567, ["1,234,567", "1.234.567", "12,34,567"]),
    (Decimal, Decimal("1234.5"), ["1234.5", "1234,5", "1.234,5", "1,234.5", "1\u00a0234,5"]),
    (Decimal, Decimal("0.123"), ["0.123", "0,123", ".123"]),
    (Decimal, Decimal("12345678901234567890.123456789012"), ["12345678901234567890.123456789012"]),
    (float, 0.25, ["0.25", "0,25", "2.5e-1"]),
    (float, float("inf"), ["inf"]),
    (bool, True, ["true", "TRUE", "Yes", "y", "1"]),
    (bool, False, ["false", "No", "F", "0"]),
    (date, date(2025, 3, 14), ["2025-03-14", "20250314", "2025/3/14", "14.03.2025", "3/14/2025"]),
    (date, date(2025, 3, 4), ["4 Mar 2025", "March 4th, 2025", "04-MAR-2025", "2025-03-04 00:00:00"]),
    (date, date(2025, 3, 3), ["03/03/2025"]),
    (datetime, MOMENT, ["2025-03-14T15:30:00Z", "2025-03-14 21:00+05:30", "2025-03-14 16:30:00 +0100"]),
    (datetime, MOMENT, ["3/14/2025 3:30 PM UTC", "Fri, 14 Mar 2025 15:30:00 GMT"]),
    (timedelta, timedelta(minutes=90), ["5400", "1:30:00", "PT1H30M"]),
    (UUID, UUID(int=10), ["00000000-0000-0000-0000-00000000000a"]),
    (bytes, b"hi", ["aGk="]),
    (Colour, Colour.RED, ["r", "RED", "Red"]),
    (Colour | None, Colour.NONE, ["none"]),
    (Literal[1, "a"], 1, ["1"]),
    (list[int], [1, 2], ["[1, 2]"]),
    (Item, Item(Decimal("1.10")), ['{"price": "1.10"}']),
    (int | str, 7, ["7"]),
    (int | str, "007", ["007"]),
    (int | float, 7, ["7"]),
    (int | float, 7.5, ["7,5"]),
    (int | None, None, ["", " ", "NA", "n/a", "NULL", "NaN", "#N/A"]),
    ((int, 9), 9, ["", "NA"]),
    ((int | None, 9), None, [""]),
    (str | None, None, [""]),
    (str | None, "NA", ["NA"]),
    (time, time(15, 5), ["15:05", " 15:05:00 ", "3:05 PM"]),
    (Path, Path("a/b "), ["a/b "]),
    (str, " null ", [" null "]),
]


@pytest.mark.parametrize(("hint", "value", "cells"), SPELLINGS, ids=[cells[0] for *_, cells in SPELLINGS])
def test_usual_spellings_give_the_value(hint, value, cells):
    for cell in cells:
        (got,) = values(hint, cell)
        assert (got, type(got)) == (value, type(value)), cell


@pytest.mark.parametrize(
    ("hint", "cell", "cause"),
    [
        (int, "1.9", "not a whole number"),
        (int, "1_000", "not a number"),
        (int, "12 kg", "not a number"),
        (int, "9223372036854775808", "64 bits"),
        (int, "1.23457E+15", "rounded by a spreadsheet"),
        (int, "", "is empty"),
        (str, "", "is empty"),
        (int, "NA", "means no value"),
        (int | None, "#DIV/0!", "--null"),
        (int, "1,234", "--decimal"),
        (int, "1.000", "--decimal"),
        (Decimal, "1,234", "--decimal"),
        (Decimal, "1.234", "--decimal"),
        (Decimal, "1,23,4", "not a number"),
        (float, "1e999", "too large"),
        (bool, "maybe", "not true or false"),
        (date, "03/04/2025", "--date-order"),
        (date, "14/03/25", "--date-order"),
        (date, "2025-02-30", "not a date"),
        (date, "2025-03-14 10:00", "time of day"),
        (date, "45730", "--epoch"),
        (datetime, "2025-03-14 10:00", "--timezone"),
        (datetime, "2025-03-14 10:00 CST", "zone name"),
        (timedelta, "1:30", "not a duration"),
        (timedelta, "1e40", "not a duration"),
        (Colour, "blue", "not one of"),
        (list[int], "1, 2", "is not JSON"),
        (list[int], "[1.5]", "x[0]: expected int"),
        (list[int], "[" * 5000, "nested deeper"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_or_ambiguous_cell_names_its_cause(hint, cell, cause):
    (fault,) = column(hint, cell).report.faults
    assert (fault.place, fault.column) == ("line 2", "x")
    assert cause in fault.cause


def test_last_row_of_a_column_can_settle_its_first():
    assert values(Decimal, "1,234", "2,5") == [Decimal("1.234"), Decimal("2.5")]
    assert values(Decimal, "1,234", "2.5") == [1234, Decimal("2.5")]
    assert values(int, "1.234", "1.000.000") == [1234, 1_000_000]
    assert values(date, "03/04/2025", "13/04/2025")[0] == date(2025, 4, 3)
    assert values(date, "03/04/2025", "04/13/2025")[0] == date(2025, 3, 4)
    assert column(date, "03/04/2025", "13/04/2025").report.notes == [
        "Column 'x' is read as with --date-order dmy because of line 3 ('13/04/2025')."
    ]


def test_column_that_contradicts_itself_settles_nothing():
    assert "'.' on line 3 ('2.5') and ',' on line 4" in column(Decimal, "1,234", "2.5", "2,5").faults[0]
    assert column(date, "03/04/2025", "13/04/2025", "04/13/2025").good == []


def test_point_is_decimal_between_commas_unless_the_column_shows_otherwise():
    assert values(Decimal, "1.234", delimiter=",") == [Decimal("1.234")]
    assert values(Decimal, "1.234", "2,5", delimiter=",")[0] == 1234
    assert "--decimal" in column(Decimal, "1,234", delimiter=",").faults[0]
    assert "--decimal" in column(int, "1.000", delimiter=",").faults[0]


@pytest.mark.parametrize(
    ("hint", "cell", "options", "value"),
    [
        (Decimal, "1,234", {"decimal": ","}, Decimal("1.234")),
        (int, "1,234", {"decimal": "."}, 1234),
        (date, "03/04/2025", {"date_order": "dmy"}, date(2025, 4, 3)),
        (date, "03/04/25", {"date_order": "ymd"}, date(2003, 4, 25)),
        (date, "45730", {"epoch": "excel"}, date(2025, 3, 14)),
        (datetime, "1741966200000", {"epoch": "ms"}, MOMENT),
        (datetime, "2025-03-14 16:30", {"timezone": zone_named("Europe/Berlin")}, MOMENT),
        (datetime, "2025-03-14 10:30", {"timezone": zone_named("-05:00")}, MOMENT),
        (datetime, "2025-03-14 15:30Z", {"timezone": zone_named("-05:00")}, MOMENT),
        (int | None, "-999", {"nulls": ("-999",)}, None),
        (str | None, "NA", {"nulls": ("NA",)}, None),
    ],
)
def test_flag_settles_it(hint, cell, options, value):
    assert values(hint, cell, **options) == [value]


def test_cell_that_contradicts_a_flag_is_a_fault():
    assert column(Decimal, "2.5", decimal=",").good == []
    assert column(date, "04/13/2025", date_order="dmy").good == []


@pytest.mark.parametrize("cell", ["2025-03-30 02:30", "2025-10-26 02:30"])
def test_time_in_a_clock_change_is_a_fault(cell):
    assert "twice or never" in column(datetime, cell, timezone=zone_named("Europe/Berlin")).faults[0]


@pytest.mark.parametrize("name", ["Mars/Olympus", "Europe", "../x", ""])
def test_unknown_zone_is_refused(name):
    with pytest.raises(ConfigurationError, match="--timezone"):
        zone_named(name)
