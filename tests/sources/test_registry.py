"""The Schema Registry's framing, against confluent-kafka's own serialisers."""

import json
import random
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Literal
from uuid import UUID

import fastavro
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from streamshard import ConfigurationError, InvalidData, InvalidValue, Json, Registered
from streamshard.codec.avro.binary import long_bytes
from streamshard.codec.foreign.avro_reader import AvroReader
from streamshard.errors import TryLater
from streamshard.kafka.registry import open_registry
from streamshard.model.source import Record, RecordParts
from streamshard.settings import Settings
from tests.support.waiting import wait_for

AT = datetime(2025, 3, 31, 12, 0, 0, 123000, tzinfo=UTC)


class Status(Enum):
    OPEN = "open"
    PAID = "paid"


@dataclass
class Line:
    sku: str
    count: int = 1


@dataclass
class Order:
    id: UUID
    total: Decimal
    at: datetime
    due: date
    status: Status
    lines: list[Line]
    weights: dict[str, float]
    digest: bytes
    note: str | None = None
    channel: Literal["web", "in-store"] = "web"
    grace: timedelta = timedelta(0)
    tags: list[str] = field(default_factory=list)


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}


LINE = record("shop.Line", sku="string", count="int", colour="string")
THEIR_ORDER = record(
    "shop.Order",
    id={"type": "string", "logicalType": "uuid"},
    total={"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2},
    at={"type": "long", "logicalType": "timestamp-millis"},
    due={"type": "int", "logicalType": "date"},
    status={"type": "enum", "name": "Status", "symbols": ["OPEN", "PAID"]},
    lines={"type": "array", "items": LINE},
    weights={"type": "map", "values": "float"},
    digest={"type": "fixed", "name": "Digest", "size": 2},
    note=["null", "string"],
    gift=["null", "Line"],
)
THEIR_LINE = {"sku": "a", "count": 2, "colour": "red"}
ORDER = Order(UUID(int=7), Decimal("-12.50"), AT, AT.date(), Status.PAID, [Line("a", 2)], {"a": 1.5}, b"\0\1")
THEIR_VALUE = {**vars(ORDER), "status": "PAID", "lines": [THEIR_LINE], "gift": THEIR_LINE}


def answered(ask):
    """What a region does: it asks again until the registry has answered."""

    def attempt():
        with suppress(TryLater):
            return [ask()]

    return wait_for(attempt)[0]


def avro(registry, data, headers, into):
    return fetched(registry, data, headers).avro(into)


def fetched(registry, data, headers=(), topic="orders"):
    return Record(RecordParts(None, data, headers, 0, 0), topic, 0, registry, 0)


def serialise(theirs, schema, value, in_header=False):
    settings = {"schema.id.serializer": header_schema_id_serializer} if in_header else {}
    context = SerializationContext("orders", MessageField.VALUE, [])
    text = schema if isinstance(schema, Schema) else json.dumps(schema)
    return AvroSerializer(theirs, text, conf=settings)(value, context), context.headers


@pytest.mark.parametrize("in_header", [False, True])
def test_reads_what_confluents_serialiser_writes_and_asks_once(server, registry, theirs, in_header):
    data, headers = serialise(theirs, THEIR_ORDER, THEIR_VALUE, in_header)
    assert bool(headers) == in_header
    server.requests.clear()
    for _ in range(3):
        order = answered(lambda: avro(registry, data, headers, Order))
        assert (order, str(order.total)) == (ORDER, "-12.50")
    assert len(server.requests) == 1


@pytest.mark.parametrize("in_header", [False, True])
def test_confluents_deserialiser_and_ours_read_what_we_write(server, registry, theirs, in_header):
    order = Order(**{**vars(ORDER), "grace": timedelta(seconds=3), "channel": "in-store"})
    data, headers = answered(lambda: registry.encode("orders", Registered(order, in_header=in_header)))
    assert bool(headers) == in_header
    assert list(server.subjects) == ["orders-value"]
    value = AvroDeserializer(theirs)(data, SerializationContext("orders", MessageField.VALUE, headers))
    assert [value[name] for name in ("id", "at", "total", "status")] == [UUID(int=7), AT, "-12.50", "PAID"]
    assert value["lines"] == [{"sku": "a", "count": 2}]
    assert answered(lambda: avro(registry, data, headers, Order)) == order


def test_a_registered_schema_keeps_its_name_and_has_defaults_so_that_it_can_evolve(server, registry):
    answered(lambda: registry.encode("orders", Registered(ORDER, subject="shop.Order")))
    schema = json.loads(server.schemas[server.subjects["shop.Order"][0] - 1]["schema"])
    assert fastavro.parse_schema(schema)["name"] == "Order"
    fields = {each["name"]: each for each in schema["fields"]}
    defaults = {name: each["default"] for name, each in fields.items() if "default" in each}
    assert defaults == {"note": None, "channel": "web", "tags": []}
    assert fields["lines"]["type"]["items"]["fields"][1]["default"] == 1


def test_follows_references_between_schemas(registry, theirs):
    theirs.register_schema("line", Schema(json.dumps(LINE), "AVRO"))
    text = json.dumps({"type": "array", "items": "shop.Line"})
    number = theirs.register_schema("lines", Schema(text, "AVRO", [SchemaReference("shop.Line", "line", 1)]))
    data = b"\0" + number.to_bytes(4) + b"\x02\x02a\x04\x00\x00"
    assert answered(lambda: avro(registry, data, [], list[Line])) == [Line("a", 2)]


@pytest.mark.parametrize(("schema", "value"), [("string", "text"), ("bytes", b"\1\2\3"), ("long", -5)])
def test_reads_a_schema_that_is_no_record(registry, theirs, schema, value):
    data, _ = serialise(theirs, {"type": schema}, value)
    assert answered(lambda: avro(registry, data, [], type(value))) == value


@pytest.mark.parametrize("status", [401, 403, 404, 429, 500, 503])
def test_a_registry_that_fails_is_waited_for(server, registry, theirs, status):
    data, _ = serialise(theirs, LINE, THEIR_LINE)
    server.status = status

    def says_why():
        with pytest.raises(TryLater) as caught:
            avro(registry, data, [], Line)
        return f"status {status}" in str(caught.value)

    wait_for(says_why)
    server.status = None
    assert answered(lambda: avro(registry, data, [], Line)) == Line("a", 2)


def test_a_silent_registry_holds_nobody_up_and_is_asked_once(server, registry, theirs):
    data, _ = serialise(theirs, LINE, THEIR_LINE)
    server.requests.clear()
    server.answering.clear()
    for _ in range(1_000):
        with pytest.raises(TryLater):
            avro(registry, data, [], Line)
    server.answering.set()
    assert answered(lambda: avro(registry, data, [], Line)) == Line("a", 2)
    assert len(server.requests) == 1


def test_a_dropped_connection_is_waited_for_and_shows_no_password(server):
    registry = open_registry(Settings(schema_registry={"url": server.url.replace("//", "//me:hunter2@")}))
    server.is_hanging_up = True

    def reason():
        with pytest.raises(TryLater) as caught:
            registry.encode("lines", Registered(Line("a")))
        return "cannot be reached" in str(caught.value) and str(caught.value)

    assert "hunter2" not in wait_for(reason)


def test_an_account_that_may_only_read_uses_a_schema_that_is_there(server, registry):
    written = answered(lambda: registry.encode("lines", Registered(Line("a"))))
    server.register_status = 403
    reader = open_registry(Settings(schema_registry={"url": server.url}))
    assert answered(lambda: reader.encode("lines", Registered(Line("a")))) == written


def test_what_cannot_be_registered_fails_the_emit(server, registry):
    server.register_status = 409
    with pytest.raises(InvalidValue, match="refuses Line under the subject lines-value"):
        answered(lambda: registry.encode("lines", Registered(Line("a"))))
    with pytest.raises(InvalidValue, match="takes a dataclass"):
        registry.encode("lines", Registered({"sku": "a"}))


@pytest.mark.parametrize(
    ("schema", "data", "cause"),
    [
        (LINE, b"{}", "not the Schema Registry's framing"),
        (LINE, b"\0\0", "not the Schema Registry's framing"),
        (LINE, b"\0\0\0\0\x09\0", "lacks the record's schema"),
        (LINE, b"\0\xff\xff\xff\xff\0", "more than any schema's id"),
        (LINE, b"\0\0\0\0\1\x02a", "truncated"),
        (LINE, b"\0\0\0\0\1\x02a\x04\x00\x00", "trailing bytes"),
        ("string", b"\0\0\0\0\1" + long_bytes(1 << 60), "length"),
        ({"type": "array", "items": "null"}, b"\0\0\0\0\1" + long_bytes(1 << 60), "more values"),
        ({"type": "array", "items": "null"}, b"\0\0\0\0\1" + long_bytes(5_000) * 50_000, "more values"),
        (record("N", next=["null", "N"]), b"\0\0\0\0\1" + b"\2" * 100_000, "64 levels"),
        (record("N", next="N"), b"\0\0\0\0\1", "64 levels"),
        (
            {"type": "bytes", "logicalType": "decimal"},
            b"\0\0\0\0\1" + long_bytes(999) + b"9" * 999,
            "decimal",
        ),
        ({"type": "int", "logicalType": "date"}, b"\0\0\0\0\1" + long_bytes(1 << 60), "cannot read"),
        ({"type": "fixed", "name": "F", "size": 1 << 60}, b"\0\0\0\0\1", "truncated"),
        ({"type": "Unknown"}, b"\0\0\0\0\1", "not a valid Avro schema"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_record_is_refused_with_its_cause(server, registry, schema, data, cause):
    server.add("any", {"schema": json.dumps(schema)})
    with pytest.raises((InvalidData, InvalidValue), match=cause):
        answered(lambda: avro(registry, data, [], Json))


def test_any_change_to_a_payload_is_read_or_refused(theirs):
    body, chance = serialise(theirs, THEIR_ORDER, THEIR_VALUE)[0][5:], random.Random(1)
    reader, refused = AvroReader(THEIR_ORDER, [], "Order"), 0
    for _ in range(3_000):
        at = chance.randrange(len(body))
        try:
            reader.read(body[:at] + chance.randbytes(chance.randrange(4)) + body[at + 1 :])
        except InvalidData:
            refused += 1
    assert 0 < refused < 3_000


def test_another_format_and_a_value_that_does_not_fit_are_named(server, registry, theirs):
    server.add("any", {"schema": "message A {}", "schemaType": "PROTOBUF"})
    with pytest.raises(InvalidData, match="PROTOBUF, not Avro"):
        answered(lambda: avro(registry, b"\0\0\0\0\1\0", [], Line))
    data, _ = serialise(theirs, record("Line", sku="long"), {"sku": 5})
    with pytest.raises(InvalidValue, match=r"Line\.sku: expected str"):
        answered(lambda: avro(registry, data, [], Line))


def test_missing_or_wrong_settings_are_explained(server):
    with pytest.raises(ConfigurationError, match=r"Set `url` under \[schema_registry\]"):
        avro(open_registry(Settings()), b"\0\0\0\0\1", [], Line)
    with pytest.raises(ConfigurationError, match="starts with http"):
        open_registry(Settings(schema_registry={"url": "registry:8081"}))
    with pytest.raises(ConfigurationError, match="timeuot"):
        open_registry(Settings(schema_registry={"url": server.url, "timeuot": "1"}))
