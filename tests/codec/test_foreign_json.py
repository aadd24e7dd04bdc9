"""JSON as other programs write it."""

import json
import random
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pydantic
import pytest

from streamshard import InvalidData, InvalidValue, Json
from streamshard.codec.foreign.convert import FromForeignJson, converter
from streamshard.codec.foreign.json_reader import JSON_READERS, parse
from tests.codec.strategies import Credit, Debit, exact
from tests.codec.test_everyday_types import Colour
from tests.codec.test_properties import LITERALS, mutated


@dataclass
class Row:
    n: int = field(default=0, metadata={"was": "old"})
    tags: list[str] = field(default_factory=list)


@pytest.mark.parametrize(
    "data",
    [
        b'\0\0\0\0\x07{"n":1}',
        b"\1" + bytes(16) + b'{"n":1}',
        b'\xef\xbb\xbf{"n":1}\r\n',
        '{"n":1}'.encode("utf-16"),
        b'{"n":1,"a":NaN,"b":-Infinity,"c":1e999,"d":"\\ud800","e":"caf\xe9","f":"a\tb"}',
        b'{"n":1.0,"a":' + b"9" * 5000 + b',"b":' + b"[" * 100 + b"]" * 100 + b"}",
        b'{"$type":"Shop.Row, Shop","n":1}',
        b'{"n":1,"tags":null}',
        b'{"old":1}',
        b'{"schema":{"type":"struct"},"payload":{"n":1}}',
    ],
    ids=lambda data: repr(data[:20]),
)
def test_what_ordinary_producers_write_is_read(data):
    assert JSON_READERS[Row](data) == Row(1)


@pytest.mark.parametrize(
    ("data", "error", "cause"),
    [
        (b"", InvalidData, "Not valid JSON"),
        (b'{"n":1', InvalidData, "Not valid JSON"),
        (b"[" * 100_000, InvalidData, "levels deep"),
        (b"\0\0\0\0\1\x02a", InvalidData, "no JSON follows"),
        (b'{"n":NaN}', InvalidValue, "Row.n: expected int"),
        (b'{"n":1.000000000000000000001}', InvalidValue, "Row.n: expected int"),
        (b'{"tags":["caf\xe9"]}', InvalidValue, r"Row.tags\[0\]"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_field_that_is_asked_for_is_still_checked(data, error, cause):
    with pytest.raises(error, match=cause):
        JSON_READERS[Row](data)


def test_json_nets_type_picks_the_class_of_a_union():
    read = JSON_READERS[Credit | Debit]
    assert read(b'{"$type":"Bank.Debit, Bank","amount":1}') == Debit(1)
    with pytest.raises(InvalidValue, match="expected Credit"):
        read(b'{"$type":"Bank.Refund, Bank","amount":1}')


@pytest.mark.parametrize("text", ["2025-03-31T14:00+02:00[Europe/Berlin]", "2025-03-31 12:00:00+00"])
def test_times_as_java_and_postgresql_print_them(text):
    assert JSON_READERS[datetime](json.dumps(text).encode()) == datetime(2025, 3, 31, 12, tzinfo=UTC)


def test_kafka_connects_envelope_says_what_debeziums_numbers_mean():
    columns = {
        "day": (date, {"name": "io.debezium.time.Date"}, 19000),
        "days": (int, {"name": "io.debezium.time.Date"}, 19000),
        "clock": (time, {"name": "io.debezium.time.MicroTime"}, 3_600_000_000),
        "price": (
            Decimal,
            {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}},
            "AKA=",
        ),
        "rate": (
            Decimal | None,
            {"name": "io.debezium.data.VariableScaleDecimal"},
            {"scale": 1, "value": "AKA="},
        ),
    }
    schema = {"type": "struct", "fields": [{"field": name, **each[1]} for name, each in columns.items()]}
    data = json.dumps({"schema": schema, "payload": {name: each[2] for name, each in columns.items()}})
    hints = {name: each[0] for name, each in columns.items()}
    for cls in (make_dataclass("Row", hints.items()), pydantic.create_model("Row", **hints)):
        row = JSON_READERS[cls](data.encode())
        assert [*vars(row).values()] == [date(2022, 1, 8), 19000, time(1), Decimal("1.60"), Decimal("16.0")]


MORE_LITERALS = r""" "2025-03-31" "2025-03-31T12:00:00Z" "2025-03-31T12:00:00+02:00" "2025-03-31T12:00:00"
    "0001-01-01T00:00:00+02:00" "1.50" "1e99999" "Infinity" "red" "00000000-0000-0000-0000-000000000007"
    {"n":2} {"old":2} {"amount":1,"more":2} ["1.5",2] {"a":"1.5"} [{"amount":1}]""".split()  # noqa: SIM905


@pytest.mark.parametrize(
    "hint",
    [
        *(
            int,
            float | None,
            int | str,
            Decimal,
            datetime | None,
            date,
            UUID,
            Colour,
            Json,
            Row,
            Credit | None,
        ),
        *(list[Decimal], dict[str, Decimal], tuple[Credit, ...], pydantic.PositiveInt, bytes),
    ],
    ids=str,
)
def test_the_fast_path_agrees_with_the_careful_one(hint):
    cls = make_dataclass(
        "Outer", [("a", hint), ("b", float, 1), ("c", list[int], field(default_factory=list))]
    )
    careful, rng = converter(FromForeignJson, cls), random.Random(1)
    texts = [
        form % literal
        for form in ('{"a":%s}', '{"a":1,"a":%s,"z":1}')
        for literal in LITERALS + MORE_LITERALS
    ]
    messages = [text.encode() for text in texts]

    def outcome(read, data):
        try:
            return exact(vars(read(data)))
        except (InvalidData, InvalidValue) as error:
            return str(error)

    messages += [mutated(message, rng) for message in messages]
    results = [outcome(JSON_READERS[cls], message) for message in messages]
    assert results == [outcome(lambda data: careful(parse(data, "surrogateescape")), m) for m in messages]
    assert any(type(result) is tuple for result in results)
