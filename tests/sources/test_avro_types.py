"""What another program's Avro schema says about its values, and what `Registered` says about ours."""

import io
import json
import random
from collections import deque
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import fastavro
import pydantic
import pytest

from streamshard import InvalidValue, Json
from streamshard.codec.foreign.avro_direct import direct_reader
from streamshard.codec.foreign.avro_reader import AvroReader
from streamshard.codec.foreign.avro_writer import ForeignWriter
from streamshard.codec.foreign.convert import FromForeignAvro, converter
from streamshard.codec.foreign.schemas import WriterSchema
from tests.codec.strategies import Credit, Debit, Odd
from tests.codec.test_everyday_types import Address, Point
from tests.codec.test_pydantic import EMITTED, LOGIN, Login, Order
from tests.sources.test_registry import THEIR_ORDER, THEIR_VALUE, Line, Status, record


def read(schema, value, into):
    fastavro.schemaless_writer(body := io.BytesIO(), schema, value)
    writer = WriterSchema("AVRO", json.dumps(schema), [], "Schema 1")
    first = writer.read_avro(body.getvalue(), into)
    assert repr(writer.read_avro(body.getvalue(), into)) == repr(first)  # Now by generated code, if any.
    return first


def holder(hint, as_model):
    return pydantic.create_model("Row", c=(hint, ...)) if as_model else make_dataclass("Row", [("c", hint)])


def debezium(kind, name):
    return {"type": kind, "connect.name": f"io.debezium.time.{name}"}


AT = datetime(2023, 11, 14, 22, 13, 20, tzinfo=UTC)
NUMERIC = record("io.debezium.data.VariableScaleDecimal", scale="int", value="bytes")
both_kinds_of_class = pytest.mark.parametrize("as_model", [False, True])


@both_kinds_of_class
@pytest.mark.parametrize(
    ("schema", "value", "hint", "expected"),
    [
        (debezium("int", "Date"), 19000, date, date(2022, 1, 8)),
        (debezium("int", "Date"), 19000, int, 19000),
        (["null", debezium("int", "Date")], -1, date | None, date(1969, 12, 31)),
        (debezium("long", "Timestamp"), 1_700_000_000_000, datetime, AT),
        (debezium("long", "NanoTimestamp"), 1_700_000_000 * 10**9, datetime, AT),
        (debezium("string", "ZonedTimestamp"), "2023-11-14T22:13:20Z", datetime, AT),
        (debezium("long", "MicroTime"), 3_600_000_001, time, time(1, 0, 0, 1)),
        (debezium("long", "MicroDuration"), 5, timedelta, timedelta(microseconds=5)),
        ({"type": "int", "logicalType": "time-millis"}, time(12, 30), str, "12:30:00"),
        (["null", NUMERIC], {"scale": 2, "value": b"\xff\x60"}, Decimal | None, Decimal("-1.60")),
        (
            {"type": "array", "items": NUMERIC},
            [{"scale": 1, "value": b"\1"}],
            list[Decimal],
            [Decimal("0.1")],
        ),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_debeziums_columns_read_as_what_they_are(schema, value, hint, expected, as_model):
    assert read(record("Value", c=schema), {"c": value}, holder(hint, as_model)).c == expected


@both_kinds_of_class
def test_a_field_that_the_class_lacks_is_never_converted(as_model):
    infinity = {"type": "long", "logicalType": "timestamp-micros"}
    assert (
        read(record("Value", until=infinity, c="int"), {"until": 2**63 - 1, "c": 1}, holder(int, as_model)).c
        == 1
    )
    with pytest.raises(InvalidValue, match=r"Row\.c: cannot read 9223372036854775807"):
        read(record("Value", c=infinity), {"c": 2**63 - 1}, holder(datetime, as_model))


EVENTS = [record(f"bank.{name}", amount="long") for name in ("Credit", "Debit", "Frozen")]
EVENTS.append(record("bank.Remark", text="string"))


@dataclass
class Note:
    text: str


@both_kinds_of_class
@pytest.mark.parametrize(
    ("branch", "hint", "expected"),
    [
        ("Debit", Credit | Debit, Debit(1)),
        ("Debit", Debit | None, Debit(1)),
        ("Remark", Credit | Note, Note("a")),
        ("Frozen", Credit | Debit, None),
        ("Frozen", Credit | None, None),
        ("Frozen", Credit, None),
    ],
    ids=str,
)
def test_the_writers_branch_decides_the_class(branch, hint, expected, as_model):
    given = record("Envelope", c=EVENTS), {"c": (f"bank.{branch}", {"amount": 1, "text": "a"})}
    if expected is not None:
        assert read(*given, holder(hint, as_model)).c == expected
    else:
        with pytest.raises(InvalidValue, match="the writer's record is Frozen"):
            read(*given, holder(hint, as_model))


def test_a_dict_takes_the_branches_that_have_no_class():
    given = record("Envelope", c=EVENTS), {"c": ("bank.Frozen", {"amount": 1})}
    assert read(*given, holder(Credit | dict[str, Any], as_model=False)).c == {"amount": 1}
    with pytest.raises(InvalidValue, match="the writer's record is Frozen"):
        read(*given, holder(Credit | dict[str, Any], as_model=True))


def test_on_a_topic_of_several_schemas_the_records_name_decides():
    assert read(EVENTS[1], {"amount": 1}, Credit | Debit) == Debit(1)
    with pytest.raises(InvalidValue, match="Frozen"):
        read(EVENTS[2], {"amount": 1}, Credit | Debit)


def test_a_models_aliases_name_avros_fields():
    assert read(record("O", totalCents="long"), {"totalCents": 250}, Order).total_cents == 250


def test_what_we_register_reads_back():
    values = {
        deque[int]: deque([1]),
        Address: {"city": "Ulm"},
        dict[Point, Odd]: {Point(1): Odd.PAIR},
        tuple[time, timedelta]: (time(1), timedelta(1)),
        Credit | Debit: Debit(1),
        Json: {"a": [1.5]},
    }
    cls = make_dataclass("All", [(f"f{index}", hint) for index, hint in enumerate(values)])
    writer, value = ForeignWriter(cls), cls(*values.values())
    schema = WriterSchema("AVRO", json.dumps(writer.definition), [], "Schema 1")
    assert schema.read_avro(writer.encode(value), cls) == value


def test_a_registered_model_holds_what_the_model_emits():
    cls = holder(list[Login], as_model=False)
    writer = ForeignWriter(cls)
    [login] = fastavro.schemaless_reader(io.BytesIO(writer.encode(cls([LOGIN]))), writer.definition)["c"]
    assert login == EMITTED
    assert "password" not in json.dumps(writer.definition)


def test_generated_code_reads_what_the_general_reader_does_and_no_more():
    @dataclass
    class Wanted:
        id: UUID
        total: Decimal | None
        at: datetime
        due: date
        status: Status
        lines: list[Line]
        weights: dict[str, float]
        note: str | None
        added: list[int] = field(default_factory=list)

    schema = {
        **THEIR_ORDER,
        "fields": [f for f in THEIR_ORDER["fields"] if f["name"] not in ("digest", "gift")],
    }
    schema["fields"].append(
        {"name": "other", "type": ["null", record("Other", a={"type": "array", "items": "null"})]}
    )
    fastavro.schemaless_writer(written := io.BytesIO(), schema, THEIR_VALUE | {"other": {"a": []}})
    direct, general = direct_reader(schema, Wanted), AvroReader(schema, [], "Order")
    body, chance, accepted = written.getvalue(), random.Random(1), 0
    assert direct(body).total == Decimal("-12.50")
    for _ in range(3_000):
        at = chance.randrange(len(body))
        data = body[:at] + chance.randbytes(chance.randrange(3)) + body[at + 1 :]
        try:
            value = direct(data)
        except Exception:
            continue
        accepted += 1
        assert repr(value) == repr(converter(FromForeignAvro, Wanted)(general.read(data)))
    assert 0 < accepted < 3_000
