"""JSON, Avro and Parquet, told apart by content and read in bounded memory."""

import gzip
import io
import json
import sys
import tracemalloc
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal

import fastavro
import pyarrow
import pyarrow.parquet
import pytest

from streamshard.errors import ConfigurationError, InvalidData
from streamshard.files import avrofile, jsonfile
from streamshard.files.limits import MAX_ROW_CHARS
from streamshard.files.options import ReadOptions
from streamshard.files.reading import Reading
from streamshard.files.source import open_path
from tests.support.files import Read, rows, target

RECORDS = [{"account": "007", "n": 1}, {"account": "Zoë", "n": -2}]
ROWS = [("007", 1), ("Zoë", -2)]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
MOMENT = datetime(2025, 3, 14, 15, 30, tzinfo=UTC)


@dataclass
class Item:
    price: Decimal
    weight: float


def avro(records, codec="null", **types):
    fields = [{"name": name, "type": kind} for name, kind in {"account": "string", **types}.items()]
    file = io.BytesIO()
    fastavro.writer(file, {"type": "record", "name": "Row", "fields": fields}, records, codec)
    return file.getvalue()


def parquet(table):
    file = io.BytesIO()
    pyarrow.parquet.write_table(table, file)
    return file.getvalue()


FORMATS = {
    "json lines": LINES,
    "json lines, crlf and blanks": LINES.replace("\n", "\r\n \r\n"),
    "objects on one line": LINES.replace("\n", " "),
    "json lines, names respelt": LINES.replace('"n": -2', '"N": "-2"'),
    "array": json.dumps(RECORDS),
    "array, indented": json.dumps(RECORDS, indent=2).encode("utf-8-sig"),
    "objects, indented": "".join(json.dumps(record, indent=2) for record in RECORDS),
    "parquet": parquet(pyarrow.Table.from_pylist(RECORDS)),
    **{
        f"avro, {codec}": avro(RECORDS, codec, n="long")
        for codec in ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"]
    },
}


@pytest.mark.parametrize("content", FORMATS.values(), ids=FORMATS)
def test_format_is_told_by_content_gzipped_or_not(content):
    content = content.encode() if isinstance(content, str) else content
    assert rows(content, {"n": int}) == ROWS
    assert rows(gzip.compress(content), {"n": int}) == ROWS


@pytest.mark.parametrize("title", ["[Export]", "#" * 80, '# {"source": 1}'])
def test_title_is_not_taken_for_json(title):
    assert rows(title + "\naccount,n\na,1\n", {"n": int}) == [("a", 1)]


def test_json_numbers_keep_their_digits():
    line = '{"account": 7, "a": 0.12345678901234567890123, "b": 0.1, "c": 3.0, '
    line += '"d": {"price": "1.10", "weight": 0.1}}'
    assert rows(line, {"a": Decimal, "b": float, "c": int, "d": Item}) == [
        ("7", Decimal("0.12345678901234567890123"), 0.1, 3, Item(Decimal("1.10"), 0.1))
    ]


def test_json_tells_absent_from_null_and_from_empty_text():
    lines = '{"account": "a"}\n{"account": "b", "x": null}\n{"account": "c", "x": ""}\n'
    assert rows(lines, {"x": (str | None, "default")}) == [("a", "default"), ("b", None), ("c", "")]


def test_optional_field_that_first_appears_late_is_not_missed():
    lines = '{"account": "a"}\n' * 1500 + '{"account": "b", "n": 5}\n'
    assert rows(lines, {"n": (int, 0)})[-1] == ("b", 5)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"account": "b", "n": 1.5}\n', "column 'n': '1.5' is not a whole number"),
        ('{"account": "b", "n": true}\n', "column 'n'"),
        ('{"account": "b", "n": 1e999999999}\n', "column 'n'"),
        ('{"account": "b"}\n', "column 'n': is missing"),
        ('{"account": 1.50, "n": 1}\n', "a key is text"),
        ('{"account": "\\ud800", "n": 1}\n', "not valid Unicode"),
        ('{"account": "b", "n": 1, "n": 2}\n', "'n' twice"),
        ('{"account": "b" "n": 1}\n', "character 17"),
        ('{"account": "b", "n": ' + "9" * 5000 + "}\n", "too long"),
        ('{"account": "b", "n": ' + "[" * 100_000 + "}\n", "nested deeper"),
        ("[1]\n", "must be an object"),
        ('{"account": "b", "n', "cut off"),
    ],
    ids=lambda value: value[:40],
)
def test_bad_json_line_is_one_fault(line, cause):
    read = Read(LINES + line, {"n": int})
    assert read.good == ROWS
    (fault,) = read.faults
    assert fault.startswith("line 3")
    assert cause in fault


def test_array_reads_the_same_wherever_its_buffer_ends(monkeypatch):
    records = [{"account": 'a"\\😀]' * n, "n": 10**n, "x": [None, True, -1.5e-7, {}]} for n in range(1, 5)]
    content = json.dumps([*records, 12345, {"account": "z", "n": "x"}], indent=1)
    line = content[: content.index("12345")].count("\n") + 1
    for size in range(1, 70):
        monkeypatch.setattr(jsonfile, "_READ_CHARS", size)
        read = Read(content, {"n": int})
        assert read.good == [(record["account"], record["n"]) for record in records]
        assert [fault.place for fault in read.report.faults] == [f"line {line}", f"line {line + 1}"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: json.dumps(RECORDS)[:-1], "cut off"),
        (lambda: json.dumps(RECORDS)[:-8], "cut off"),
        (lambda: json.dumps(RECORDS) + "[]", "more text follows"),
        (lambda: '[{"account": "a"},\n {"account" "b"}]', "line 2, character 13"),
        (lambda: '[{"account": "' + "x" * MAX_ROW_CHARS + '"}]', "longer than the limit"),
        (lambda: '[{"account": ' + "[" * 500_000, "nested deeper"),
    ],
)
def test_broken_array_is_refused_whole(make, message):
    with pytest.raises(InvalidData, match=message):
        Read(make(), {})


def test_json_rejects_load_once_corrected():
    rejects = Read(json.dumps([*RECORDS, {"account": "c", "n": "one"}], indent=2), {"n": int}).rejects
    assert rows(rejects.replace('"one"', "1"), {"n": int}) == [("c", 1)]


def test_avro_logical_types_arrive_as_themselves_and_survive_as_rejects():
    types = {
        "at": {"type": "long", "logicalType": "timestamp-micros"},
        "day": {"type": "int", "logicalType": "date"},
        "price": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 3},
        "blob": "bytes",
        "tags": {"type": "array", "items": "double"},
    }
    record = {
        "at": MOMENT,
        "day": date(2025, 3, 4),
        "price": Decimal("1.234"),
        "blob": b"\xff",
        "tags": [0.1],
    }
    arguments = {"at": datetime, "day": date, "price": Decimal, "blob": bytes, "tags": list[float]}
    read = Read(avro([{"account": "a", **record}, {"account": "", **record}], **types), arguments)
    assert read.good == [("a", *record.values())]
    assert read.faults == ["record 2, column 'account': the key is empty."]
    assert rows(read.rejects.replace('""', '"a"'), arguments) == read.good


def test_avro_cut_anywhere_in_a_block_is_refused():
    header, whole = avro([], n="long"), avro(RECORDS * 40, n="long")
    for size in [10, *range(len(header) + 1, len(header) + 8), len(whole) - 17, len(whole) - 1]:
        with pytest.raises(InvalidData, match="cut off"):
            Read(whole[:size], {"n": int})


def test_avro_snappy_checksum_is_checked():
    with pytest.raises(InvalidData, match="checksum"):
        Read(avro(RECORDS, "snappy", n="long").replace(b"007", b"008"), {"n": int})


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_avro_block_over_the_limit_is_refused(codec, monkeypatch):
    monkeypatch.setattr(avrofile, "MAX_AVRO_BLOCK_BYTES", 4_000_000 if codec == "xz" else 100_000)
    with pytest.raises(InvalidData, match="over the limit"):
        Read(avro([{"account": "x" * (avrofile.MAX_AVRO_BLOCK_BYTES + 1)}], codec), {})


def test_avro_values_without_a_bound_are_refused():
    with pytest.raises(InvalidData, match="no bound"):
        Read(avro([], x={"type": "array", "items": "null"}), {})
    header = avro([], next=["null", "Row"])
    body = b"\x02a\x02" * 200_000 + b"\x02a\x00"
    block = io.BytesIO()
    fastavro.schemaless_writer(block, "bytes", body)
    with pytest.raises(InvalidData, match="nested deeper"):
        Read(header + b"\x02" + block.getvalue() + header[-16:], {})
    assert rows(avro([{"account": "a", "next": {"account": "b"}}], next=["null", "Row"]), {}) == [("a",)]


@pytest.mark.parametrize(
    ("module", "name", "extra"),
    [("cramjam", "avro, snappy", "avro-codecs"), ("pyarrow", "parquet", "parquet")],
)
def test_missing_extra_is_named(module, name, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigurationError, match=rf"streamshard\[{extra}\]"):
        Read(FORMATS[name], {})


def test_parquet_time_with_no_zone_needs_one():
    at = pyarrow.array([int(MOMENT.timestamp()) * 10**9 + 1], pyarrow.timestamp("ns"))
    content = parquet(pyarrow.table({"account": ["a"], "at": at}))
    assert "--timezone" in Read(content, {"at": datetime}).faults[0]
    assert rows(content, {"at": datetime}, timezone=UTC) == [("a", MOMENT)]


def test_cut_off_parquet_is_refused():
    with pytest.raises(InvalidData, match="cut off"):
        Read(FORMATS["parquet"][:-20], {})


WIDE = {"account": "a", "pad": "x" * 20_000}
GROWING = {
    "csv": lambda count: ("account,pad\n" + f"a,{WIDE['pad']}\n" * count).encode(),
    "json lines": lambda count: ((json.dumps(WIDE) + "\n") * count).encode(),
    "json array": lambda count: json.dumps([WIDE] * count).encode(),
    "avro": lambda count: avro([WIDE] * count, pad="string"),
}


@pytest.mark.parametrize("make", GROWING.values(), ids=GROWING)
def test_memory_does_not_grow_with_the_file(make, tmp_path):
    def peak(count):
        (tmp_path / "f").write_bytes(make(count))
        tracemalloc.start()
        try:
            with open_path(str(tmp_path / "f")) as source:
                assert Reading(source, target({}), ReadOptions("account")).check().good_rows == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(800) < peak(200) + 1_000_000


@pytest.mark.parametrize("count", [2, 20_000])
@pytest.mark.parametrize("between", [",\n", "\n,", ","])
def test_rows_inside_a_field_are_named_however_the_lines_break(count, between):
    content = '{"type": "Feed", "features": [' + between.join(['{"account": "a"}'] * count) + "]}\n"
    with pytest.raises(ConfigurationError, match=r"rows inside the field 'features'.*jq '\.features'"):
        Read(content, {})


def test_object_may_break_its_line_after_a_nested_one():
    assert rows('{"x": {"y": 1}\n, "account": "a"}', {}) == [("a",)]


@pytest.mark.parametrize("content", ["[1, 2]", '["a",\n"b"]', '[["a", 1]]'])
def test_array_of_other_values_is_called_json(content):
    with pytest.raises(InvalidData, match="is JSON, but a row must be an object"):
        Read(content, {})


def test_json_rejects_load_with_the_same_encoding_flag():
    rejects = Read('{"account": "Zoë", "n": "x"}'.encode("cp1252"), {"n": int}, encoding="cp1252").rejects
    assert rows(rejects.replace('"x"', "1"), {"n": int}, encoding="cp1252") == [("Zoë", 1)]
