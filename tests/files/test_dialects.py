"""A file as people save it gives the same rows as a clean one."""

import csv
import gzip
import io
from decimal import Decimal

import pytest

from streamshard.errors import ConfigurationError, InvalidData
from streamshard.files.limits import MAX_LISTED_FAULTS, MAX_ROW_CHARS
from tests.support.files import Read, rows

ARGS = {"amount": Decimal, "paid_by": str}
CLEAN = "account,amount,paid_by\n007,12.5,Zoë\nNA,-3,NA\n"
ROWS = [("007", Decimal("12.5"), "Zoë"), ("NA", Decimal(-3), "NA")]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")

SAVED = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip of two members": gzip.compress(CLEAN[:30].encode()) + gzip.compress(CLEAN[30:].encode()),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons and decimal commas": SEMICOLONS,
    "excel's hint": "sep=;\n" + SEMICOLONS,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": CLEAN.replace("\n", "\n\n  \n,,\n"),
    "title": 'Payments, March\nAccount,all\n"unclosed\n\n' + CLEAN,
    "title over semicolons": "One, two, three, four, five\n" + SEMICOLONS,
    "other names": CLEAN.replace("account,amount,paid_by", "ACCOUNT, Amount ,Paid By"),
    "space after commas": 'account, amount, paid_by\n007, 12.5, "Zoë"\nNA, -3, NA\n',
    "empty last column": CLEAN.replace("\n", ",\n"),
    "delimiter after each row": CLEAN.replace("ë\n", "ë,\n").replace("NA\n", "NA,\n"),
    "other order": "paid_by,x,amount,account\nZoë,1,12.5,007\nNA,2,-3,NA\n",
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_saved_file_reads_like_the_clean_one(content):
    assert rows(content, ARGS) == ROWS


def test_title_that_is_the_keys_name_is_not_the_header():
    assert rows("Account\naccount;x\na;1\n", {}) == [("a",)]


def test_keys_are_never_altered():
    keys = ["007", "1.0", "1e3", "NA", "null", " padded ", "=1+1", "e\u0301"]
    read = Read("account\n" + "\n".join(keys) + "\n", {}, nulls=("NA",), key_spaces="keep")
    assert read.good == [(key,) for key in keys]


@pytest.mark.parametrize("key", ["A-100 ", " A-100", "A-100\xa0", "\u200bA-100", "A-100\t"])
def test_key_with_space_around_it_is_a_fault_until_a_flag_decides(key):
    content = f'account,x\nA-100,1\n"{key}",1\n'
    (fault,) = Read(content, {}).faults
    assert fault.startswith("line 3, column 'account'")
    assert "--key-spaces" in fault
    assert rows(content, {}, key_spaces="trim") == [("A-100",), ("A-100",)]
    assert rows(content, {}, key_spaces="keep") == [("A-100",), (key,)]
    assert rows('{"account": "A-100 "}', {}) == [("A-100 ",)]


def test_empty_and_oversize_keys_are_faults():
    assert Read(f"account,x\n,1\n{'é' * 513},1\n", {}).faults == [
        "line 2, column 'account': the key is empty.",
        "line 3, column 'account': the key has 1,026 bytes, and the limit is 1,024.",
    ]


def test_mapping_is_described():
    read = Read("Account,Sum,x\na,1,2\n", {"amount": int, "memo": (str, "-")}, args={"amount": "sum"})
    assert read.good == [("a", 1, "-")]
    assert read.reading.mapping.describe() == [
        "(key)  <- 'Account'",
        "amount <- 'Sum'",
        "memo   <- its default",
        "ignored: 'x'",
    ]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("acount,amount\na,1\n", {}, "no column 'account'. Did you mean 'acount'.*--key"),
        ("account,sum\na,1\n", {}, "no column 'amount'.*--arg amount=COLUMN"),
        ("account,Amount,AMOUNT\na,1,2\n", {}, "more than one column that could be 'amount'"),
        ("account,amount,amount\na,1,2\n", {}, "more than one column"),
        ("account,amount\na,1\n", {"args": {"amout": "amount"}}, "not an argument"),
        ("account:amount\na:1\n", {}, "--delimiter"),
        ("a,1\nb,2\n", {}, "--columns"),
        ("account,amount\na,1\n", {"encoding": "rot13"}, "not a text encoding"),
    ],
)
def test_mapping_that_cannot_work_names_the_flag(content, options, message):
    with pytest.raises(ConfigurationError, match=message):
        Read(content, {"amount": int}, **options)


def test_flags_settle_the_dialect():
    assert rows("account:n\na:1\n", {"n": int}, delimiter=":") == [("a", 1)]
    assert rows("a;1\nb;2\n", {"n": int}, columns=("account", "n")) == [("a", 1), ("b", 2)]


@pytest.mark.parametrize(
    ("key", "encoding"),
    [("Иванов", "cp1251"), ("東京", "shift_jis"), ("Renée", "mac_roman"), ("Dvořák", "cp1250")]
    + [("Zoë", other) for other in ("cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32")],
)
def test_other_encodings_are_refused_until_named(key, encoding):
    content = f"account\n{key}\n".encode(encoding)
    with pytest.raises(InvalidData, match="--encoding"):
        Read(content, {})
    assert rows(content, {}, encoding=encoding) == [(key,)]


def test_byte_that_is_not_utf8_is_found_by_its_line():
    content = "account,x\n" + f"Zoë,{'x' * 1000}\n" * 1100
    with pytest.raises(InvalidData, match=r"line 1102, is not UTF-8.*--encoding"):
        Read(content.encode() + b"Ren\xe9e,x\n", {})


def test_faults_name_line_and_column_after_cells_of_several_lines():
    read = Read(
        'Title\n\naccount,memo,a,b\nk,"x\ny",1,2\nk,m,one,two\nk,m,1\nk,m,1,2,3\n', {"a": int, "b": int}
    )
    assert read.good == [("k", 1, 2)]
    assert [(fault.place, fault.column) for fault in read.report.faults] == [
        ("line 6", "a"),
        ("line 6", "b"),
        ("line 7", None),
        ("line 8", None),
    ]


def test_faults_are_all_counted_and_only_the_first_listed():
    report = Read("account,n\n" + "a,x\n" * 500, {"n": int}).report
    assert (report.bad_rows, report.fault_count, len(report.faults)) == (500, 500, MAX_LISTED_FAULTS)


def test_fault_shows_no_terminal_codes():
    assert "\x1b" not in Read("account,n\na,\x1b[31m\n", {"n": int}).faults[0]


@pytest.mark.parametrize("last", ["b,2", 'b,2,"unfinis'])
def test_cut_off_last_line_is_a_fault(last):
    read = Read("account,n,memo\na,1,x\n" + last, {"n": int})
    assert read.good == [("a", 1)]
    assert read.faults[0].startswith("line 3: the last line is cut off")


def test_last_cell_that_may_be_cut_off_draws_a_note():
    assert "'12' is incomplete" in Read("account,n\na,12", {"n": int}).report.notes[0]


def test_unquoted_decimal_comma_never_shifts_cells():
    read = Read("account,n,memo\na,1,5,\nb,2,\n", {"n": int, "memo": str | None})
    assert read.good == [("b", 2, None)]


def test_totals_and_repeated_headers_are_not_data():
    content = "account,memo\nTotal,x\naccount,memo\nTotal,y\n\n"
    read = Read(content, {"memo": str})
    assert read.good == [("Total", "x")]
    assert "repeats the header" in read.faults[0]
    assert "--keep-totals" in read.faults[1]
    assert Read(content, {"memo": str}, keep_totals=True).good == [("Total", "x"), ("Total", "y")]


def test_row_over_the_record_limit_is_a_fault():
    (fault,) = Read(f"account,memo\na,{'x' * 200_000}\n", {"memo": str}).faults
    assert "limit is 10,000" in fault


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: b"", "is empty"),
        (lambda: b"PK\x03\x04....", "zip archive or a spreadsheet"),
        (lambda: gzip.compress(CLEAN.encode())[:-12], "cut off"),
        (lambda: gzip.compress(CLEAN.encode())[:-8] + bytes(8), "damaged gzip"),
        (lambda: CLEAN.encode() + "é".encode()[:1], "cut off"),
        (lambda: CLEAN + 'a,1,"x\nb,2,y\n', "line 4: a quote is never closed"),
        (lambda: CLEAN + 'a,1,"x\nb,2,"y"\n', "line 4: a quote runs on into line 5"),
        (lambda: CLEAN + "x" * (MAX_ROW_CHARS + 1), "line 4: longer than the limit"),
        (
            lambda: CLEAN + 'a,1,"' + ("x" * 9999 + "\n") * 500,
            "line 4: a quote is still open after the limit",
        ),
    ],
)
def test_file_whose_rows_cannot_be_told_apart_is_refused_whole(make, message):
    with pytest.raises(InvalidData, match=message):
        Read(make(), ARGS)


def test_rejects_load_once_corrected():
    content = 'Title\naccount;amount;paid_by\na;1;x\nZoë;one;"two\nlines"\nc;3'.encode("cp1252")
    rejects = Read(content, ARGS, encoding="cp1252").rejects
    corrected = rejects.replace(";one;", ";1,5;").replace("c;3", "c;3;z")
    assert rows(corrected, ARGS, encoding="cp1252") == [("Zoë", Decimal("1.5"), "two\nlines"), ("c", 3, "z")]


@pytest.mark.parametrize(
    ("header", "delimiter", "options"),
    [
        ("account,n,=memo\n", ",", {}),
        ("account;n;=memo\n", ";", {}),
        ("", "\t", {"columns": ("account", "n", "=memo")}),
    ],
)
def test_rejects_hold_no_formula_and_load_back_unchanged(header, delimiter, options):
    texts = ["=1+1", "+49 30", "-x", "@A1", "'=1", "''=1", "'plain", "\t=1", " =1", "-5", 'a;"b",\n=c']
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows(["=key", "bad", text] for text in texts)
    arguments, options = {"n": int, "memo": str}, {"args": {"memo": "=memo"}, **options}
    once = Read(header + file.getvalue(), arguments, **options).rejects
    for rejects in (once, Read(once, arguments, **options).rejects):
        cells = [cell for row in csv.reader(io.StringIO(rejects), delimiter=delimiter) for cell in row]
        assert len(cells) == 4 * (len(texts) + 1)
        assert [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))] == ["-5"]
        corrected = rejects.replace(f"{delimiter}bad{delimiter}", f"{delimiter}1{delimiter}")
        assert rows(corrected, arguments, **options) == [("=key", 1, text) for text in texts]


def test_misquoted_line_is_saved_as_text_and_stays_a_fault():
    rejects = Read('account\na\n"=b"c\n', {}).rejects
    assert list(csv.reader(io.StringIO(rejects)))[1][0].endswith('The line was: "=b"c')
    assert Read(rejects, {}).report.bad_rows == 1
